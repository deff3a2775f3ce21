"""Sweeps as pandas frames and matplotlib plots."""
