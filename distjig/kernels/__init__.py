"""Numba set-up, the on-disk kernel cache, and vector intrinsics."""
