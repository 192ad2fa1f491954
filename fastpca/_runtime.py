"""From options to the resources that a plan may use, and from a plan to its backend."""

from functools import lru_cache
from time import monotonic

from fastpca._backends import load_kernels, status
from fastpca._backends.base import Executor, Kernels
from fastpca._backends.threads import Threads, thread_count
from fastpca._planner.placement import Resources
from fastpca._system.machine import free_memory
from fastpca._values.description import Description
from fastpca._values.options import Options, parse_bytes
from fastpca._values.plan import Plan

_SHARE_OF_FREE_MEMORY = 0.7


@lru_cache(maxsize=1)
def _recently_free(moment: int) -> int:
    """Asking the system takes as long as a small fit, so an answer serves for a moment."""
    return free_memory()


def resources(options: Options) -> Resources:
    if options.memory_limit is None:
        budget = int(_SHARE_OF_FREE_MEMORY * _recently_free(int(10 * monotonic())))
    else:
        budget = parse_bytes(options.memory_limit)
    return Resources(budget, thread_count(), status)


def start(plan: Plan, data: Description) -> tuple[Kernels, Executor]:
    kernels = _gpu_kernels(plan, data) if plan.kernels == "cupy" else load_kernels(plan.kernels)
    if plan.executor == "dask":
        from fastpca._backends.dask import Dask

        return kernels, Dask(plan.threads)
    if plan.kernels == "cupy":  # One thread drives the GPU, and the kernels do their own reading.
        return kernels, Threads(1)
    # An iterator's producer may reuse its buffer, so only files are read ahead.
    return kernels, Threads(plan.threads, prefetch=data.home == "disk")


def _gpu_kernels(plan: Plan, data: Description) -> Kernels:
    from fastpca._backends.cupy.kernels import CupyKernels

    if plan.executor == "dask":  # Workers keep nothing between tasks; the client may have no GPU.
        return CupyKernels(data)
    return CupyKernels(
        data,
        plan.threads,
        keeps=plan.solver in ("gram", "randomized", "arpack"),
        eigen_size=(data.rows or 0) if plan.solver == "gram" else data.width,
    )
