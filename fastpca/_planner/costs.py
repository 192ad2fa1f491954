"""What each solver costs in time, as formulas in n, d and k.

Rates are those of one core, as measured by the planner's grid in benchmarks/. Only their ratios
matter: the planner compares times and never promises one.
"""

from dataclasses import dataclass

from fastpca._values.description import Description
from fastpca._values.types import Products

FIRST_GUESS = 22
"""The components that an iterative solver starts with, when k is a fraction."""
KRYLOV_STEPS = 6
"""The iterations that a typical spectrum takes."""

_FLOPS = {"fast": 350e9, "single": 150e9, "double": 75e9}
_READ_RATE = {"memory": 10e9, "disk": 1.5e9, "stream": 1.5e9, "dask": 1e9}


def block_size(count: int, oversamples: int) -> int:
    """The vectors in a Krylov block, in whole SIMD registers."""
    return -(-(count + oversamples) // 8) * 8


def basis_size(block: int, width: int) -> int:
    """The rows that a Krylov basis holds before it restarts, if memory allows."""
    return min(width, max(4 * block, min(12 * block, 512)))


def truncation_pays(size: int, count: int) -> bool:
    return _truncated_seconds(size, count) < _lapack_seconds(size, count)


def _truncated_seconds(size: int, count: int) -> float:
    block = block_size(count, 10)
    return 16 * (2 * size**2 * block / _FLOPS["double"] + _step_seconds(size, block))


def _lapack_seconds(size: int, count: int) -> float:
    return size**3 * (5e-11 + 3e-10 * min(count / size, 0.2)) + size**2 * 2e-8


def _eigen_seconds(size: int, count: int) -> float:
    return min(_truncated_seconds(size, count), _lapack_seconds(size, count))


def _step_seconds(width: int, block: int) -> float:
    """One Krylov step, besides the operator: orthogonalising, and the small eigenproblem."""
    basis = min(width, 4 * block)
    return 14 * width * basis * block / _FLOPS["double"] + _lapack_seconds(basis, basis) + 1e-3


@dataclass(frozen=True)
class Job:
    """The sizes of one fit."""

    data: Description
    rows: int
    count: int | None
    """None when all the components are asked for, or all are needed to choose among them."""
    block: int

    @property
    def kept(self) -> int:
        return self.count or min(self.rows, self.data.width)

    def passes(self, solver: str) -> int:
        iterative = {"randomized": 1 + KRYLOV_STEPS, "arpack": 40 + 4 * self.kept}
        return {"gram": 3, **iterative}.get(solver, 1)

    def seconds(self, solver: str, products: Products, threads: int) -> float:
        n, d, k, fill = self.rows, self.data.width, self.kept, self.data.density
        flops = _FLOPS[products] * threads
        reading = (
            self.passes(solver) * n * self.data.row_bytes / _READ_RATE[self.data.home] / threads
        )
        if solver == "covariance_eigh":
            is_bytes = self.data.dtype.itemsize == 1 and fill is None
            work = n * d * d / (_FLOPS["fast"] * threads if is_bytes else flops)
            if fill is not None:
                work = min(
                    2 * work, n * (fill * d) ** 2 * (0.7e-9 if d <= 1000 else 2e-9) / threads
                )
            return reading + work + d * d * 12e-9 + _eigen_seconds(d, k)
        if solver == "gram":
            work = (n * n * d + 2 * n * d * k) / flops + n * d * (1e-9 if fill else 3e-10)
            return reading + work + n * n * 12e-9 + _eigen_seconds(n, k) + 4 * d * k * k / flops
        if solver == "randomized":
            work = 4 * n * d * self.block * (1.15 if fill is None else 6 * fill) / flops
            return reading + KRYLOV_STEPS * (work + _step_seconds(d, self.block))
        if solver == "arpack":
            return 3 * reading
        side = min(n, d)
        return reading + 6 * n * d * side / flops + 6 * _lapack_seconds(side, side)

    def best_height(self, solver: str) -> int:
        """The rows in a block that make its O(d²) or O(dk) overheads small."""
        return {"covariance_eigh": 2048, "full": 4 * self.data.width, "randomized": 256}.get(
            solver, 1
        )
