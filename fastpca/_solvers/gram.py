"""Eigenvectors of the n x n Gram matrix, for wide data: O(n²d), and a squared condition number."""

import numpy as np

from fastpca._matrix.centered import CenteredMatrix
from fastpca._solvers.symmetric import spectrum_of
from fastpca._values.linalg import orthonormal
from fastpca._values.plan import Plan
from fastpca._values.spectrum import Spectrum


def solve(matrix: CenteredMatrix, plan: Plan) -> Spectrum:
    spectrum = spectrum_of(
        matrix.gram(), matrix.columns, matrix.options, matrix.kernels, matrix.products
    )
    if not (rank := spectrum.rank):
        return spectrum._replace(vectors=np.zeros((0, matrix.width)))
    # Each component is the combination of the rows that an eigenvector gives.
    return spectrum._replace(vectors=orthonormal(matrix.combine_rows(spectrum.vectors[:rank])))
