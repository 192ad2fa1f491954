"""Kernel PCA and LDA beside scikit-learn's. `python -m benchmarks.methods` prints the targets."""

import multiprocessing
import re
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
from sklearn import datasets, decomposition, discriminant_analysis

import fastpca
from benchmarks.workloads import SMOKE, cases
from fastpca._analysis.bench.race import race, worst_error
from fastpca._analysis.bench.synthetic import dense_rows

KERNEL = {"n_components": 20, "kernel": "rbf"}
KERNEL_FITS = {
    "fastpca": fastpca.KernelPCA(**KERNEL),
    "arpack": decomposition.KernelPCA(**KERNEL, eigen_solver="arpack"),
}
LDA_FITS = {"fastpca": fastpca.LinearDiscriminantAnalysis()} | {
    solver: discriminant_analysis.LinearDiscriminantAnalysis(solver)
    for solver in ("lsqr", "eigen", "svd")
}


def images(dtype):
    return dense_rows(300 if SMOKE else 5000, 784, dtype)


def many_rows():
    return dense_rows(2000 if SMOKE else 1_000_000, 32, "float32")


def labelled():
    rng, X = np.random.default_rng(1), dense_rows(2000 if SMOKE else 500_000, 128, "float32")
    y = rng.integers(10, size=len(X))
    X += rng.standard_normal((10, 128), np.float32)[y] / 20
    return X, y


class ExactKernel:
    params = (cases(KERNEL_FITS), cases(["float64", "float32"]))
    param_names = ("library", "dtype")
    number, repeat = 1, 3

    def setup(self, library, dtype):
        self.X = images(dtype)
        KERNEL_FITS[library].fit(self.X)  # Compiles any kernels.

    def time_fit(self, library, dtype):
        KERNEL_FITS[library].fit(self.X)

    def peakmem_fit(self, library, dtype):
        KERNEL_FITS[library].fit(self.X)


class Landmarks:
    timeout = 600
    number, repeat, warmup_time = 1, 1, 0

    def setup(self):
        self.X = many_rows()
        self.model = fastpca.KernelPCA(**KERNEL, n_landmarks=100 if SMOKE else 1000)

    def time_fit(self):
        self.model.fit(self.X)

    def peakmem_fit(self):
        self.model.fit(self.X)


class Discriminant:
    params = cases(LDA_FITS)
    param_names = ("solver",)
    timeout = 300
    number, repeat = 1, 3

    def setup(self, solver):
        self.X, self.y = labelled()
        LDA_FITS[solver].fit(self.X, self.y)

    def time_fit(self, solver):
        LDA_FITS[solver].fit(self.X, self.y)

    def time_predict(self, solver):
        LDA_FITS[solver].predict(self.X)


def print_race(title, target, models, *data):
    laps = race({name: lambda m=model: m.fit(*data) for name, model in models.items()}, 3)
    ours, *others = (lap.seconds for lap in laps.values())
    times = ", ".join(f"{name} {lap.seconds:.2f} s" for name, lap in laps.items())
    print(f"{title}: {min(others) / ours:.1f}x (target {target}x); {times}", flush=True)


def fit_file(path):
    """Return the seconds, and the peak memory of the whole process, as Linux reports it."""
    started = perf_counter()
    fastpca.KernelPCA(**KERNEL, n_landmarks=1000).fit_transform(path)
    peak = re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]
    return perf_counter() - started, 1024 * int(peak)


def print_landmark_errors():
    X, settings = datasets.load_digits().data, {"n_components": 10, "kernel": "rbf", "gamma": 1e-3}
    exact = decomposition.KernelPCA(**settings, eigen_solver="dense")
    scores = exact.fit_transform(X)
    print("| Landmarks | Worst eigenvalue | Scores |\n|---|---|---|")
    for count in (50, 100, 200, 500, 1000, 1500):
        errors = []
        for seed in range(5):
            model = fastpca.KernelPCA(**settings, n_landmarks=count, random_state=seed)
            found = model.fit_transform(X)
            left, _, right = np.linalg.svd(found.T @ scores)
            distance = np.linalg.norm(found @ left @ right - scores) / np.linalg.norm(scores)
            errors.append([worst_error(model.eigenvalues_, exact.eigenvalues_), distance])
        print(f"| {count:,} | {' | '.join(f'{each:.2%}' for each in np.median(errors, axis=0))} |")


def main():
    for dtype in ("float64", "float32"):
        print_race(f"KernelPCA, 5,000 x 784 {dtype}", 2, KERNEL_FITS, images(dtype))
    quick = {name: model for name, model in LDA_FITS.items() if name != "svd"}  # By far the slowest
    print_race("LDA, 500,000 x 128 float32", 8, quick, *labelled())
    fresh = multiprocessing.get_context("spawn")
    with TemporaryDirectory() as folder, ProcessPoolExecutor(1, fresh) as process:
        np.save(path := Path(folder, "rows.npy"), many_rows())
        seconds, peak = process.submit(fit_file, path).result()
    print(f"1,000 landmarks, 1,000,000 x 32: {peak / 1e6:.0f} MB (target 1,000); {seconds:.0f} s")
    print_landmark_errors()


if __name__ == "__main__":
    main()
