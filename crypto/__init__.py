"""Codecs, ciphers and their kernels, over NumPy arrays and bytes."""
