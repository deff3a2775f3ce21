"""Reads a user's trainer, and writes a first config for it."""
