"""The workloads at ten times their size, for fastpca and its peers.

Each is one generated tile, repeated. That is quick to make, and the tile's float64 spectrum on
the CPU gives the exact answer for the whole.
"""

import os
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np
from scipy import linalg, sparse

import fastpca
from benchmarks.gpu.measure import timed
from benchmarks.workloads import WORKLOADS


class Tiled:
    def __init__(self, name, tiny):
        workload = WORKLOADS[name]
        self.wide, self.precision = workload.width > workload.rows, workload.precision
        rows, width = (
            min(workload.rows, 100_000 if workload.width <= 128 else 20_000),
            workload.width,
        )
        self.repeats, self.k = 10 * workload.rows // rows, workload.k
        if tiny:
            (rows, width), self.repeats, self.k = (20, 100) if self.wide else (200, 16), 2, 2
        self.tile = workload._replace(rows=rows, width=width).make()

    def on_host(self):
        if sparse.issparse(self.tile):
            return sparse.vstack([self.tile] * self.repeats, format="csr")
        return np.concatenate([self.tile] * self.repeats, axis=int(self.wide))

    def on_device(self):
        import cupy

        if sparse.issparse(self.tile):
            return import_module("cupyx.scipy.sparse").csr_matrix(sparse.csr_matrix(self.on_host()))
        return cupy.concatenate([cupy.asarray(self.tile)] * self.repeats, axis=int(self.wide))

    def variances(self):
        tile = (self.tile.toarray() if sparse.issparse(self.tile) else self.tile).astype(np.float64)
        tile -= tile.mean(axis=0)
        values = linalg.eigvalsh(tile @ tile.T if self.wide else tile.T @ tile)[::-1][: self.k]
        return values * self.repeats / (len(tile) * (1 if self.wide else self.repeats) - 1)


def workload(name, tiny):
    import cupy

    data = Tiled(name, tiny)
    X, expected, pool = data.on_device(), data.variances(), cupy.get_default_memory_pool()
    size = _bytes(X)

    def accuracy(variances):
        errors = np.abs(np.asarray(variances, np.float64) - expected)
        return {"error": (errors / expected).max(), "error_of_largest": errors.max() / expected[0]}

    def ours(X, solver="auto"):
        pca = fastpca.PCA(data.k, backend="cupy", svd_solver=solver, precision=data.precision)
        pool.free_all_blocks()
        before = pool.total_bytes()
        cold, seconds, _ = timed(partial(pca.fit, X), repeats=3)
        return {
            "seconds": seconds,
            "first_seconds": cold,
            "GB/s": size / seconds / 1e9,
            "extra_device_share": (pool.total_bytes() - before) / size,
            "plan": {key: getattr(pca.plan_, key) for key in ("solver", "passes", "block_rows")},
            **accuracy(pca.explained_variance_),
        }

    def transform():
        pca = fastpca.PCA(data.k, precision=data.precision).fit(X)
        return {"seconds": timed(partial(pca.transform, X), repeats=3)[1]}

    def peer(library, fit):
        if find_spec(library) is None:
            return {"skipped": f"{library} is not installed"}
        pool.free_all_blocks()
        _, seconds, variances = timed(partial(fit, X, data.k), repeats=2)
        return {"seconds": seconds, **accuracy(variances)}

    yield "device", partial(ours, X)
    yield "host", lambda: ours(data.on_host())
    yield "transform", transform
    if not data.wide and X.shape[1] >= 512 and data.precision == "auto":
        for solver in ("covariance_eigh", "randomized"):
            yield f"device, {solver}", partial(ours, X, solver)
    for title, (library, fit) in PEERS.items():
        yield f"peer {title}", partial(peer, library, fit)


def _bytes(X):
    return X.data.nbytes + X.indices.nbytes + X.indptr.nbytes if hasattr(X, "indptr") else X.nbytes


def _floats(X):
    """Peers take dense floats, and are timed with the conversion."""
    X = X.toarray() if hasattr(X, "toarray") else X
    return X if X.dtype.kind == "f" else X.astype(np.float32)


def _recipe(X, k, dtype=None):
    import cupy

    X = _floats(X) if dtype is None else _floats(X).astype(dtype, copy=False)
    X = X - X.mean(axis=0)
    values, _ = cupy.linalg.eigh(X.T @ X if X.shape[0] >= X.shape[1] else X @ X.T)
    return values.get()[::-1][:k] / (len(X) - 1)


def _torch(X, k):
    import torch

    singular = torch.pca_lowrank(torch.from_dlpack(_floats(X)), q=min(k + 10, *X.shape))[1]
    values = singular[:k].cpu().numpy().astype(np.float64) ** 2 / (X.shape[0] - 1)
    del singular
    torch.cuda.empty_cache()  # CuPy cannot reclaim what PyTorch has cached.
    return values


def _scikit_learn(X, k):
    from sklearn import config_context, decomposition

    with config_context(array_api_dispatch=True):
        pca = decomposition.PCA(k, power_iteration_normalizer="QR", random_state=0)
        return pca.fit(_floats(X)).explained_variance_.get()


def _cuml(X, k):
    pca = import_module("cuml").PCA(n_components=k, output_type="numpy")
    return pca.fit(X if hasattr(X, "indptr") else _floats(X)).explained_variance_


PEERS = {
    "cupy recipe": ("cupy", _recipe),
    "cupy recipe in float64": ("cupy", partial(_recipe, dtype=np.float64)),
    "torch.pca_lowrank": ("torch", _torch),
    "scikit-learn": ("sklearn", _scikit_learn),
    "cuml": ("cuml", _cuml),
}


class Fit:
    """For asv. It skips where there is no GPU."""

    params = (["descriptors", "embeddings"], ["device", "host"])
    param_names = ("workload", "data")
    timeout = 300

    def setup(self, name, place):
        if not fastpca.backends()["cupy"]:
            raise NotImplementedError("needs a GPU")
        data = Tiled(name, tiny=os.environ.get("FASTPCA_BENCH_SMOKE") == "1")
        self.X = data.on_device() if place == "device" else data.on_host()
        self.pca = fastpca.PCA(data.k, backend="cupy").fit(self.X)

    def time_fit(self, name, place):
        self.pca.fit(self.X)  # It ends by copying the model to the host, so the GPU is done.
