"""Kernels on an NVIDIA GPU. Each module here but `probe` and `rates` imports CuPy."""
