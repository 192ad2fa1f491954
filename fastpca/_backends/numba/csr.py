"""Kernels on CSR rows. Centring is left to their callers, so nothing is made dense."""

from collections.abc import Iterator

import numpy as np

from fastpca._backends.numba.compiler import kernel
from fastpca._backends.numba.scatter import SQUARES, SUMS
from fastpca._backends.numba.simd import Value, Variable, View, below, constant, loop, multiply_add
from fastpca._backends.numba.strips import aligned_zeros
from fastpca._core.types import Array, Values

_STRIP_BYTES = 128
"""Rows of the matrix are visited at random, so it is multiplied in strips that fit the cache."""


def add_moments(values: Values, weights: Array | None, totals: Array, cross: Array | None) -> None:
    """Add canonical rows to the sums, the squares and the upper triangle of the products."""
    _add_moments(*_arrays(values), _adjacent(weights), totals, cross)


class SparseMultiplier:
    """Multiplies (rows - shift) by a matrix, in one thread."""

    def __init__(self, matrix: Array, shift: Array) -> None:
        self.width, self.count = matrix.shape
        self._shift, lanes = shift, _STRIP_BYTES // matrix.itemsize
        whole = np.pad(matrix, ((0, 0), (0, -self.count % lanes)))
        self._strips = aligned_zeros((whole.shape[1] // lanes, self.width, lanes), matrix.dtype)
        self._strips[:] = whole.reshape(self.width, -1, lanes).swapaxes(0, 1)
        self._origin = (-shift.astype(np.float64) @ whole).astype(matrix.dtype)

    def project(self, values: Values, bias: Array, out: Array) -> None:
        origin = self._origin + np.pad(bias, (0, len(self._origin) - len(bias)))
        _project(*_arrays(values), self._strips, origin, out)

    def add_normal_product(self, values: Values, weights: Array | None, total: Array) -> None:
        product = aligned_zeros(self._strips.shape, self._strips.dtype)
        sums = np.zeros(len(self._origin))
        _normal_product(
            *_arrays(values), _adjacent(weights), self._strips, self._origin, product, sums
        )
        total += product.swapaxes(0, 1).reshape(self.width, -1)[:, : self.count]
        total -= np.outer(self._shift, sums[: self.count])


def _adjacent(weights: Array | None) -> Array | None:
    return None if weights is None else np.ascontiguousarray(weights)


def _arrays(values: Values) -> list[Array]:
    data = values.data
    if data.dtype.kind == "b" or data.dtype.char in "eg" or not data.dtype.isnative:
        data = data.astype(np.float64)
    return [np.ascontiguousarray(array) for array in (data, values.indices, values.indptr)]


def _stored(pointers: View, row: Value) -> tuple[Value, Value]:
    return pointers[row].astype(np.int64), pointers[row + 1].astype(np.int64)


@kernel
def _add_moments(
    data: View,
    indices: View,
    pointers: View,
    weights: View | None,
    totals: View,
    cross: View | None,
) -> None:
    for row in loop(0, pointers.shape[0] - 1):
        start, stop = _stored(pointers, row)
        for at in loop(start, stop):
            column, value = indices[at].astype(np.int64), data[at].astype(np.float64)
            weighted = value if weights is None else value * weights[row]
            totals.add((SUMS, column), weighted)
            totals.add((SQUARES, column), value, weighted)
            if cross is not None:
                for later in loop(at + 1, stop):
                    cross.add((column, indices[later].astype(np.int64)), data[later], weighted)


def _scores(
    data: View, indices: View, pointers: View, strips: View, origin: View
) -> Iterator[tuple[Value, Value, Value]]:
    """Yield each strip, each row, and their product."""
    lanes = _STRIP_BYTES // strips.dtype.itemsize
    for strip in loop(0, strips.shape[0]):
        for row in loop(0, pointers.shape[0] - 1):
            score = Variable(constant(0, strips.dtype, lanes))
            for at in loop(*_stored(pointers, row)):
                vector = strips.load((strip, indices[at].astype(np.int64), 0), lanes)
                score.value = multiply_add(vector, data[at].astype(strips.dtype), score.value)
            yield strip, row, score.value + origin.load(strip * lanes, lanes)


@kernel
def _project(
    data: View, indices: View, pointers: View, strips: View, origin: View, out: View
) -> None:
    for strip, row, score in _scores(data, indices, pointers, strips, origin):
        column = strip * score.lanes
        out.store((row, column), score, below(out.shape[1] - column, score.lanes))


@kernel
def _normal_product(
    data: View,
    indices: View,
    pointers: View,
    weights: View | None,
    strips: View,
    origin: View,
    product: View,
    sums: View,
) -> None:
    for strip, row, score in _scores(data, indices, pointers, strips, origin):
        weighted = score if weights is None else score * weights[row].astype(score.dtype)
        sums.add(strip * score.lanes, weighted)
        for at in loop(*_stored(pointers, row)):
            place = strip, indices[at].astype(np.int64), 0
            product.add(place, weighted, data[at].astype(score.dtype))
