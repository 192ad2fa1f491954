"""The shapes that are timed. They need only NumPy and SciPy."""

from typing import NamedTuple

from fastpca._synthetic import cell_counts, dense_rows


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
