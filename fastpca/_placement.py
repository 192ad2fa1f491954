"""The part of a plan that says which kernels compute, and which executor spreads them out."""

import os
from collections.abc import Callable
from typing import NamedTuple

from fastpca._backends import Status
from fastpca._choices import CHOICES
from fastpca._description import Description
from fastpca._errors import BackendError
from fastpca._options import Options

_NUMBA_BYTES = 256 << 20
"""What importing Numba and compiling a kernel add to the process."""


class Resources(NamedTuple):
    budget: int
    threads: int
    status: Callable[[str], Status]
    """Asked only about backends that would be used, since asking imports them."""


def choose_backend(
    data: Description, options: Options, resources: Resources, rows: int, work: float, spare: int
) -> tuple[str, str, str, str]:
    """Return the backend, its kernels, its executor, and the reason."""
    wanted, why = options.backend, "it was asked for"
    if wanted == "auto" and (wanted := os.environ.get("FASTPCA_BACKEND") or "auto") != "auto":
        why = "FASTPCA_BACKEND names it"
        if wanted not in CHOICES["backend"]:
            raise ValueError(
                f"FASTPCA_BACKEND must be one of {CHOICES['backend']}, not {wanted!r}."
            )
    if wanted != "auto" and not (state := resources.status(wanted)):
        raise BackendError(f"backend={wanted!r} cannot run here: {state.reason}")
    executor = "dask" if wanted == "dask" or data.home == "dask" else "threads"
    if executor == "dask" and not data.rereadable:
        raise ValueError("Dask's workers cannot share an iterator. Use backend='auto', or files.")
    if wanted not in ("auto", "dask"):
        return wanted, wanted, executor, why

    entries = rows * data.width * (1 if data.density is None else 4 * data.density)
    if entries < 4e6 and work < 2e9:
        kernels, because = "numpy", "the job is too small to compile for"
    elif spare < _NUMBA_BYTES:
        kernels, because = "numpy", "Numba's compiler would not fit in the memory limit"
    elif not resources.status("numba"):
        kernels, because = "numpy", "Numba cannot be imported"
    else:
        kernels, because = "numba", "the job is large enough for compiled kernels"
    if executor == "dask":
        return "dask", kernels, executor, why if wanted == "dask" else "the input is Dask's"
    return kernels, kernels, executor, because
