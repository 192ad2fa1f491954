"""A few eigenpairs of a large operator whose cost is in reading it, by narrow Lanczos blocks."""

from collections.abc import Callable
from itertools import islice

import numpy as np

from fastpca._backends.algebra import HOST
from fastpca._backends.triangle import VECTORS
from fastpca._core.types import Array
from fastpca._solvers import krylov

_STEP_LIMIT = 2000


def suits(size: int, count: int) -> bool:
    """Whether this is quicker than LAPACK."""
    return size >= max(512, 25 * count)


def capacity(count: int) -> int:
    return max(160, 5 * count)


def narrow_pairs(
    apply: Callable[[Array], Array], size: int, count: int, tolerance: float, noise: float
) -> tuple[Array, Array]:
    """Return the largest eigenvalues and their vectors, as rows. Residuals may reach `noise`."""
    block = VECTORS * -(-count // 32)
    while True:
        rng = np.random.default_rng(0)
        start, silent = rng.standard_normal((block, size)), 3 * count // block
        steps = krylov.iterate(apply, start, capacity(count), rng, HOST, silent)
        for ritz in islice(steps, _STEP_LIMIT):
            values = ritz.values[:count]
            allowed = tolerance * np.abs(values) + 1e-14 * np.abs(ritz.values).max() + noise
            if (ritz.residuals[:count] <= allowed).all():
                break
        else:
            raise ValueError("The eigenvectors did not converge. Use eigen_solver='dense'.")
        # A block finds an eigenvalue no more often than it has rows, so it may have missed some.
        spreads = values[: 1 - block] - values[block - 1 :] if block < count else values[:0]
        room = 100 * allowed[: len(spreads)]
        if not ((spreads <= room) & (values[: len(spreads)] > room)).any():
            return values, ritz.vectors(count)
        block = count
