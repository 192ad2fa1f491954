"""Fits by fastpca and by its peers.

Each data set is one generated tile, repeated. That is quick to make, and the tile's float64
spectrum on the CPU gives the exact answer for the whole.
"""

import os
import sys
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import numpy as np
from scipy import linalg, sparse

import fastpca
from benchmarks.gpu.measure import timed
from benchmarks.gpu.peers import PEERS
from benchmarks.workloads import Workload


def _titled(*workloads):
    def title(each):
        notes = {"csr": " sparse", "F": " by columns"}.get(each.layout, "")
        notes += ", fast" if each.precision == "fast" else ""
        return f"{each.rows:,} x {each.width:,} {each.dtype}{notes}, k = {each.k}"

    return {title(each): each for each in workloads}


_MILLION = Workload(1_000_000, 1024, 64, "float32")
WIDTHS = _titled(
    *(_MILLION._replace(width=d, k=min(64, d // 4)) for d in (1024, 32, 128, 256, 512, 2048)),
    _MILLION._replace(rows=500_000, width=4096),
)
KINDS = _titled(
    _MILLION._replace(precision="fast"),
    *(_MILLION._replace(dtype=dtype) for dtype in ("float16", "uint8", "float64")),
    _MILLION._replace(k=1024),
    Workload(1_000_000, 2000, 50, "float32", "csr"),
    Workload(1000, 500_000, 20, "float32"),
)
SHAPES = WIDTHS | KINDS
_STREAMED = (_MILLION, _MILLION._replace(dtype="uint8"))


class Tiled:
    def __init__(self, workload, tiny):
        self.wide, self.k = workload.width > workload.rows, workload.k
        rows, width = workload.rows, workload.width
        if self.wide:
            width, self.repeats = 20_000, width // 20_000
        else:
            rows, self.repeats = 20_000, rows // 20_000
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


def compare(shapes, tiny):
    for title, workload in shapes.items():
        for name, case in _cases(workload, tiny):
            yield f"{title}: {name}", case


def _cases(workload, tiny):
    import cupy
    import cupyx

    data = Tiled(workload, tiny)
    X, expected, pool = data.on_device(), data.variances(), cupy.get_default_memory_pool()
    size, pca = _bytes(X), fastpca.PCA(data.k, backend="cupy", precision=workload.precision)

    def accuracy(variances):
        errors = np.abs(np.asarray(variances, np.float64) - expected)
        return {"error": (errors / expected).max(), "error_of_largest": errors.max() / expected[0]}

    def ours(X, method="fit"):
        pool.free_all_blocks()
        before = pool.total_bytes()
        cold, seconds, _ = timed(partial(getattr(pca, method), X))
        figures = {"seconds": seconds, "first_seconds": cold, "GB/s": size / seconds / 1e9}
        if method == "transform":
            return figures
        return figures | {
            "extra_device_share": (pool.total_bytes() - before) / size,
            "plan": {key: getattr(pca.plan_, key) for key in ("solver", "products", "passes")},
            "contract": _contract(workload, pca.plan_.solver),
            **accuracy(pca.explained_variance_),
        }

    def pinned():
        buffer = cupyx.empty_pinned(host.shape, host.dtype)
        buffer[:] = host
        return ours(buffer)

    def peer(library, fit):
        if find_spec(library) is None:
            return {"skipped": f"{library} is not installed"}
        try:
            _, seconds, variances = timed(partial(fit, X, data.k))
        finally:  # Neither library can reclaim what the other has cached.
            pool.free_all_blocks()
            if "torch" in sys.modules:
                sys.modules["torch"].cuda.empty_cache()
        return {"seconds": seconds, **accuracy(variances)}

    yield "device", partial(ours, X)
    yield "transform", partial(ours, X, "transform")
    for title, (library, fit) in PEERS.items():
        yield f"peer {title}", partial(peer, library, fit)
    if workload in _STREAMED:
        host = data.on_host()
        yield "host", partial(ours, host)
        yield "host, pinned", pinned
        yield "host, fit_transform", partial(ours, host, "fit_transform")


def _contract(workload, solver):
    if workload.precision == "fast":
        return "error", 1e-3
    if solver == "randomized":
        return "error", 1e-5
    single = workload.dtype in ("float16", "float32")
    return ("error", 1e-6) if single else ("error_of_largest", 1e-12)


def _bytes(X):
    return X.data.nbytes + X.indices.nbytes + X.indptr.nbytes if hasattr(X, "indptr") else X.nbytes


class Fit:
    """For asv. It skips where there is no GPU."""

    params = ([128, 1024], ["device", "host"])
    param_names = ("width", "data")
    timeout = 300

    def setup(self, width, place):
        if not fastpca.backends()["cupy"]:
            raise NotImplementedError("needs a GPU")
        data = Tiled(
            _MILLION._replace(width=width), tiny=os.environ.get("FASTPCA_BENCH_SMOKE") == "1"
        )
        self.X = data.on_device() if place == "device" else data.on_host()
        self.pca = fastpca.PCA(data.k, backend="cupy").fit(self.X)

    def time_fit(self, width, place):
        self.pca.fit(self.X)  # It ends by copying the model to the host, so the GPU is done.
