"""The two halves of a backend: kernels do the arithmetic, and an executor spreads it out."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np
from scipy import linalg

from fastpca._sources.base import Part
from fastpca._system.progress import Tick
from fastpca._values.model import Affine
from fastpca._values.moments import Form, Moments
from fastpca._values.types import Array, Products, Values

T = TypeVar("T")

Task: TypeAlias = Callable[[Part, Any], T]
"""Work on one part, given what belongs to that part alone, such as its rows' weights."""

Projector: TypeAlias = Callable[[Values, Values | None], Values]
"""Maps a block, into the given rows of the output or else into a new array."""


class Block(NamedTuple):
    """At least one row, with positive float64 weights on the host or none."""

    values: Values
    weights: Array | None = None


class Panel(NamedTuple):
    """Some columns of the data, transposed, with a shift and a weight for each."""

    values: Values
    shift: Array
    weights: Array | None


def work_dtype(products: Products) -> np.dtype[Any]:
    return np.dtype(np.float64 if products == "double" else np.float32)


class Kernels(ABC):
    """Arithmetic on dense or CSR blocks, in the caller's thread.

    Each method folds a run of blocks in place and returns float64 arrays on the host. Blocks are
    never written to. Instances hold no state, so they pickle.
    """

    truncates = True
    """Whether a few eigenpairs are found sooner by iterating on the host than by `eigenpairs`."""

    @abstractmethod
    def moments(
        self, blocks: Iterable[Block], width: int, form: Form, products: Products, extremes: bool
    ) -> Moments:
        """Return the blocks' moments, or raise `NotFinite` before asking for another block."""

    @abstractmethod
    def normal_product(self, blocks: Iterable[Block], shift: Array, basis: Array) -> Array:
        """Return AᵀW·A·basis for A = rows - shift, with products in the dtype of `basis`."""

    @abstractmethod
    def gram(self, panels: Iterable[Panel], rows: int, products: Products) -> Array:
        """Return the sum over columns c of weight·(c - shift)(c - shift)ᵀ, rows x rows."""

    @abstractmethod
    def combine_rows(self, panels: Iterable[Panel], mixes: Array) -> Array:
        """Return (c - shift) @ mixes for each column c, with products in the dtype of `mixes`."""

    @abstractmethod
    def projector(self, affine: Affine, dtype: np.dtype[Any]) -> Projector:
        """Prepare to map blocks, in one thread, to rows of `dtype`. NaN spreads along its row."""

    def eigenpairs(self, matrix: Array, count: int) -> tuple[Array, Array]:
        """Return a symmetric matrix's largest eigenvalues, descending, and their vectors as rows.

        The matrix may be overwritten.
        """
        size = len(matrix)
        # Past a fifth of the spectrum, divide and conquer finds all of it sooner.
        if size > 64 and count * 5 < size:
            wanted = (size - count, size - 1)
            values, vectors = linalg.eigh(matrix.T, subset_by_index=wanted, check_finite=False)
            if len(values) == count:  # LAPACK can come up short on a tight cluster.
                return values[::-1], vectors.T[::-1]
        values, vectors = linalg.eigh(matrix.T, driver="evd", overwrite_a=True, check_finite=False)
        return values[::-1][:count], vectors.T[::-1][:count]

    def singular_pairs(self, matrix: Array) -> tuple[Array, Array]:
        """Return the singular values, descending, and the right singular vectors as rows."""
        if matrix.shape[0] >= matrix.shape[1]:
            return linalg.svd(matrix, full_matrices=False, check_finite=False)[1:]
        # LAPACK is quicker on the tall transpose, which is also in its own order already.
        left, values, _ = linalg.svd(matrix.T, False, overwrite_a=True, check_finite=False)
        return values, left.T


class Executor(ABC):
    """Runs a task on each part. It owns all parallelism, and knows nothing of PCA."""

    @abstractmethod
    def part_count(self, size: int) -> int:
        """Return the number of parts in which to read about `size` bytes."""

    @abstractmethod
    def map(
        self, task: Task[T], parts: Sequence[Part], extras: Sequence[Any], tick: Tick
    ) -> list[T]:
        """Return each part's result, in order, and report the rows done to `tick`."""

    @abstractmethod
    def reduce(
        self,
        task: Task[T],
        merge: Callable[[T, T], T],
        parts: Sequence[Part],
        extras: Sequence[Any],
        tick: Tick,
    ) -> T:
        """Merge the parts' results in an order that depends only on their number."""
