"""Products of rows that are rounded to bytes, at four times the rate of float32."""

import operator
from functools import cached_property

import numpy as np

from fastpca._backends.numba.compiler import kernel
from fastpca._backends.numba.processor import target
from fastpca._backends.numba.simd import Variable, View, below, constant, loop, math, maximum
from fastpca._backends.numba.strips import aligned_zeros
from fastpca._backends.numba.tiles import quad_product
from fastpca._backends.trellis import Multiplier
from fastpca._core.types import Array


class _ByteRows:
    """Each row is its scale times its bytes, of which an int32 holds four."""

    def __init__(self, rows: Array) -> None:
        (self.count, width), lanes = rows.shape, target().lanes(np.float32)
        self._strip = target().tile_vectors * lanes
        step = int(np.lcm(self._strip, target().tile_rows))
        rounded = np.zeros((-(-self.count // step) * step, -(-width // lanes) * lanes), np.int8)
        self.scales, self.sums = np.zeros(len(rounded), np.float32), np.zeros(len(rounded), "i4")
        _round(np.ascontiguousarray(rows), rounded, self.scales, self.sums)
        self.quads = rounded.view(np.int32)

    @cached_property
    def strips(self) -> Array:
        turned = self.quads.reshape(-1, self._strip, self.quads.shape[1]).transpose(0, 2, 1)
        strips = aligned_zeros(turned.shape, np.int32)
        strips[:] = turned
        return strips

    def times(self, other: "_ByteRows") -> Array:
        out = np.empty((len(self.quads), len(other.quads)), np.float32)
        _multiply(self.quads, self.scales, self.sums, other.strips, other.scales, out)
        return out[: self.count, : other.count]


class ByteMultiplier(Multiplier):
    def __init__(self, matrix: Array) -> None:
        self._bytes = _ByteRows(matrix)

    def by_row(self, rows: Array) -> Array:
        return _ByteRows(rows).times(self._bytes)

    def by_column(self, rows: Array) -> Array:
        return self._bytes.times(_ByteRows(rows))


@kernel
def _round(rows: View, out: View, scales: View, sums: View) -> None:
    (count, width), lanes = rows.shape, target().lanes(np.float32)
    for row in loop(0, count):
        peaks, total = Variable(constant(1e-30, "f4", lanes)), Variable(constant(0, "i4", lanes))
        for column in loop(0, width, lanes):
            values = rows.load((row, column), lanes, below(width - column, lanes))
            peaks.value = maximum(math("fabs", values), peaks.value)
        scales[row] = scale = peaks.value.fold(maximum) / 127
        factor = constant(1, np.float32) / scale
        for column in loop(0, width, lanes):
            values = rows.load((row, column), lanes, below(width - column, lanes))
            out[row, column] = whole = math("rint", values * factor).astype(np.int32)
            total.value += whole
        sums[row] = total.value.fold(operator.add)


@kernel
def _multiply(
    quads: View, scales: View, sums: View, strips: View, strip_scales: View, out: View
) -> None:
    height, lanes = target().tile_rows, target().lanes(np.int32)
    offsets = range(0, target().tile_vectors * lanes, lanes)
    for strip in loop(0, strips.shape[0]):
        for first in loop(0, quads.shape[0], height):
            rows = [first + each for each in range(height)]
            biases = [(sums[row] * -target().quad_bias).spread(lanes) for row in rows]
            tile = [[Variable(bias) for _ in offsets] for bias in biases]
            for step in loop(0, quads.shape[1]):
                vectors = [strips.load((strip, step, offset), lanes) for offset in offsets]
                for row, totals in zip(rows, tile, strict=True):
                    quad = quads[row, step]
                    for total, vector in zip(totals, vectors, strict=True):
                        total.value = quad_product(quad, vector, total.value)
            for row, totals in zip(rows, tile, strict=True):
                for total, offset in zip(totals, offsets, strict=True):
                    column = strip * strips.shape[2] + offset
                    scale = strip_scales.load(column, lanes) * scales[row]
                    out[row, column] = total.value.astype(np.float32) * scale
