"""An SVD of the data's triangular factor: one pass, the slowest, and right on tiny variances."""

import numpy as np

from fastpca._backends.base import Kernels
from fastpca._matrix.centered import CenteredMatrix
from fastpca._values.columns import Columns
from fastpca._values.moments import Moments
from fastpca._values.options import Options
from fastpca._values.plan import Plan
from fastpca._values.spectrum import NOISE, Spectrum, choose_count


def solve(matrix: CenteredMatrix, plan: Plan) -> Spectrum:
    return from_moments(matrix.moments("root"), matrix.options, matrix.kernels)


def from_moments(moments: Moments, options: Options, kernels: Kernels) -> Spectrum:
    columns, root = Columns.of(moments, options), moments.spread
    if not options.center:
        root = np.vstack([root, moments.mean * np.sqrt(moments.weight)])
    singular, vectors = kernels.singular_pairs(root / (columns.scale * np.sqrt(columns.divisor)))
    values = np.pad(singular**2, (0, max(0, columns.most_components - len(singular))))
    count = choose_count(values, columns, options)
    noise = np.full(count, NOISE["double"] ** 2 * values[0])
    return Spectrum(columns, values[:count], vectors[:count], noise)
