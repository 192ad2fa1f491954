"""Eigenvectors of the d x d covariance matrix: one pass, O(nd²), and a squared condition number."""

import numpy as np

from fastpca._backends.base import Kernels
from fastpca._matrix.centered import CenteredMatrix
from fastpca._solvers.symmetric import spectrum_of
from fastpca._values.columns import Columns
from fastpca._values.moments import Moments, add_outer
from fastpca._values.options import Options
from fastpca._values.plan import Plan
from fastpca._values.spectrum import Spectrum
from fastpca._values.types import Products


def solve(matrix: CenteredMatrix, plan: Plan) -> Spectrum:
    return from_moments(matrix.moments("scatter"), matrix.options, matrix.kernels, plan.products)


def from_moments(
    moments: Moments, options: Options, kernels: Kernels, products: Products
) -> Spectrum:
    columns = Columns.of(moments, options)
    covariance = moments.spread / columns.divisor
    if not options.center:
        root = moments.mean * np.sqrt(moments.weight / columns.divisor)
        add_outer(covariance, root, root)
    if options.scale is not None:
        covariance /= columns.scale
        covariance /= columns.scale[:, None]
    return spectrum_of(covariance, columns, options, kernels, products)
