"""Reads the hardware and model files of UCLA's DeepFlow."""
