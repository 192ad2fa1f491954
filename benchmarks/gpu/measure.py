"""Timing work on a GPU. A case is a name, and a function that returns its figures."""

import statistics
import time

_ENOUGH_SECONDS = 0.4


def timed(work, repeats=9):
    """Return the first call's seconds, the median of the later ones, and the last result."""
    from cupy.cuda import runtime

    seconds = []
    while len(seconds) < 2 or (len(seconds) <= repeats and sum(seconds[1:]) < _ENOUGH_SECONDS):
        runtime.deviceSynchronize()
        start = time.perf_counter()
        result = work()
        runtime.deviceSynchronize()
        seconds.append(time.perf_counter() - start)
    return seconds[0], statistics.median(seconds[1:]), result


def rate(work, amount, unit):
    """`amount` is in bytes for "GB/s", and in operations for "TFLOP/s"."""
    seconds = timed(work)[1]
    return {"seconds": seconds, unit: amount / seconds / {"GB/s": 1e9, "TFLOP/s": 1e12}[unit]}


def noise(rows, width, dtype, order="C"):
    """Return a device matrix of random numbers. Cards multiply zeros faster than real data."""
    import cupy
    import numpy as np

    tile = np.random.default_rng(0).standard_normal((min(rows, max(1, 2**20 // width)), width))
    whole = cupy.concatenate([cupy.asarray(tile.astype(dtype))] * -(-rows // len(tile)))
    return whole[:rows].copy(order=order)
