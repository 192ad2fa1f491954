"""fastpca and its peers behind one call: fit a workload and return its variances.

Making a runner raises NotImplementedError, which asv takes as a skip, if its library is missing
or it cannot take the workload.
"""

from importlib import import_module

import numpy as np

import fastpca


def _library(name):
    try:
        return import_module(name)
    except ImportError as error:
        raise NotImplementedError(f"{name} is not installed") from error


def _only_if(condition):
    if not condition:
        raise NotImplementedError("It cannot take this workload, or would need minutes.")


def _ours(workload, backend="auto", solver="auto"):
    _only_if(backend == "auto" or fastpca.backends()[backend])
    options = {"backend": backend, "svd_solver": solver, "precision": workload.precision}
    return lambda X: fastpca.PCA(workload.k, progress=False, **options).fit(X).explained_variance_


def _like_sklearn(module, workload, name="PCA", **options):
    estimator = getattr(_library(module), name)
    return lambda X: estimator(workload.k, **options).fit(X).explained_variance_


def _arpack(workload):
    _only_if(workload.width >= 2000)
    return _like_sklearn("sklearn.decomposition", workload, svd_solver="arpack")


def _intelex(workload):
    _only_if(workload.layout != "csr" and workload.width <= workload.rows)
    return _like_sklearn("sklearnex.decomposition", workload)


def _incremental(workload):
    _only_if(workload.layout != "csr" and workload.width <= 128)
    return _like_sklearn("sklearn.decomposition", workload, "IncrementalPCA", batch_size=50_000)


def _dask_ml(workload):
    _only_if(workload.layout != "csr" and workload.width <= 128)
    fit, array = _like_sklearn("dask_ml.decomposition", workload), _library("dask.array")
    return lambda X: fit(array.from_array(X, chunks=("auto", -1), name=False))


def _faiss(workload):
    _only_if(workload.layout != "csr" and min(workload.rows, workload.width) < 2000)
    faiss = _library("faiss")

    def fit(X):
        pca = faiss.PCAMatrix(X.shape[1], workload.k)
        pca.max_points_per_d = len(X)  # It would otherwise fit a sample of the rows.
        pca.train(X)
        return np.array(faiss.vector_to_array(pca.eigenvalues)[: workload.k]) / (len(X) - 1)

    return fit


_PEERS = {
    "scikit-learn": lambda workload: _like_sklearn("sklearn.decomposition", workload),
    "scikit-learn-arpack": _arpack,
    "scikit-learn-intelex": _intelex,
    "faiss": _faiss,
    "IncrementalPCA": _incremental,
    "dask-ml": _dask_ml,
}
PEERS = tuple(_PEERS)


def runner(name, workload):
    """`name` is a peer, a backend of fastpca, or "backend/solver"."""
    return _PEERS[name](workload) if name in _PEERS else _ours(workload, *name.split("/"))
