"""Drawing the shapes, and making their data."""

import zlib
from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastpca._analysis.bench.race import exact_variances

from ..workloads import DATA_FOLDER, written_once

_TYPES = ("float32", "float32", "float64", "float16", "uint8")
_SPECTRA = {
    "1/i": lambda i: 1 / i,
    "1/sqrt(i)": lambda i: i**-0.5,
    "1/i^2": lambda i: i**-2.0,
    "spikes": lambda i: np.where(i <= 8, 100 / i, 1),
}
_BLOCK_ENTRIES = 1 << 22


class Shape(NamedTuple):
    rows: int
    width: int
    k: int
    dtype: str
    spectrum: str
    seed: int = 0

    def __str__(self):
        return "{:,} x {:,}, k={}, {}, {}".format(*self)

    def make(self):
        """Return Gaussian rows of full rank, with these variances along random axes.

        Floats have a deviation of 1 around 0.5, and bytes of 40 around 128.
        """
        rng, rank = np.random.default_rng(self.seed), min(self.rows, self.width)
        variances = _SPECTRA[self.spectrum](np.arange(1.0, rank + 1))
        axes = _random_axes(rng, rank, self.width)
        axes *= np.sqrt(variances / variances.max())[:, None].astype(np.float32)
        scale = float(np.sqrt(self.width * variances.max() / variances.sum()))
        X, height = np.empty(self[:2], self.dtype), max(256, _BLOCK_ENTRIES // self.width)
        for start in range(0, self.rows, height):
            out = X[start : start + height]
            block = rng.standard_normal((len(out), rank), np.float32) @ axes
            if self.dtype == "uint8":
                out[:] = np.rint(block * (40 * scale) + 128).clip(0, 255)
            else:
                # Scaling in the wider type fills all of float64's digits.
                out[:] = block.astype(np.result_type(block, out), copy=False) * scale + 0.5
        return X

    def exact(self, X):
        """Return X's variances in float64. They are kept on disk, under a checksum of X."""
        name = "{}x{}-{}-{}".format(*self) + f"-{zlib.crc32(X):08x}.npy"
        path = DATA_FOLDER / "atlas" / name
        return np.load(written_once(path, lambda new: np.save(new, exact_variances(X, self.k))))


def _random_axes(rng, rank, width):
    gaussian = rng.standard_normal((rank, width), np.float32)
    if width < 2 * rank:
        return linalg.qr(gaussian.T, mode="economic", overwrite_a=True)[0].T
    # So wide a Gaussian matrix is well conditioned, and Cholesky's QR is much the quicker.
    lower = linalg.cholesky(gaussian @ gaussian.T, lower=True)
    return linalg.blas.strsm(1, lower, gaussian.T, side=1, lower=1, trans_a=1, overwrite_b=1).T


def draw(seed, count=30):
    """Return `count` shapes. A longer draw from one seed begins with the shorter one."""
    rng, shapes = np.random.default_rng(seed), []

    def between(low, high):
        return round(np.exp(rng.uniform(np.log(low), np.log(high))))

    while len(shapes) < count:
        rows, width = between(200, 5_000_000), between(4, 50_000)
        if 1e4 <= rows * width <= 1.5e8 and min(rows, width) <= 4000:
            k = between(2, min(rows, width, 1024) // 2)
            kind = str(rng.choice(_TYPES)), str(rng.choice(list(_SPECTRA)))
            shapes.append(Shape(rows, width, k, *kind, int(rng.integers(1 << 32))))
    return shapes
