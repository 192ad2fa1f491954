"""The shapes that are timed. They need only NumPy and SciPy."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import sparse

from fastpca._analysis.bench.race import exact_variances
from fastpca._analysis.bench.synthetic import cell_counts, dense_rows
from fastpca._system.atomic import replacing

SMOKE = bool(os.environ.get("FASTPCA_BENCH_SMOKE"))
"""Run a few cases on tiny data, only to show that the benchmarks work."""

DATA_FOLDER = Path(
    os.environ.get("FASTPCA_BENCH_DATA", Path(__file__).parents[1] / ".asv" / "data")
)


def cases(names):
    """Return the names as asv's parameters. Each starts a process, so a smoke run takes one."""
    return list(names)[: 1 if SMOKE else None]


def written_once(path, write):
    """Return a file that is written the first time, and then kept."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        with replacing(path) as scratch:
            write(scratch)
    return path


class Workload(NamedTuple):
    rows: int
    width: int
    k: int
    dtype: str
    layout: str = "C"
    """"C", "F" or "csr"."""
    precision: str = "auto"

    def make(self):
        if self.layout == "csr":
            return cell_counts(self.rows, self.width)
        return dense_rows(self.rows, self.width, self.dtype, self.layout)

    def load(self):
        """Return the data, which is made once and then kept on disk."""
        if SMOKE:
            return self._replace(rows=min(self.rows, 300), width=min(self.width, 100)).make()
        if self.layout == "csr":
            return sparse.load_npz(
                self._stored(".npz", lambda path: sparse.save_npz(path, self.make(), False))
            )
        return np.load(self._stored(".npy", lambda path: np.save(path, self.make())))

    def exact(self):
        """Return the float64 variances that errors are measured against."""
        if SMOKE:
            return exact_variances(self.load(), self.k)

        def write(path):
            np.save(path, exact_variances(self.load(), self.k))

        return np.load(self._stored(f"-exact{self.k}.npy", write))

    def _stored(self, suffix, write):
        name = f"{self.rows}x{self.width}-{self.dtype}-{self.layout}{suffix}"
        return written_once(DATA_FOLDER / name, write)


WORKLOADS = {
    "narrow": Workload(8_000_000, 16, 4, "float32"),
    "table": Workload(2_000_000, 64, 8, "float64"),
    "descriptors": Workload(1_000_000, 128, 32, "float32"),
    "embeddings": Workload(200_000, 768, 64, "float32"),
    "embeddings-fast": Workload(200_000, 768, 64, "float32", precision="fast"),
    "pixels": Workload(200_000, 784, 50, "uint8"),
    "large-d": Workload(20_000, 4096, 50, "float32"),
    "faces": Workload(500, 65_536, 20, "float32"),
    "cells": Workload(200_000, 2000, 50, "float32", "csr"),
}

# Shapes that no tile divides, and other layouts, so that tuning cannot fit the list above alone.
NEIGHBOURS = {
    "d3": Workload(20_000_000, 3, 2, "float32"),
    "d100": Workload(1_000_000, 100, 10, "float32"),
    "d385": Workload(300_000, 385, 30, "float32"),
    "d1000": Workload(100_000, 1000, 50, "float32"),
    "fortran": Workload(1_000_000, 128, 32, "float32", "F"),
    "float16": Workload(1_000_000, 128, 32, "float16"),
    "iris": Workload(150, 4, 2, "float64"),
}
