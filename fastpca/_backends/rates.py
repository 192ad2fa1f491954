"""How long each kind of work takes on a CPU's kernels. The planner compares such times.

Rates are those of one core, as measured by the planner's grid in benchmarks/. Only their ratios
matter: no time is ever promised.
"""

from dataclasses import dataclass

from fastpca._core.description import Description
from fastpca._core.types import Products

_FLOPS = {"fast": 350e9, "single": 150e9, "double": 75e9}
_READ_RATE = {"memory": 10e9, "disk": 1.5e9, "stream": 1.5e9, "dask": 1e9}


def block_size(count: int, oversamples: int) -> int:
    """The vectors in a Krylov block, in whole SIMD registers."""
    return -(-(count + oversamples) // 8) * 8


@dataclass(frozen=True)
class Rates:
    threads: int = 1
    rounds: bool = True
    """Whether the kernels multiply integers, without which "fast" gains nothing."""

    negligible = 0.03
    """The time that is not worth saving by a less exact method."""

    def reading(self, data: Description, rows: int, passes: int) -> float:
        return passes * rows * data.row_bytes / _READ_RATE[data.home] / self.threads

    def multiplying(self, operations: float, products: Products) -> float:
        rounded = products != "fast" or self.rounds
        return operations / _FLOPS[products if rounded else "single"] / self.threads

    def scatter(self, data: Description, rows: int, products: Products) -> float:
        """The sum of the rows' outer products."""
        d, fill = data.width, data.density
        is_bytes = data.dtype.itemsize == 1 and fill is None
        work = self.multiplying(rows * d * d, "fast" if is_bytes else products)
        if fill is not None:
            pairs = rows * (fill * d) ** 2
            work = min(2 * work, pairs * (0.7e-9 if d <= 1000 else 2e-9) / self.threads)
        return work + d * d * 12e-9

    def gram(self, data: Description, rows: int, products: Products) -> float:
        """The matrix of the rows' inner products."""
        gathering = rows * data.width * (1e-9 if data.density else 3e-10)
        return self.multiplying(rows**2 * data.width, products) + gathering + rows**2 * 12e-9

    def normal_product(self, data: Description, rows: int, count: int, products: Products) -> float:
        """AᵀA times `count` vectors."""
        share = 1.15 if data.density is None else 6 * data.density
        return self.multiplying(4 * rows * data.width * count * share, products)

    def eigenpairs(self, size: int, count: int) -> float:
        return min(self.iterated(size, count), self.direct(size, count))

    def direct(self, size: int, count: int) -> float:
        """Eigenpairs by LAPACK."""
        return size**3 * (5e-11 + 3e-10 * min(count / size, 0.2)) + size**2 * 2e-8

    def iterated(self, size: int, count: int) -> float:
        """Eigenpairs by iterating on the matrix."""
        block = block_size(count, 10)
        return 16 * (2 * size**2 * block / _FLOPS["double"] + self.krylov_step(size, block))

    def krylov_step(self, width: int, block: int) -> float:
        """Besides the operator: orthogonalising, and the small eigenproblem."""
        basis = min(width, 4 * block)
        return 14 * width * basis * block / _FLOPS["double"] + self.direct(basis, basis) + 1e-3

    def left_to_cpu(self, side: int | None, own: str) -> str:
        """Say, for the plan, what another processor's kernels leave to the CPU.

        `side` is the size of the solver's eigenproblem, and `own` what it always does there.
        """
        return ""
