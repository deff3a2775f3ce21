"""Transformers: one block's kernels, and the training step and inference batch built on them."""
