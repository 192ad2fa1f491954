"""Kernels that shift, sum, pack and multiply dense rows, in one read of them."""

from collections.abc import Iterator

import numpy as np

from fastpca._backends.fold import GOLDEN
from fastpca._backends.numba import amx
from fastpca._backends.numba.compiler import kernel
from fastpca._backends.numba.processor import target
from fastpca._backends.numba.simd import (
    Value,
    Variable,
    View,
    below,
    constant,
    loop,
    math,
    maximum,
    minimum,
    multiply_add,
    select,
    when,
)
from fastpca._backends.numba.strips import put, runs, shifted_squares, squares
from fastpca._backends.numba.tiles import (
    Lookahead,
    Product,
    Sums,
    down_columns,
    pair_product,
    quad_product,
    tile_count,
    tiles,
)

ROUNDED_DEPTH = 512
"""The rows that share a scale under precision="fast". So many 12-bit products fit in an int32."""

SUMS, SQUARES = range(2)
"""The rows of `totals`."""

# Eight bits serve a block whose columns peak, on average and at worst, this far above their RMS.
_MEAN_PEAK, _WORST_PEAK = 4.5, 10


def _fill_factors(
    factors: View, weights: View | None, start: Value, rows: Value, gain: Value
) -> None:
    """Give each row the gain times the root of its weight, and rows of padding 0."""
    lanes = target().lanes(factors.dtype)
    for row in loop(0, rows, lanes):
        real = below(rows - row, lanes)
        if weights is None:
            factors[row] = select(real, gain.astype(factors.dtype), 0)
        else:
            factors[row] = math("sqrt", weights.load(start + row, lanes, real)) * gain


def _pack(
    values: View,
    start: Value,
    rows: Value,
    shift: View,
    factors: View,
    totals: View,
    strips: View | None,
    unscale: Value,
    by_row: bool = False,
) -> None:
    """Put shifted rows, times their factors, into strips, and add up their sums and squares."""
    for row, column, vectors in shifted_squares(values, start, rows, shift, factors.dtype, by_row):
        scales = [factors[row + i] for i in range(len(vectors))]
        scaled = [vector * scale for vector, scale in zip(vectors, scales, strict=True)]
        if strips is not None:
            put(strips, row, column, scaled)
        # These leave float32 after one square, so that no outlier swallows its followers.
        totals.add((SUMS, column), _dot(scaled, scales), unscale)
        totals.add((SQUARES, column), _dot(scaled, scaled), unscale)


def _dot(a: list[Value], b: list[Value]) -> Value:
    total = a[0] * b[0]
    for x, y in zip(a[1:], b[1:], strict=True):
        total = multiply_add(x, y, total)
    return total


def _next_run(values: View, start: Value, rows: Value) -> View:
    return values.window((start + rows, 0), (rows, values.shape[1]))


def _upper_products(
    strips: View, steps: Value, cross: View, coming: View, product: Product
) -> Iterator[Sums]:
    """Yield the upper triangle of stripsᵀ·strips, while `cross` and `coming` rows are fetched."""
    width, lanes = coming.shape[1], target().lanes(strips.dtype)
    ahead = Lookahead(coming, steps * ((tile_count(width, width, lanes) + 1) // 2))
    for tile in tiles(width, width, lanes, upper=True):
        tile.prefetch(cross, lanes)
        yield from tile.multiply(down_columns(strips, tile.row, steps), strips, product, ahead)


@kernel
def add_floats(
    values: View,
    weights: View | None,
    shift: View,
    totals: View,
    factors: View,
    strips: View | None,
    cross: View | None,
    rows_before: Value,
    *,
    by_row: bool,
) -> None:
    """Add rows to `totals` and to any `cross`, as many at a time as `factors` holds."""
    depth = factors.shape[0]
    for start, rows in runs(values, depth):
        gain = constant(1, np.float64)
        if factors.dtype == np.float32:
            # Each run is scaled differently, or repeated values would always round alike.
            turns = ((rows_before + start) // depth).astype(np.float64) * GOLDEN
            gain += turns - turns.astype(np.int64).astype(np.float64)
            gain = gain.astype(np.float32).astype(np.float64)
        unscale = constant(1, np.float64) / (gain * gain)
        _fill_factors(factors, weights, start, rows, gain)
        _pack(values, start, rows, shift, factors, totals, strips, unscale, by_row)
        if strips is not None and cross is not None:
            coming = _next_run(values, start, rows)
            for row, column, sums in _upper_products(strips, rows, cross, coming, multiply_add):
                cross.add((row, column), sums, unscale)


def _word(rows: list[Value]) -> Value:
    """Pack two rows of int16, or four of int8, into int32 lanes."""
    bits = 32 // len(rows)
    word = rows[-1]
    for row in reversed(rows[:-1]):
        word = word << bits | row & (1 << bits) - 1
    return word


def _add_integer_products(
    words: View,
    per_word: int,
    column_sums: View,
    units: View | None,
    cross: View,
    coming: View,
    on_amx: bool,
) -> None:
    """Add the products of packed integers, each of which stands for its column's unit."""
    steps, bias = (coming.shape[0] + per_word - 1) // per_word, 0
    if per_word == 2:
        products = _upper_products(words, steps, cross, coming, pair_product)
    elif on_amx:
        products = amx.upper_products(words, steps, cross, coming)
    else:
        products = _upper_products(words, steps, cross, coming, quad_product)
        bias = target().quad_bias
    for row, column, sums in products:
        times = None if units is None else units.load(column, sums.lanes) * units[row]
        cross.add((row, column), sums - column_sums[row] * bias, times)


def rows_per_word() -> int:
    return 4 if target().quad_product else 2


@kernel
def add_bytes(
    values: View, totals: View, words: View, column_sums: View, cross: View, *, on_amx: bool
) -> None:
    """Add int8 rows, or uint8 rows less 128, exactly. The squares are the diagonal of `cross`."""
    lanes, per_word = target().lanes(np.int32), rows_per_word()
    middle = 128 if values.dtype.kind == "u" else 0
    for start, rows in runs(values, words.shape[1] // lanes * per_word):
        for column in loop(0, values.shape[1], lanes):
            column_sums[column] = constant(0, np.int32, lanes)
        for row, column, vectors in squares(values, start, rows, lanes):
            signed = [
                select(row + i < rows, x.astype(np.int32) - middle, 0)
                for i, x in enumerate(vectors)
            ]
            packed = [_word(signed[i : i + per_word]) for i in range(0, lanes, per_word)]
            put(words, row // per_word, column, packed)
            column_sums.add(column, sum(signed[1:], signed[0]))
        for column in loop(0, values.shape[1], lanes):
            totals.add((SUMS, column), column_sums.load(column, lanes))
        coming = _next_run(values, start, rows)
        _add_integer_products(words, per_word, column_sums, None, cross, coming, on_amx)


@kernel
def add_rounded(
    values: View,
    weights: View | None,
    shift: View,
    totals: View,
    factors: View,
    strips: View,
    cross: View,
    rows_before: Value,
    words: View,
    column_sums: View,
    units: View,
    noise: View,
    *,
    on_amx: bool,
) -> None:
    """Like `add_floats`, but multiply the rows as integers of 8 bits or, if they need it, 12."""
    one = constant(1, np.float64)
    for start, rows in runs(values, ROUNDED_DEPTH):
        _fill_factors(factors, weights, start, rows, one)
        _pack(values, start, rows, shift, factors, totals, strips, one)
        even = _find_peaks(strips, rows, values.shape[1], units)
        choices = [(4, 126, even), (2, 2046, even ^ True)]
        for per_word, most, chosen in choices if rows_per_word() == 4 else [(2, 2046, rows > 0)]:
            with when(chosen):
                seed = (rows_before + start) // ROUNDED_DEPTH
                _round(strips, rows, per_word, most, noise, seed, words, column_sums, units)
                coming = _next_run(values, start, rows)
                _add_integer_products(words, per_word, column_sums, units, cross, coming, on_amx)


def _find_peaks(strips: View, rows: Value, width: Value, peaks: View) -> Value:
    """Store each column's largest size, and return whether eight bits would serve them all."""
    lanes = target().lanes(np.float32)
    zeros = constant(0, np.float32, lanes)
    total, worst = Variable(zeros), Variable(zeros)
    for strip in loop(0, strips.shape[0]):
        peak, energy = ([Variable(zeros) for _ in range(4)] for _ in range(2))
        for row in loop(0, rows, 4):  # Four chains hide the instructions' latency.
            for i in range(4):
                x = strips.load((strip, (row + i) * lanes), lanes)
                peak[i].value = maximum(x * x, peak[i].value)
                energy[i].value += x * x
        top = maximum(maximum(peak[0].value, peak[1].value), maximum(peak[2].value, peak[3].value))
        peaks[strip * lanes] = math("sqrt", top)
        mean = sum((each.value for each in energy), zeros) / rows.astype(np.float32)
        ratio = select(below(width - strip * lanes, lanes) & (mean > 0), top / mean, 0)
        total.value += ratio
        worst.value = maximum(worst.value, ratio)
    typical = total.value.fold(Value.__add__) / width.astype(np.float32)
    return (typical <= _MEAN_PEAK**2) & (worst.value.fold(maximum) <= _WORST_PEAK**2)


def _round(
    strips: View,
    rows: Value,
    per_word: int,
    most: int,
    noise: View,
    seed: Value,
    words: View,
    column_sums: View,
    units: View,
) -> None:
    """Round strips to integers of up to `most` units, and turn the columns' peaks into units.

    Adding uniform noise first makes the errors unbiased and independent, even on discrete data.
    """
    lanes = target().lanes(np.float32)
    # Adding this leaves a float32 no bits for a fraction, and the integer in its lowest ones.
    rounder = constant(1.5 * 2**23, np.float32, lanes)
    for strip in loop(0, strips.shape[0]):
        unit = units.load(strip * lanes, lanes) / most
        units[strip * lanes] = unit
        scale = select(unit > 0, constant(1, np.float64) / unit, 0).astype(np.float32)
        offset = (seed * 97 + strip * lanes) % (noise.shape[0] - ROUNDED_DEPTH * lanes)
        total = Variable(constant(0, np.int32, lanes))
        for row in loop(0, rows, per_word):
            integers = []
            for i in range(per_word):
                at = (row + i) * lanes
                x = multiply_add(
                    strips.load((strip, at), lanes), scale, noise.load(offset + at, lanes)
                )
                integers.append((x + rounder).view(np.int32) - rounder.view(np.int32))
            words[strip, row // per_word * lanes] = _word(integers)
            total.value = sum(integers, total.value)
        column_sums[strip * lanes] = total.value


@kernel
def mirror(upper: View, whole: View) -> None:
    """Copy an upper triangle into both halves of a matrix, in strips that stay in the cache."""
    size = whole.shape[0]
    for strip in loop(0, size, 8):
        for column in loop(strip, size):
            for row in loop(strip, minimum(strip + 8, column + 1)):
                whole[row, column] = whole[column, row] = upper[row, column]
