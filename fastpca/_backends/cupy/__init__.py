"""Kernels on an NVIDIA GPU. Each module here but `probe` imports CuPy."""
