"""The 4.1 GB array on Dask: its threaded scheduler, two workers of 1 GB, and a worker's death."""

import logging
import os
import signal
from contextlib import contextmanager
from functools import partial
from time import perf_counter

import click
import dask
import dask.array as da
import numpy as np
from distributed import Client, WorkerPlugin

from fastpca._analysis.bench.race import race, worst_error

from .out_of_core import (
    REPEATS,
    ROWS,
    WIDTH,
    K,
    exact,
    installed,
    npy_file,
    ours,
    peak_megabytes,
    show,
)
from .workloads import SMOKE, cases

CHUNKS = 4 if SMOKE else 64


def _read_chunk(path, block_id=None):
    size = ROWS // CHUNKS * WIDTH
    offset = path.stat().st_size - 4 * size * (CHUNKS - block_id[0])
    return np.fromfile(path, np.float32, size, offset=offset).reshape(-1, WIDTH)


def lazy_array():
    """Each chunk is read by its own task. `from_array` would copy a memory map whole."""
    chunks, meta = ((ROWS // CHUNKS,) * CHUNKS, (WIDTH,)), np.empty((0, 0), np.float32)
    return da.map_blocks(_read_chunk, npy_file(), chunks=chunks, meta=meta)


INPUTS = {"array": lazy_array, "path": npy_file}


def scheduler_figures():
    runners = {"fastpca's own threads": partial(ours, npy_file())}
    runners |= {
        f"Dask's, {name}": partial(ours, make(), backend="dask") for name, make in INPUTS.items()
    }
    with dask.config.set(scheduler="threads"):
        laps = race(runners, REPEATS)
    return {
        name: {
            "seconds": lap.seconds,
            "ratio": lap.seconds / laps["fastpca's own threads"].seconds,
            "error": worst_error(lap.result, exact()),
        }
        for name, lap in laps.items()
    }


@contextmanager
def small_cluster():
    environment = dict(os.environ)
    workers = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1GB"}
    quiet = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    with Client(**workers, **quiet) as client:
        os.environ.clear()  # Starting workers sets OMP_NUM_THREADS and the like here too.
        os.environ.update(environment)
        yield client


def _spilled_bytes(dask_worker):
    return dask_worker.data.cumulative_metrics.get(("disk-write", "bytes"), 0)


class _Mortal(WorkerPlugin):
    """Kills one process once it has finished some tasks, whose results it takes with it."""

    def __init__(self, pid, tasks):
        self.pid, self.tasks = pid, tasks

    def transition(self, key, start, finish, **_):
        self.tasks -= (start, finish) == ("executing", "memory")
        if not self.tasks and os.getpid() == self.pid:
            os.kill(self.pid, signal.SIGKILL)


def cluster_figures(name):
    fit = partial(ours, INPUTS[name](), backend="dask")
    with small_cluster() as client:

        def pids():
            client.wait_for_workers(2)
            return set(client.run(os.getpid).values())

        first = pids()
        lap = race({name: fit}, 1)[name]
        figures = {
            "seconds": lap.seconds,
            "error": worst_error(lap.result, exact()),
            "a worker's peak RSS, MB": max(client.run(peak_megabytes).values()),
            "bytes spilled": sum(client.run(_spilled_bytes).values()),
            "restarts": len(first - pids()),
        }
        client.register_plugin(_Mortal(victim := min(pids()), 1 if SMOKE else 8))
        figures["change when a worker is killed"] = worst_error(fit(), lap.result)
        assert victim not in pids()
    return figures


def dask_ml_outcome():
    from dask_ml.decomposition import PCA

    with small_cluster():
        started = perf_counter()
        try:
            pca = PCA(K, svd_solver="randomized", random_state=0).fit(lazy_array())
        except Exception as error:
            return f"dask-ml fails with {type(error).__name__}"
    error = worst_error(pca.explained_variance_, exact())
    return f"dask-ml takes {perf_counter() - started:.3g} s, with an error of {error:.2g}"


class ThreadedScheduler:
    param_names, params = ("input",), (cases(INPUTS),)

    def setup_cache(self):
        return scheduler_figures()

    def track_time_over_own_threads(self, figures, name):
        return figures[f"Dask's, {name}"]["ratio"]

    track_time_over_own_threads.unit = "ratio"


class TwoSmallWorkers:
    param_names = ("figure",)
    params = (cases(["seconds", "bytes spilled", "restarts", "change when a worker is killed"]),)

    def setup_cache(self):
        return cluster_figures("array")

    def track_fit(self, figures, figure):
        return figures[figure]


@click.command(help=__doc__)
@click.option("--peers", is_flag=True, help="Try dask-ml on the same cluster.")
def main(peers):
    show("Threads", scheduler_figures())
    show("Two workers of 1 GB", {name: cluster_figures(name) for name in INPUTS})
    if peers and installed("dask-ml"):
        click.echo(dask_ml_outcome())


if __name__ == "__main__":
    main()
