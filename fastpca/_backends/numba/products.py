"""Products of shifted dense rows with a thin matrix, a few rows at a time, with no shifted copy."""

from collections.abc import Iterator

import numpy as np

from fastpca._backends.numba.compiler import kernel
from fastpca._backends.numba.processor import target
from fastpca._backends.numba.simd import Value, View, below, loop, minimum, when
from fastpca._backends.numba.strips import (
    PADDING,
    as_strips,
    empty_strips,
    padded,
    put,
    readable,
    shifted_squares,
)
from fastpca._backends.numba.tiles import Lookahead, along_rows, down_columns, tile_count, tiles
from fastpca._values.types import Array

_CHUNK = 128
"""The columns multiplied at a time, so that their share of the matrix stays in the first cache."""


class Multiplier:
    """A matrix laid out for tiles, with the buffers that one thread needs to multiply by it."""

    def __init__(self, matrix: Array, room: int) -> None:
        """`room` is about the bytes that the rows in hand may take."""
        self.width, self.count = matrix.shape
        rows = room // (max(matrix.shape) * matrix.itemsize) // PADDING * PADDING
        depth = min(max(rows, PADDING), 128)
        self._buffers = (
            as_strips(matrix),
            empty_strips(depth, self.width, matrix.dtype),
            empty_strips(depth, self.count, matrix.dtype),
        )

    def project(self, values: Array, shift: Array, bias: Array, out: Array, by_row: bool) -> None:
        """Write (values - shift) @ matrix + bias. Row vectors come from `padded_vector`."""
        start = 0
        for piece, _ in readable(values):
            rows = slice(start, start := start + len(piece))
            _project(
                piece,
                shift[rows] if by_row else shift,
                *self._buffers,
                bias,
                out[rows],
                by_row=by_row,
            )

    def add_normal_product(
        self, values: Array, weights: Array | None, shift: Array, total: Array
    ) -> None:
        """Add AᵀW·A·matrix, for A = values - shift, to a padded float64 `total`."""
        for piece in readable(values, weights):
            _add_normal_product(*piece, shift, *self._buffers, self.count, total)


def padded_vector(vector: Array) -> Array:
    return np.concatenate([vector, np.zeros(padded(len(vector)) - len(vector), vector.dtype)])


def _scored_runs(
    values: View,
    shift: View,
    matrix: View,
    strips: View,
    scores: View,
    count: Value,
    by_row: bool,
    products: int,
) -> Iterator[tuple[Value, Value, Lookahead]]:
    """Yield each run's start and length once it is in `strips`, and its product in `scores`."""
    (height, width), lanes = values.shape, target().lanes(matrix.dtype)
    depth = strips.shape[1] // lanes
    for start in loop(0, height, depth):
        rows = minimum(height - start, depth)
        for square in shifted_squares(values, start, rows, shift, strips.dtype, by_row):
            put(strips, *square)
        ahead = Lookahead(
            values, start + rows, rows, tile_count(rows, count, lanes) * width * products
        )
        for first in loop(0, width, _CHUNK):
            for tile in tiles(rows, count, lanes):
                left = along_rows(strips, tile.row, first, minimum(first + _CHUNK, width))
                sums = [
                    ((column // lanes, row * lanes), vector)
                    for row, column, vector in tile.multiply(left, matrix, ahead=ahead)
                ]
                with when(first.equals(0)):
                    for place, vector in sums:
                        scores[place] = vector
                with when(first > 0):
                    for place, vector in sums:
                        scores.add(place, vector)
        yield start, rows, ahead


@kernel
def _project(
    values: View,
    shift: View,
    matrix: View,
    strips: View,
    scores: View,
    bias: View,
    out: View,
    *,
    by_row: bool,
) -> None:
    count, lanes = out.shape[1], target().lanes(matrix.dtype)
    whole = count // lanes * lanes
    for start, rows, _ in _scored_runs(values, shift, matrix, strips, scores, count, by_row, 1):

        def biased(row: Value, column: Value) -> Value:
            return scores.load((column // lanes, row * lanes), lanes) + bias.load(column, lanes)

        for row in loop(0, rows):
            for column in loop(0, whole, lanes):
                out[start + row, column] = biased(row, column)
            with when(whole < count):
                out.store((start + row, whole), biased(row, whole), below(count - whole, lanes))


@kernel
def _add_normal_product(
    values: View,
    weights: View | None,
    shift: View,
    matrix: View,
    strips: View,
    scores: View,
    count: Value,
    total: View,
) -> None:
    lanes = target().lanes(matrix.dtype)
    for start, rows, ahead in _scored_runs(values, shift, matrix, strips, scores, count, False, 2):
        if weights is not None:
            for strip in loop(0, scores.shape[0]):
                for row in loop(0, rows):
                    place, weight = (strip, row * lanes), weights[start + row]
                    scores[place] = scores.load(place, lanes) * weight.astype(scores.dtype)
        for tile in tiles(values.shape[1], count, lanes):
            tile.prefetch(total, lanes)
            left = down_columns(strips, tile.row, rows)
            for row, column, sums in tile.multiply(left, scores, ahead=ahead):
                total.add((row, column), sums)
