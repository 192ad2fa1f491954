"""The peers, each with a time that it cannot beat, so that hopeless ones need not be run."""

import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from timeit import repeat
from typing import NamedTuple

import numpy as np
from sklearn import decomposition

from fastpca._system.machine import free_memory

_MARGIN = 1.5
"""How much faster than the rates that are measured here a peer is allowed to be."""


class Peer(NamedTuple):
    name: str
    fit: Callable
    at_least: float
    """Seconds for only the products that its method cannot do without."""


def peers(X, k):
    """Return the peers that can fit X, the most promising first."""
    (n, d), single = X.shape, X.dtype == np.float32  # They convert other types to float64.
    work = np.float32 if single else np.float64
    rate, gram = _gemm_rate(work), n * d * d / _gemm_rate(work)
    # NumPy's eigh works in float64: 4/3 d³ to reduce the matrix, and 2 d³ to map its vectors back.
    covariance = gram + 10 / 3 * d**3 / _gemm_rate(np.float64)
    # Four or more power steps and a projection. A full SVD, its other choice, costs more.
    default = min(20 * n * d * k, n * d * min(n, d) * 4) / rate
    default_is_covariance = d <= 1000 and n >= 10 * d
    if default_is_covariance:
        default = covariance
    # ARPACK fills its basis at least once, with a product by X and one by Xᵀ for each vector.
    arpack = min(max(2 * k + 1, 20), n, d) * _two_products(X, work)

    options = [
        ("scikit-learn", decomposition.PCA, "auto", default),
        ("arpack", decomposition.PCA, "arpack", arpack),
    ]
    if not default_is_covariance and 4 * 8 * d * d < free_memory():
        options.append(("covariance_eigh", decomposition.PCA, "covariance_eigh", covariance))
    # On other shapes intelex only calls scikit-learn's randomized solver.
    if default_is_covariance or max(n, d) <= 500:
        with suppress(ImportError):
            from sklearnex.decomposition import PCA as Intelex

            options.append(("intelex", Intelex, "auto", 0))
    found = [
        Peer(name, partial(_fit, estimator, solver, X, k), seconds / _MARGIN)
        for name, estimator, solver, seconds in options
    ]
    return sorted(found, key=lambda peer: peer.at_least)


def _fit(estimator, solver, X, k):
    with warnings.catch_warnings(action="ignore"):  # intelex announces its choice of solver.
        return estimator(k, svd_solver=solver, random_state=0).fit(X)


@cache
def _gemm_rate(dtype):
    square = np.ones((1536, 1536), dtype)
    return 2 * 1536**3 / min(repeat(lambda: square @ square, number=1, repeat=5))


def _two_products(X, dtype):
    """Time them on the first rows. These fit in a cache sooner, which only flatters ARPACK."""
    head = X[: max(1, (1 << 24) // X.shape[1])].astype(dtype, copy=False)
    vector = np.ones(X.shape[1], dtype)
    return min(repeat(lambda: head @ vector @ head, number=1, repeat=3)) * len(X) / len(head)
