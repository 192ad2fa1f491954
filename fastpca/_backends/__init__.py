"""Kernel sets and executors, each imported only when it is used."""

from functools import cache
from importlib import import_module
from typing import NamedTuple

from fastpca._backends.base import Kernels
from fastpca._backends.numpy import NumpyKernels

_NEEDS = {
    "numpy": ("numpy", "pip install numpy"),
    "numba": ("numba", "pip install numba"),
    "dask": ("dask.array", 'in a clone of fastpca, pip install ".[dask]"'),
}


class Status(NamedTuple):
    """Whether a backend works here, and if not, the cause and the fix."""

    available: bool
    reason: str = ""

    def __bool__(self) -> bool:
        return self.available

    def __str__(self) -> str:
        return "available" if self.available else f"unavailable: {self.reason}"


@cache
def status(backend: str) -> Status:
    if backend == "cupy":
        from fastpca._backends.cupy.probe import obstacle

        reason = obstacle()
        return Status(reason is None, reason or "")
    module, fix = _NEEDS[backend]
    try:
        import_module(module)
    except Exception as error:  # A broken install can fail in any way.
        return Status(False, f"{module} cannot be imported ({error}). To install it: {fix}")
    return Status(True)


def backends() -> dict[str, Status]:
    """Return each backend's name, with whether it is `available` here and the `reason` if not."""
    return {name: status(name) for name in (*_NEEDS, "cupy")}


def load_kernels(name: str) -> Kernels:
    """Return kernels for the CPU. Those for a GPU are made for their data, by `_runtime`."""
    if name == "numba":
        from fastpca._backends.numba import NumbaKernels

        return NumbaKernels()
    return NumpyKernels()
