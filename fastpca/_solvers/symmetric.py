"""The leading eigenpairs of a covariance or Gram matrix that is held in memory."""

from itertools import islice

import numpy as np

from fastpca._backends.base import Kernels
from fastpca._planner.costs import block_size, truncation_pays
from fastpca._solvers import krylov
from fastpca._values.columns import Columns
from fastpca._values.options import Options
from fastpca._values.spectrum import NOISE, Spectrum, choose_count, known_count
from fastpca._values.types import Array, Products


def spectrum_of(
    matrix: Array, columns: Columns, options: Options, kernels: Kernels, products: Products
) -> Spectrum:
    """Return the matrix's own eigenvectors, as many as the options ask for. It is overwritten."""
    size, diagonal = len(matrix), matrix.diagonal().copy()
    count = known_count(columns, options)
    found = None
    if count is not None and kernels.truncates and truncation_pays(size, count):
        found = _leading(matrix, count, tolerance=1e-11 if products == "double" else 1e-7)
    values, vectors = found or kernels.eigenpairs(matrix, min(size, count or size))
    count = choose_count(values, columns, options)
    values, vectors = np.maximum(values[:count], 0), vectors[:count]
    # Products round in proportion to their own columns; the eigensolver, to the largest variance.
    noise = NOISE[products] * np.einsum("ij,ij,j->i", vectors, vectors, diagonal)
    noise += NOISE["double"] * values[0]
    if count > len(values):
        values, noise = (np.pad(each, (0, count - len(each))) for each in (values, noise))
    return Spectrum(columns, values, vectors, noise)


def _leading(matrix: Array, count: int, tolerance: float) -> tuple[Array, Array] | None:
    """Find a few eigenpairs in O(kd²), or give up once a full solve would have been as quick."""
    size, block = len(matrix), block_size(count, 10)
    rng = np.random.default_rng(0)
    start, capacity = rng.standard_normal((block, size)), min(size, max(8 * block, 320))
    steps = krylov.iterate(lambda rows: rows @ matrix, start, capacity, rng, silent_steps=5)
    for ritz in islice(steps, size // block):
        values = ritz.values[:count]
        if (ritz.residuals[:count] <= tolerance * values + 1e-14 * values[0]).all():
            return values, ritz.vectors(count)
    return None
