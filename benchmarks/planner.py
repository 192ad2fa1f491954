"""How much longer the automatic choice of solver takes than the best explicit one.

`python -m benchmarks.planner` prints the whole grid.
"""

from functools import partial

from fastpca import PCA
from fastpca._analysis.bench.race import race

from .workloads import Workload, cases

_SHAPES = [
    *[(n, d, k, "float32") for n, d in [(100_000, 256), (50_000, 1024)] for k in (5, 50)],
    *[(10_000, d, k, "float32") for d in (1024, 2048, 4096) for k in (5, 50, 200)],
    *[(n, 20_000, k, "float32") for n in (300, 1000, 3000) for k in (5, 50)],
    *[(n, n, k, "float64") for n in (500, 2000) for k in (5, 50)],
    *[(50_000, d, k, "uint8") for d in (1024, 3072) for k in (5, 50)],
    *[(50_000, d, k, "float32", "csr") for d in (200, 1000, 3000) for k in (5, 50)],
]
GRID = {"{}x{} k={} {} {}".format(*Workload(*shape)): Workload(*shape) for shape in _SHAPES}


def _laps(workload, repeats):
    X, (rows, width) = workload.load(), workload[:2]
    # "full" and "arpack" are never the quickest, nor is a matrix on the much longer side.
    solvers = ["auto", "randomized"]
    solvers += ["covariance_eigh"] * (width <= 2 * rows) + ["gram"] * (rows <= 2 * width)
    fits = {solver: partial(PCA(workload.k, svd_solver=solver).fit, X) for solver in solvers}
    return race(fits, repeats)


def _regret(laps):
    return laps["auto"].seconds / min(lap.seconds for name, lap in laps.items() if name != "auto")


class Planner:
    param_names = ("shape",)
    params = (cases(GRID),)

    def track_regret(self, shape):
        return _regret(_laps(GRID[shape], 3))

    track_regret.unit = "times the best"


if __name__ == "__main__":
    for name, workload in GRID.items():
        laps = _laps(workload, 3)
        times = ", ".join(f"{solver} {lap.seconds:.3f}" for solver, lap in laps.items())
        print(f"{name:<34} {_regret(laps):.2f}  {laps['auto'].result.plan_.solver:<16} {times}")
