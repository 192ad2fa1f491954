"""The tuned CPU kernels: register-tiled vector code, compiled by Numba for this processor."""

from collections.abc import Iterable
from functools import cache
from typing import Any

import numpy as np
from scipy import sparse

from fastpca._backends.base import Block, Panel, Projector, work_dtype
from fastpca._backends.fold import Fold, dense
from fastpca._backends.numba.csr import SparseMultiplier
from fastpca._backends.numba.folds import ByteFold, FloatFold, RoundedFold
from fastpca._backends.numba.processor import target
from fastpca._backends.numba.products import Multiplier, padded_vector
from fastpca._backends.numba.strips import aligned_zeros, padded
from fastpca._backends.numpy import NumpyKernels
from fastpca._values.model import Affine
from fastpca._values.moments import Form
from fastpca._values.types import Array, Products, Values

# Rows in hand should stay in the second cache, unless a larger d x k total has to be revisited.
_PROJECTING_BYTES, _ITERATING_BYTES = 1 << 18, 1 << 21


class NumbaKernels(NumpyKernels):
    def fold(self, first: Block, form: Form, products: Products) -> Fold:
        values, kind = first.values, FloatFold
        if form == "scatter" and not sparse.issparse(values):
            if values.dtype.itemsize == 1 and first.weights is None:
                kind = ByteFold
            elif products == "fast" and (target().quad_product or target().pair_product):
                kind = RoundedFold
        return kind(values.shape[1], form, products, values.dtype)

    def normal_product(self, blocks: Iterable[Block], shift: Array, basis: Array) -> Array:
        width, count = basis.shape
        total, dense_shift = (
            aligned_zeros((padded(width), padded(count)), float),
            padded_vector(shift),
        )
        for_dense = cache(lambda: Multiplier(basis, _ITERATING_BYTES))
        for_sparse = cache(lambda: SparseMultiplier(basis, shift))
        for values, weights in blocks:
            if sparse.issparse(values):
                for_sparse().add_normal_product(values, weights, total[:width, :count])
            else:
                for_dense().add_normal_product(values, weights, dense_shift, total)
        return total[:width, :count]

    def gram(self, panels: Iterable[Panel], rows: int, products: Products) -> Array:
        fold = FloatFold(rows, "scatter", products, work_dtype(products))
        for values, shift, weights in panels:
            fold.accumulate_panel(dense(values), shift, weights)
        return fold.symmetric()

    def combine_rows(self, panels: Iterable[Panel], mixes: Array) -> Array:
        multiplier, pieces = Multiplier(mixes, _PROJECTING_BYTES), []
        bias = np.zeros(padded(multiplier.count), mixes.dtype)
        for values, shift, _ in panels:
            pieces.append(np.empty((len(shift), multiplier.count)))
            multiplier.project(
                dense(values), shift.astype(mixes.dtype), bias, pieces[-1], by_row=True
            )
        return np.concatenate(pieces)

    def projector(self, affine: Affine, dtype: np.dtype[Any]) -> Projector:
        shift, bias = padded_vector(affine.shift), padded_vector(affine.bias)
        for_dense = cache(lambda: Multiplier(affine.matrix, _PROJECTING_BYTES))
        for_sparse = cache(lambda: SparseMultiplier(affine.matrix, affine.shift))

        def project(values: Values, out: Array | None) -> Array:
            out = np.empty((values.shape[0], len(affine.bias)), dtype) if out is None else out
            if sparse.issparse(values):
                for_sparse().project(values, affine.bias, out)
            else:
                for_dense().project(values, shift, bias, out, by_row=False)
            return out

        return project
