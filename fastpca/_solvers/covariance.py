"""Eigenvectors of the d x d covariance matrix: one pass, O(nd²), and a squared condition number."""

import numpy as np

from fastpca._backends.base import Kernels
from fastpca._columns import Columns
from fastpca._matrix import CenteredMatrix
from fastpca._moments import Moments, add_outer
from fastpca._options import Options
from fastpca._plan import Plan
from fastpca._solvers.symmetric import spectrum_of
from fastpca._spectrum import Spectrum
from fastpca._types import Products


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
