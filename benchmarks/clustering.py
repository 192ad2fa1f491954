"""PCA, then DBSCAN, on a million rows."""

import os

import numpy as np

import fastpca

ROWS = 5_000 if os.environ.get("FASTPCA_BENCH_SMOKE") == "1" else 1_000_000


def blobs(rows, width=2):
    """Five round clusters of deviation 1, whose centres lie 12 apart on a line."""
    generator = np.random.default_rng(0)
    points = generator.standard_normal((rows, width))
    points[:, 0] += 12 * generator.integers(5, size=rows)
    return points


class Cluster:
    # In "dense", a row has thousands of neighbours; with the suggested eps, tens.
    params = ("dense", "suggested-eps", "ten-components")
    param_names = ("case",)
    timeout = 300
    number, repeat = 1, 3

    def setup(self, case):
        self.X = blobs(ROWS // 20, 10) if case == "ten-components" else blobs(ROWS)
        self.eps = {"dense": 0.3, "suggested-eps": None, "ten-components": 3.0}[case]
        fastpca.PCA().fit_transform(self.X)  # Compiles any kernels.

    def time_cluster(self, case):
        fastpca.cluster(self.X, None, eps=self.eps)

    def peakmem_cluster(self, case):
        fastpca.cluster(self.X, None, eps=self.eps)
