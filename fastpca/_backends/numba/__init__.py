from fastpca._backends.numpy import NumpyKernels as NumbaKernels

__all__ = ["NumbaKernels"]
