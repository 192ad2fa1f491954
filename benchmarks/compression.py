"""`compress` against `fit` plus `transform`, file to file. It may take 1.5 times as long.

`python -m benchmarks.compression [FILE.npy K]` prints the ratios.
"""

import os
import sys
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter, sleep

import numpy as np

import fastpca
from fastpca._analysis.bench.synthetic import dense_blocks

SHAPES = {
    "embeddings": (200_000, 768, 64),
    "half-width": (50_000, 768, 384),
    "descriptors": (1_000_000, 128, 32),
    "narrow": (8_000_000, 16, 4),
}
if os.environ.get("FASTPCA_BENCH_SMOKE"):
    SHAPES = dict.fromkeys(SHAPES, (500, 16, 4))


def write_rows(name, folder):
    rows, width, _ = SHAPES[name]
    path, start = Path(folder, f"{name}.npy").absolute(), 0
    file = np.lib.format.open_memmap(path, "w+", np.float32, (rows, width))
    for block in dense_blocks(rows, width, np.float32):
        file[start : (start := start + len(block))] = block
    file.flush()
    return str(path)


def fit_and_transform(rows, k, folder):
    fastpca.PCA(k).fit(rows).transform_to(rows, Path(folder, "scores.npy"))


def compress(rows, k, folder):
    return fastpca.compress(rows, Path(folder, "archive.parquet"), k)


def seconds(rows, k, folder, repeats=5):
    """Return the median times of `compress` and of fit plus transform, taken in turn."""
    times = {compress: [], fit_and_transform: []}
    for _ in range(1 + repeats):
        for run, taken in times.items():
            sleep(0.15)  # BLAS's threads keep spinning after a call.
            started = perf_counter()
            run(rows, k, folder)
            taken.append(perf_counter() - started)
    return [median(taken[1:]) for taken in times.values()]


class Compression:
    params = (list(SHAPES),)
    param_names = ("shape",)
    timeout = 300

    def setup_cache(self):
        return {name: write_rows(name, ".") for name in SHAPES}

    def setup(self, files, name):
        self.folder = TemporaryDirectory()
        self.job = files[name], SHAPES[name][2], self.folder.name
        # These load the libraries, compile the kernels and leave an archive to restore.
        fit_and_transform(*self.job)
        compress(*self.job)

    def teardown(self, files, name):
        self.folder.cleanup()

    def time_compress(self, files, name):
        compress(*self.job)

    def time_fit_and_transform(self, files, name):
        fit_and_transform(*self.job)

    def time_decompress(self, files, name):
        folder = Path(self.folder.name)
        fastpca.decompress(folder / "archive.parquet", folder / "rows.npy")


def main(arguments):
    print(f"{'input':<24} {'k':>5} {'compress':>9} {'fit + transform':>16} {'ratio':>6}")
    for name in arguments[:1] or SHAPES:
        with TemporaryDirectory() as folder:
            rows = name if arguments else write_rows(name, folder)
            k = int(arguments[1]) if arguments else SHAPES[name][2]
            ours, base = seconds(rows, k, folder)
        print(f"{Path(name).name:<24} {k:>5} {ours:>7.3f} s {base:>14.3f} s {ours / base:>6.2f}")


if __name__ == "__main__":
    main(sys.argv[1:])
