"""Solvers: plain functions from a centred matrix to a spectrum."""

from collections.abc import Callable

from fastpca._matrix.centered import CenteredMatrix
from fastpca._solvers import arpack, covariance, full, gram, randomized
from fastpca._values.plan import Plan
from fastpca._values.spectrum import Spectrum

SOLVERS: dict[str, Callable[[CenteredMatrix, Plan], Spectrum]] = {
    "covariance_eigh": covariance.solve,
    "gram": gram.solve,
    "full": full.solve,
    "randomized": randomized.solve,
    "arpack": arpack.solve,
}
