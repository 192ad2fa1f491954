"""The right answer, by a route that shares no code with fastpca: a float64 SVD."""

from typing import NamedTuple

import numpy as np
from scipy import sparse


class Truth(NamedTuple):
    variances: np.ndarray
    components: np.ndarray
    mean: np.ndarray
    scale: np.ndarray
    standardised: np.ndarray


def oracle(X, *, center=True, scale=None, weights=None):
    X = np.asarray(X.toarray() if sparse.issparse(X) else X, dtype=np.float64)
    if weights is not None:
        X = np.repeat(X, weights, axis=0)
    mean = X.mean(axis=0)
    deviations = X - mean
    deviations -= deviations.mean(axis=0)  # What rounding the mean left behind.
    divisors = {None: np.ones(X.shape[1]), "std": deviations.std(axis=0, ddof=1)}
    divisors = np.ptp(X, axis=0) if scale == "range" else divisors[scale]
    divisors = np.where(np.ptp(X, axis=0) > 0, divisors, 1)
    standardised = (deviations if center else X) / divisors
    _, singular, components = np.linalg.svd(standardised, full_matrices=False)
    leading = components[np.arange(len(components)), np.abs(components).argmax(axis=1)]
    components = components * np.sign(leading)[:, None]
    return Truth(singular**2 / (len(X) - 1), components, mean * center, divisors, standardised)


def decaying(rows, width, dtype=np.float64, *, offset=3.0, seed=0):
    """Rows whose i-th principal variance is about 1/i², randomly rotated."""
    rng = np.random.default_rng(seed)
    rank = min(rows, width)
    axes = np.linalg.qr(rng.standard_normal((width, rank)))[0].T
    return (rng.standard_normal((rows, rank)) / np.arange(1, rank + 1) @ axes + offset).astype(
        dtype
    )


def assert_matches(pca, truth, *, single=False):
    """Check the accuracy contract, and that the components are the oracle's."""
    k = pca.n_components_
    found, expected = pca.explained_variance_, truth.variances[:k]
    iterative = pca.plan_.solver in ("randomized", "arpack")
    if iterative:
        np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-14 * expected[0])
    else:
        np.testing.assert_allclose(
            found, expected, rtol=0, atol=(1e-6 if single else 1e-12) * expected[0]
        )
    components = pca.components_.astype(np.float64)
    np.testing.assert_allclose(components @ components.T, np.eye(k), atol=1e-6 if single else 1e-12)
    # Each component carries its variance, which holds whether or not eigenvalues tie.
    carried = ((truth.standardised @ components.T) ** 2).sum(axis=0) / (len(truth.standardised) - 1)
    slack = 1e-5 if iterative else 1e-6 if single else 1e-12
    np.testing.assert_allclose(carried, expected, rtol=0, atol=slack * expected[0])
    np.testing.assert_allclose(
        pca.mean_, truth.mean, rtol=1e-6 if single else 1e-12, atol=1e-7 if single else 1e-13
    )
    np.testing.assert_allclose(pca.scale_, truth.scale, rtol=1e-6 if single else 1e-12)
