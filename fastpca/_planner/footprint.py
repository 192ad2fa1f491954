"""What a job allocates on the host, as formulas in n, d and k. They keep `memory_limit`."""

from fastpca._planner.costs import Job
from fastpca._values.description import Description

_BLAS_BUFFERS = 4 << 20
_WAITING_RESULTS = 12
"""The chunks' results that wait for their neighbours in Dask's tree, at most."""


def fit_bytes(job: Job, solver: str, threads: int, height: int, basis: int, gaps: bool) -> int:
    """An upper bound on what the fit allocates, with blocks of `height` rows or columns."""
    n, d, k = job.rows, job.data.width, job.kept
    blocks = _block_bytes(job.data, min(height, n), d, gaps, solver == "covariance_eigh")
    last: float
    if solver == "covariance_eigh":
        each, last = blocks + 3 * 8 * d * d, 8 * d * d * (5 if 5 * k >= d else 4)
    elif solver == "gram":
        each = _block_bytes(job.data, min(height, d), n, gaps, True) + 3 * 8 * n * n
        last = 5 * 8 * n * n
    elif solver == "full":
        side = min(n, d)
        each = blocks + 8 * d * (4 * min(height, n) + 6 * side)
        last = 8 * side * (5 * d + 6 * side)
    else:
        block = job.block if solver == "randomized" else k
        each = blocks + 8 * block * (3 * d + 2 * min(height, n))
        last = 8 * (d * (1.5 * basis + 6 * block) + 5 * basis**2)
        each, last = each + last / threads, 0
    waiting = 0
    if job.data.home == "dask":
        result = {"covariance_eigh": d * d, "gram": n * n, "full": min(n, d) * d}
        waiting = _WAITING_RESULTS * 8 * result.get(solver, d * job.block)
    columns, model = 8 * d * 16 * threads, 8 * d * k * 5
    readers = threads * (job.data.reader_bytes + _BLAS_BUFFERS)
    return int(max(threads * each + waiting, last) + columns + model + readers)


def projection_bytes(data: Description, count: int, threads: int, height: int, fills: bool) -> int:
    """An upper bound on what mapping blocks of `height` rows to `count` columns allocates."""
    row_bytes = (3 * data.block_copies + 1) * data.row_bytes + 6 * 8 * count
    row_bytes += 16 * data.width * (data.density is None or fills)
    each = data.reader_bytes + 16 * data.width * count + (2 << 20) + height * row_bytes
    return int(threads * each + 24 * data.width * count)


def _block_bytes(data: Description, height: int, width: int, gaps: bool, densified: bool) -> float:
    entry = data.row_bytes / data.width
    # A block is still held while the next two are read; kernels widen it once.
    held = 3 * data.block_copies * entry
    widened = 8 if data.density is None or densified else 4 * entry
    return height * width * (held + widened + (2 * 8 + 2 if gaps else 0))
