"""The leading eigenpairs of a covariance or Gram matrix that is held in memory."""

from itertools import islice

import numpy as np

from fastpca._backends.algebra import HOST, Algebra
from fastpca._backends.rates import Rates, block_size
from fastpca._core.columns import Columns
from fastpca._core.options import Options
from fastpca._core.spectrum import NOISE, Spectrum, choose_count, known_count
from fastpca._core.types import Array, Dense, Products
from fastpca._solvers import krylov


def spectrum_of(
    matrix: Dense, algebra: Algebra, columns: Columns, options: Options, products: Products
) -> Spectrum:
    """Return the matrix's own eigenvectors, as many as the options ask for. It is overwritten."""
    size, diagonal = len(matrix), algebra.fetch(matrix.diagonal()).copy()
    count = min(size, known_count(columns, options) or size)
    tolerance = 1e-11 if products == "double" else 1e-7
    values, vectors = leading_pairs(matrix, algebra, count, tolerance)
    count = choose_count(values, columns, options)
    values, vectors = np.maximum(values[:count], 0), vectors[:count]
    # Products round in proportion to their own columns; the eigensolver, to the largest variance.
    noise = NOISE[products] * np.einsum("ij,ij,j->i", vectors, vectors, diagonal)
    noise += NOISE["double"] * values[0]
    if count > len(values):
        values, noise = (np.pad(each, (0, count - len(each))) for each in (values, noise))
    return Spectrum(columns, values, vectors, noise)


def leading_pairs(
    matrix: Dense, algebra: Algebra, count: int, tolerance: float
) -> tuple[Array, Array]:
    """Return the largest eigenvalues and their vectors, as rows, in the quickest way."""
    size, rates = len(matrix), Rates()
    iterates = not algebra.truncates and rates.iterated(size, count) < rates.direct(size, count)
    found = _iterated(matrix, count, tolerance) if iterates else None
    return found or algebra.eigenpairs(matrix, count, tolerance)


def _iterated(matrix: Array, count: int, tolerance: float) -> tuple[Array, Array] | None:
    """Find a few eigenpairs in O(kd²), or give up once a full solve would have been as quick."""
    size, block = len(matrix), block_size(count, 10)
    rng = np.random.default_rng(0)
    start, capacity = rng.standard_normal((block, size)), min(size, max(8 * block, 320))
    steps = krylov.iterate(lambda rows: rows @ matrix, start, capacity, rng, HOST, silent_steps=5)
    for ritz in islice(steps, size // block):
        values = ritz.values[:count]
        if (ritz.residuals[:count] <= tolerance * values + 1e-14 * values[0]).all():
            return values, ritz.vectors(count)
    return None
