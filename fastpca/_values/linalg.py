"""Orthonormal bases, as rows."""

import numpy as np
from scipy import linalg

from fastpca._values.types import Array


def orthonormal(rows: Array) -> Array:
    """Return orthonormal rows whose leading ones span the same spaces as those given."""
    overlaps = rows @ rows.T
    lengths = np.sqrt(overlaps.diagonal())
    if len(rows) and lengths.all():
        # Cholesky QR is several times faster than Householder's, if the rows are well apart.
        factor, failed = linalg.lapack.dpotrf(overlaps / np.outer(lengths, lengths), lower=True)
        if not failed:
            inverse, _ = linalg.lapack.dtrtri(factor, lower=True)
            amplification = np.einsum("ij,ij->i", inverse, inverse).max()
            if amplification < 1e10:
                result = (inverse / lengths) @ rows
                return result if amplification < 50 else orthonormal(result)
    return np.linalg.qr(rows.T)[0].T


def beyond(basis: Array, rows: Array) -> Array:
    """Return an orthonormal basis for the part of `rows` outside the orthonormal `basis`."""
    for _ in range(2):  # The second round removes what cancellation left of the first.
        rows = orthonormal(rows - (rows @ basis.T) @ basis)
    return rows


def completed(basis: Array, count: int) -> Array:
    """Extend `basis` to `count` rows, in a way that depends only on the space it spans."""
    if len(basis) >= count:
        return basis
    extra = np.random.default_rng(1).standard_normal((count - len(basis), basis.shape[1]))
    return np.vstack([basis, beyond(basis, extra)])
