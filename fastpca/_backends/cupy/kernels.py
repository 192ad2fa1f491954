"""The kernel set. Each method works on the device that holds its blocks, on the current stream."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import Any

import cupy
import cupyx
import numpy as np

from fastpca._backends.base import Block, Panel, Projector
from fastpca._backends.cupy import blas, gaps
from fastpca._backends.cupy.card import exhausted, upload
from fastpca._backends.cupy.feed import Feed
from fastpca._backends.cupy.folds import RootFold, ScatterFold, VarianceFold
from fastpca._backends.cupy.sums import Arithmetic, ProductSum, Scratch, Tally, roots_of, widen
from fastpca._backends.device import DeviceKernels
from fastpca._sources.base import Part
from fastpca._values.description import Description
from fastpca._values.model import Affine
from fastpca._values.moments import Form, Moments
from fastpca._values.types import Array, Products, Values

EIGH_SIZES = range(128, 16_385)
"""Smaller matrices are solved sooner on the host, and cuSOLVER fails on much larger ones."""


class CupyKernels(DeviceKernels):
    def __init__(
        self, data: Description, threads: int = 1, keeps: bool = False, eigen_size: int = 0
    ) -> None:
        """`eigen_size` is that of the matrix to solve, if this process's GPU may be used for it."""
        self._feed = Feed(data, threads, keeps)
        self.truncates = eigen_size not in EIGH_SIZES

    @property
    def gaps(self) -> Any:
        return gaps

    def rows(self, part: Part, height: int, copied: bool) -> Iterator[Values]:
        return self._feed.rows(part, height, copied)

    def columns(self, part: Part, height: int) -> Iterator[Values]:
        return self._feed.columns(part, height)

    def empty(self, rows: int, width: int, dtype: np.dtype[Any], beside: Values | None) -> Values:
        with cupy.cuda.Device() if beside is None else beside.device:
            return cupy.empty((rows, width), dtype)

    @np.errstate(over="ignore", invalid="ignore", under="ignore")
    def moments(
        self, blocks: Iterable[Block], width: int, form: Form, products: Products, extremes: bool
    ) -> Moments:
        with _on_their_device(blocks) as ready:
            if ready is None:
                return Moments.empty(form, width)
            fold: RootFold | VarianceFold
            if form == "root":
                fold = RootFold(width, self._feed.budget())
            elif form == "scatter":
                fold = ScatterFold(width, products, self._feed.budget())
            else:
                fold = VarianceFold(width)
            low, high = np.full(width, np.inf), np.full(width, -np.inf)
            for block in ready:
                fold.add(block)
                if extremes:
                    _, _, least, greatest = gaps.observed_sums(block.values, None)
                    low, high = np.minimum(low, least), np.maximum(high, greatest)
            return fold.moments()._replace(low=low, high=high) if extremes else fold.moments()

    def normal_product(self, blocks: Iterable[Block], shift: Array, basis: Array) -> Array:
        with _on_their_device(blocks) as ready:
            if ready is None:
                return np.zeros(basis.shape)
            (width, count), arithmetic = basis.shape, _arithmetic_for(basis)
            total = ProductSum(width, count, arithmetic, square=False)
            shift, basis = upload(shift), upload(basis, arithmetic.dtype)
            scratch = self._scratch(
                arithmetic.dtype, lambda rows: [rows * width, rows * count, total.room(rows)]
            )
            for values, weights in ready:
                for piece in scratch.pieces(len(values)):
                    out, _, room = scratch.buffers
                    roots = roots_of(weights, piece)
                    rows = widen(values[piece], shift, roots, out=out, summed_by=total)
                    scores = blas.multiply(rows, basis, scratch.matrix(1, len(rows), count))
                    total.add(rows, scores, room)
            return total.result()

    def gram(self, panels: Iterable[Panel], rows: int, products: Products) -> Array:
        with _on_their_device(panels) as ready:
            if ready is None:
                return np.zeros((rows, rows))
            arithmetic, tally = Arithmetic.of(products), Tally(rows)
            total = ProductSum(rows, rows, arithmetic, square=True)
            scratch = self._scratch(
                arithmetic.dtype, lambda count: [count * rows, total.room(count)]
            )
            for values, shifts, weights in ready:
                for piece in scratch.pieces(len(values)):
                    out, room = scratch.buffers
                    shift, roots = upload(shifts[piece, None]), roots_of(weights, piece)
                    part = widen(values[piece], shift, roots, out=out, tally=tally, summed_by=total)
                    total.add(part, part, room)
            gram = total.result()
            np.fill_diagonal(gram, tally.read()[1])
            return gram

    def combine_rows(self, panels: Iterable[Panel], mixes: Array) -> Array:
        (rows, count), pieces = mixes.shape, [np.zeros((0, mixes.shape[1]))]
        with _on_their_device(panels) as ready:
            if ready is None:
                return pieces[0]
            dtype = _arithmetic_for(mixes).dtype
            mixes = upload(mixes, dtype)
            scratch = self._scratch(dtype, lambda height: [height * rows, height * count])
            for values, shifts, _ in ready:
                for piece in scratch.pieces(len(values)):
                    part = widen(values[piece], upload(shifts[piece, None]), out=scratch.buffers[0])
                    mixed = blas.multiply(part, mixes, scratch.matrix(1, len(part), count))
                    pieces.append(mixed.get())
        return np.concatenate(pieces)

    def projector(self, affine: Affine, dtype: np.dtype[Any]) -> Projector:
        """The rows of the output may be on the host or on the device."""
        (width, count), work = affine.matrix.shape, affine.matrix.dtype
        prepared: list[Any] = []

        def project(values: Values, out: Values | None) -> Values:
            with values.device:
                out = cupy.empty((len(values), count), dtype) if out is None else out
                if not prepared:
                    prepared.extend([upload(affine.shift), upload(affine.matrix, work)])
                    prepared.append(upload(affine.bias, work))
                    prepared.append(self._scratch(work, lambda rows: [rows * width, rows * count]))
                shift, matrix, bias, scratch = prepared
                for piece in scratch.pieces(len(values)):
                    rows = widen(values[piece], shift, out=scratch.buffers[0])
                    scores = blas.multiply(rows, matrix, scratch.matrix(1, len(rows), count))
                    if isinstance(out, np.ndarray):
                        scores += bias
                        out[piece] = scores.get()
                    else:
                        cupy.add(scores, bias, out=out[piece])
            return out

        return project

    def eigenpairs(self, matrix: Array, count: int) -> tuple[Array, Array]:
        if not self.truncates:
            try:
                # Outside this block, cuSOLVER's failures are silent.
                with cupyx.errstate(linalg="raise"):
                    values, vectors = cupy.linalg.eigh(upload(matrix), UPLO="U")
                values, vectors = values.get()[::-1][:count], vectors.T[-count:].get()[::-1]
                if np.isfinite(values).all() and np.isfinite(vectors).all():
                    return values, vectors
            except (MemoryError, np.linalg.LinAlgError):
                pass  # The host has room for the matrix, and a second opinion.
        return super().eigenpairs(matrix, count)

    def _scratch(self, dtype: Any, sizes: Any) -> Scratch:
        return Scratch(dtype, self._feed.budget(), sizes)


def _arithmetic_for(matrix: Array) -> Arithmetic:
    return Arithmetic.of("single" if matrix.dtype == np.float32 else "double")


@contextmanager
def _on_their_device(blocks: Iterable[Any]) -> Iterator[Iterator[Any] | None]:
    """Make the first block's device current, and give all the blocks, or None if there are none."""
    blocks = iter(blocks)
    try:
        if (first := next(blocks, None)) is None:
            yield None
        else:
            with first.values.device:
                yield chain([first], blocks)
    except cupy.cuda.memory.OutOfMemoryError as error:
        raise exhausted() from error
