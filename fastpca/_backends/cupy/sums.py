"""Running sums on the device, and the bounded buffers that blocks are widened into."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import cupy
import numpy as np

from fastpca._backends.cupy import blas
from fastpca._backends.cupy.card import (
    GAINS,
    card,
    is_by_column,
    lane_count,
    launch,
    shrinking,
    upload,
    walk,
)
from fastpca._values.errors import NotFinite
from fastpca._values.types import Array, Products, Values

SYRK_WIDTH = 512
"""A narrower square has too few tiles to fill the card, so its rows are multiplied in batches."""

_SYRK_ROWS = 8192
"""Even float64 drifts by 1e-12 when it adds many more equal products one by one."""
_MOST_ROWS = 1 << 22
_MOST_SLICES = 4096


class Arithmetic(NamedTuple):
    dtype: np.dtype[Any]
    run_bits: int = 10
    """Products are added in float64 after this power of two of rows."""
    tf32: bool = False

    @classmethod
    def of(cls, products: Products) -> "Arithmetic":
        if products == "fast":
            return cls(np.dtype(np.float32), run_bits=12, tf32=True)
        single = products == "single" and not card().quick_doubles
        return cls(np.dtype(np.float32 if single else np.float64))


class Scratch:
    """Flat buffers for one piece of a block. They grow to a budget, or to what memory allows."""

    def __init__(self, dtype: Any, budget: int, sizes: Callable[[int], list[int]]) -> None:
        """`sizes` gives each buffer's entries for a piece of so many rows."""
        self._dtype, self._sizes = np.dtype(dtype), sizes
        row_bytes = sum(sizes(_MOST_ROWS)) * self._dtype.itemsize / _MOST_ROWS
        most = min(_MOST_ROWS, max(1, int(budget / row_bytes)))
        self._most = most // 4096 * 4096 or most // 256 * 256 or most
        self._height = 0
        self.buffers: list[Values] = []

    def pieces(self, rows: int) -> Iterator[slice]:
        if (wanted := min(rows, self._most)) > self._height:
            self.buffers = []
            self.buffers, self._height = shrinking(self._allocate, wanted)
            if self._height < wanted:
                self._most = self._height
        for start in range(0, rows, self._height):
            yield slice(start, min(rows, start + self._height))

    def matrix(self, index: int, rows: int, width: int) -> Values:
        return self.buffers[index][: rows * width].reshape(rows, width)

    def _allocate(self, height: int) -> list[Values]:
        # The small arrays that come and go between pieces need room too.
        buffers = [cupy.empty(size, self._dtype) for size in self._sizes(height)]
        cupy.empty(sum(buffer.nbytes for buffer in buffers) // 4, np.uint8)
        return buffers


class Tally:
    """Each column's weighted sum and sum of squares. Every thread has its own, so none collide."""

    def __init__(self, width: int) -> None:
        self.lanes = cupy.zeros((lane_count(width), 2 * width))

    def check(self) -> None:
        """Wait for the device, and raise if the sums have met NaN or infinity."""
        if not cupy.isfinite(self.lanes).all():
            raise NotFinite

    def read(self) -> Array:
        """Wait for the device, and return the sums and the squares."""
        totals = blas.column_sums(self.lanes).get().reshape(2, -1)
        if not np.isfinite(totals).all():
            raise NotFinite
        return totals

    def take(self) -> Array:
        totals = self.read()
        self.lanes.fill(0)
        return totals


class ProductSum:
    """The sum of leftᵀ·right over pieces of rows, in float64."""

    def __init__(self, height: int, width: int, arithmetic: Arithmetic, square: bool) -> None:
        """`square` promises that left and right are the same rows."""
        self.shape, self.arithmetic, self.square = (height, width), arithmetic, square
        double = arithmetic.dtype == np.float64
        self._by_syrk = square and double and width >= SYRK_WIDTH
        slices = min(_MOST_SLICES, lane_count(height * width))
        self._totals = cupy.zeros((1 if self._by_syrk else slices, height * width))
        self.runs, self.gains, self._undo = 0, None, None
        if not double:
            # Each run has its own scale, or repeated values would always round alike.
            gains = 1 + np.arange(GAINS) * (5**0.5 - 1) / 2 % 1
            self.gains, self._undo = upload(gains), upload(gains**-2)

    def room(self, rows: int) -> int:
        """The entries of scratch that a piece of so many rows needs."""
        runs = -(-rows >> self.arithmetic.run_bits)
        return 0 if self._by_syrk else runs * self.shape[0] * self.shape[1]

    def add(self, left: Values, right: Values, room: Values) -> None:
        """Add rows that `widen` made for this sum."""
        if self._by_syrk:
            total = self._totals.reshape(self.shape)
            for start in range(0, len(left), _SYRK_ROWS):
                blas.add_upper_square(left[start : start + _SYRK_ROWS], total)
            return
        dtype, run_bits, tf32 = self.arithmetic
        run, (slices, size) = 1 << run_bits, self._totals.shape
        runs, rest = divmod(len(left), run)
        if runs:
            blas.multiply_runs(left, right, run, room, tf32)
        if rest:
            blas.multiply_runs(left[-rest:], right[-rest:], rest, room[runs * size :], tf32)
            runs += 1
        slices = min(slices, runs)
        arguments = (room, runs, size, self._undo, self.runs, slices, self._totals)
        launch("add_runs", slices * size, *arguments, work=dtype)
        self.runs += runs

    def result(self, plus: tuple[Array, Array] | None = None) -> Array:
        """Return the sum on the host, with one more product of host rows added to it."""
        total = blas.column_sums(self._totals).reshape(self.shape)
        if plus is not None:
            blas.multiply(upload(plus[0]).T, upload(plus[1]), total, add=True)
        if self.square:
            launch("mirror", total.size, total, len(total))
        return total.get()


def widen(
    block: Values,
    shift: Values,
    roots: Values | None = None,
    *,
    out: Values | None = None,
    tally: Tally | None = None,
    summed_by: ProductSum | None = None,
) -> Values:
    """Return (block - shift)·roots in the flat buffer `out`, and add its columns to `tally`.

    `shift` is a vector with an entry for each column, or a matrix with one for each row.
    """
    (rows, width), lanes = block.shape, lane_count(block.shape[1])
    scaling: tuple[Any, ...] = (None, 0, 0, False)
    if summed_by is not None:
        scaling = (summed_by.gains, summed_by.runs, *summed_by.arithmetic[1:])
    launch(
        "widen",
        lanes * width,
        *walk(block, lanes),
        *(shift, shift.ndim == 2, roots, *scaling, out, None if tally is None else tally.lanes),
        given=block.dtype,
        work=np.float64 if out is None else out.dtype,
    )
    if out is None:
        return None
    out = out[: rows * width]
    return out.reshape(width, rows).T if is_by_column(block) else out.reshape(rows, width)


def roots_of(weights: Array | None, piece: slice) -> Values | None:
    return None if weights is None else upload(np.sqrt(weights[piece]))
