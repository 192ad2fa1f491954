"""What users would run instead. Each takes data on the device, and is timed with its casts."""

from functools import partial
from importlib import import_module

import numpy as np

_DEFAULT, _TF32 = 1, 7


def _floats(X, dtype=np.float32):
    return (X.toarray() if hasattr(X, "toarray") else X).astype(dtype, copy=False)


def _square(X):
    return X.T @ X if X.shape[0] >= X.shape[1] else X @ X.T


def _cupy(X, k, dtype):
    import cupy

    X = _floats(X, dtype)
    values, _ = cupy.linalg.eigh(_square(X - X.mean(axis=0)))
    return values.get()[::-1][:k] / (len(X) - 1)


def _cupy_tf32(X, k):
    import cupy

    cupy._core.set_compute_type(np.float32, _TF32)
    try:
        return _cupy(X, k, np.float32)
    finally:
        cupy._core.set_compute_type(np.float32, _DEFAULT)


def _torch(X, k, dtype):
    import torch

    X = torch.from_dlpack(_floats(X, dtype))
    values, _ = torch.linalg.eigh(_square(X - X.mean(dim=0)))
    return values.cpu().numpy()[::-1][:k] / (len(X) - 1)


def _torch_lowrank(X, k):
    import torch

    singular = torch.pca_lowrank(torch.from_dlpack(_floats(X)), q=min(k + 10, *X.shape))[1]
    return singular[:k].cpu().numpy().astype(np.float64) ** 2 / (X.shape[0] - 1)


def _cuml(X, k):
    pca = import_module("cuml").PCA(n_components=k, output_type="numpy")
    return pca.fit(X if hasattr(X, "indptr") else _floats(X)).explained_variance_


PEERS = {
    "CuPy float64": ("cupy", partial(_cupy, dtype=np.float64)),
    "CuPy float32": ("cupy", partial(_cupy, dtype=np.float32)),
    "CuPy TF32": ("cupy", _cupy_tf32),
    "torch float64": ("torch", partial(_torch, dtype=np.float64)),
    "torch float32": ("torch", partial(_torch, dtype=np.float32)),
    "torch.pca_lowrank": ("torch", _torch_lowrank),
    "cuML": ("cuml", _cuml),
}
