"""Every automatic choice, as a pure function of the data's description and the resources."""

from typing import NamedTuple

from fastpca._planner.costs import FIRST_GUESS, KRYLOV_STEPS, Job, basis_size, block_size
from fastpca._planner.footprint import fit_bytes, projection_bytes
from fastpca._planner.placement import Resources, choose_backend, gpu_block_rows
from fastpca._values.description import Description
from fastpca._values.errors import MemoryLimitError
from fastpca._values.model import is_single
from fastpca._values.options import Options, format_bytes
from fastpca._values.plan import Plan
from fastpca._values.spectrum import check_count
from fastpca._values.types import Products

_BLOCK_BYTES = 4 << 20
_STEP_LIMIT = 300

_REASONS = {
    "covariance_eigh": "a {d} x {d} covariance matrix is exact and takes one pass",
    "gram": "the data is wide, so the {n} x {n} Gram matrix is the smaller one",
    "randomized": "few components are wanted, so iterating is quicker than forming a matrix",
    "arpack": "it needs the least memory",
    "full": "an SVD resolves the smallest variances",
}


def plan_fit(
    data: Description,
    options: Options,
    resources: Resources,
    *,
    among: tuple[str, ...] = ("covariance_eigh", "gram", "randomized"),
    products: Products | None = None,
) -> Plan:
    """Plan a fit. "auto" chooses `among` these solvers; `products` overrides the precision."""
    check_count(options, data.rows, data.width)
    if options.missing == "mean" and not data.rereadable:
        raise ValueError(
            "missing='mean' reads the data twice, and an iterator can be read only once. "
            "Pass a list of blocks or files, or use missing='drop'."
        )
    job = _job(data, options)
    automatic = options.svd_solver == "auto"
    solvers = among if automatic else (options.svd_solver,)
    obstacles = [_obstacle(solver, data, options) for solver in solvers]
    if all(obstacles):
        raise ValueError(
            f"svd_solver={solvers[0]!r} cannot be used: {obstacles[0]}. "
            "Use svd_solver='covariance_eigh', 'full' or 'auto'."
        )

    precision = {solver: products or _products(solver, job, options) for solver in solvers}
    seconds = {
        solver: job.seconds(solver, precision[solver], resources.threads)
        for solver, obstacle in zip(solvers, obstacles, strict=True)
        if not obstacle
    }
    layouts, ranked = {}, _ranked(seconds, options)
    for solver in ranked:
        layouts[solver] = _best_layout(solver, job, options, resources, seconds[solver])
        if layouts[solver].peak_bytes <= resources.budget:
            break
    else:
        raise _too_large(layouts, job, options, resources.budget)

    layout, reason = layouts[solver], "it was asked for"
    if automatic:
        reason = _REASONS[solver].format(n=job.rows, d=data.width)
        if solver != ranked[0]:
            reason = f"{ranked[0]} would need {format_bytes(layouts[ranked[0]].peak_bytes)}"
    spare = resources.budget - layout.peak_bytes
    work = job.rows * data.width * min(job.rows, data.width)
    backend, kernels, executor, why = choose_backend(
        data, options, resources, job.rows, work, spare
    )
    if kernels == "numpy" and precision[solver] == "fast":  # BLAS multiplies no integers.
        precision[solver] = "single"
    if kernels == "cupy":
        height, extra = gpu_block_rows(data, job.rows, layout.block_rows, spare)
        layout = layout._replace(block_rows=height, peak_bytes=layout.peak_bytes + extra)
        spare -= extra
    step_limit = _STEP_LIMIT
    if solver == ranked[0] == "randomized" and len(ranked) > 1:
        # On a flat spectrum, give up for a direct solver once that would have been as quick.
        step_limit = min(step_limit, int(KRYLOV_STEPS * seconds[ranked[1]] / seconds[solver]) + 4)
    return Plan(
        backend,
        solver,
        job.passes(solver) + (options.missing == "mean"),
        layout.peak_bytes,
        f"{solver}, as {reason}; {backend}, as {why}",
        kernels,
        executor,
        precision[solver],
        layout.threads,
        layout.block_rows,
        layout.panel_columns,
        layout.basis + max(0, spare) // (48 * data.width),
        step_limit,
    )


def plan_projection(data: Description, count: int, options: Options, resources: Resources) -> Plan:
    """Plan one pass that maps rows to `count` columns and hands them on a block at a time."""
    rows = _rows(data)
    threads = resources.threads if rows * data.width * (count + 32) > 2e7 else 1
    height = _in_whole_runs(max(256, _BLOCK_BYTES // max(data.row_bytes, 8 * count)))
    while True:
        peak = projection_bytes(data, count, threads, min(height, rows), options.missing == "mean")
        if peak <= resources.budget:
            break
        if threads == height == 1:
            raise MemoryLimitError(
                f"This needs {format_bytes(peak)}, and {format_bytes(resources.budget)} may be "
                "used. Raise memory_limit (--memory-limit)."
            )
        threads, height = (
            (threads - 1, height) if height <= 256 and threads > 1 else (threads, height // 2)
        )
    work, spare = 2 * rows * data.width * count, resources.budget - peak
    backend, kernels, executor, why = choose_backend(data, options, resources, rows, work, spare)
    single = is_single(data.dtype) and data.density is None and options.precision != "double"
    products: Products = "single" if single else "double"
    return Plan(backend, "projection", 1, peak, why, kernels, executor, products, threads, height)


def _in_whole_runs(rows: int) -> int:
    """Kernels take rows in runs of a power of two, and a short last run costs nearly as much."""
    return rows if rows < 256 else 1 << rows.bit_length() - 1


def _rows(data: Description) -> int:
    """Plan for tall data when there is no telling."""
    known = data.rows if data.rows is not None else data.rows_hint or max(10 * data.width, 10**5)
    return max(1, known)


def _job(data: Description, options: Options) -> Job:
    rows = _rows(data)
    guess = FIRST_GUESS if options.fraction else min(rows, data.width)
    block = min(data.width, block_size(options.count or guess, options.n_oversamples))
    return Job(data, rows, options.count, block)


def _obstacle(solver: str, data: Description, options: Options) -> str | None:
    if solver in ("covariance_eigh", "full"):
        return None
    if not data.rereadable:
        return "it reads the data more than once, and an iterator can be read only once"
    if solver == "gram":
        return None if data.has_panels else "it reads by columns, and this input is read by rows"
    return "'mle' needs every variance" if options.n_components == "mle" else None


def _products(solver: str, job: Job, options: Options) -> Products:
    data, side = job.data, min(job.rows, job.data.width)
    # Iteration is asked for five digits only, which float32 gives for short integers too.
    narrow = is_single(data.dtype) or (solver == "randomized" and data.dtype.itemsize <= 2)
    small = job.rows * data.width * side < 1e8 and job.rows * data.width < 1e6
    sparse_scatter = solver == "covariance_eigh" and data.density is not None
    if options.precision == "double" or solver in ("full", "arpack") or small or sparse_scatter:
        return "double"
    if options.missing == "mean":  # A mean rounded to float32 would be another value.
        return "double"
    # Rounding to integers pays only for wide rows, and averages out only over many of them.
    many = (data.rows or data.rows_hint) >= 16384
    rounds = solver == "covariance_eigh" and data.width >= 128 and many
    if options.precision == "fast" and data.dtype.itemsize > 1 and rounds:
        return "fast"
    return "single" if narrow else "double"


def _ranked(seconds: dict[str, float], options: Options) -> list[str]:
    """Order the solvers by time, favouring the direct ones for their accuracy."""

    def handicapped(solver: str) -> float:
        if solver != "randomized":
            return seconds[solver]
        # With a fraction, k may turn out to be anything.
        return seconds[solver] * (4 if options.fraction else 1.1) + 0.03

    return sorted(seconds, key=handicapped)


class _Layout(NamedTuple):
    threads: int
    block_rows: int
    panel_columns: int
    basis: int
    peak_bytes: int


def _best_layout(
    solver: str, job: Job, options: Options, resources: Resources, seconds: float
) -> _Layout:
    """Return the quickest way to cut up the work that fits the budget, or else the leanest."""
    data, gaps = job.data, options.missing != "error"
    threads = resources.threads if seconds > 1.5e-3 else 1
    rows = max(_BLOCK_BYTES // data.row_bytes, job.best_height(solver))
    if data.home == "memory" and not gaps and options.memory_limit is None:
        rows = max(rows, 4 * _BLOCK_BYTES // data.row_bytes)
    rows = _in_whole_runs(rows)
    columns = _in_whole_runs(max(_BLOCK_BYTES // (8 * job.rows), 1024))
    basis = basis_size(job.block, data.width) if solver == "randomized" else 2 * job.kept + 20
    while True:
        height = columns if solver == "gram" else rows
        peak = fit_bytes(job, solver, threads, height, basis, gaps)
        if solver == "gram":
            peak += threads * int(
                min(rows, job.rows) * data.width * (8 + 3 * data.block_copies * 8)
            )
        if peak <= resources.budget:
            break
        if rows * data.row_bytes > _BLOCK_BYTES // 4 and rows > 64:
            rows, columns = rows // 2, max(64, columns // 2)
        elif solver == "randomized" and basis > 3 * job.block:
            basis = max(3 * job.block, basis - job.block)
        elif threads > 1:
            threads -= 1
        elif rows > 1:
            rows, columns = rows // 2, max(1, columns // 2)
        else:
            break
    return _Layout(threads, rows, columns, basis, peak)


def _too_large(
    layouts: dict[str, _Layout], job: Job, options: Options, budget: int
) -> MemoryLimitError:
    solver = min(layouts, key=lambda name: layouts[name].peak_bytes)
    # Rounded up, so that the figure in the message is enough.
    needed = format_bytes(layouts[solver].peak_bytes * 1.01)
    fixes = [f"raise memory_limit (--memory-limit) to {needed}"]
    if job.kept > 1:
        fixes.append("ask for a smaller count of components")
    if options.svd_solver != "auto":
        fixes.append("let svd_solver='auto' choose")
    if not job.data.rereadable:
        fixes.append("pass data that can be read again, which allows the randomized solver")
    return MemoryLimitError(
        f"This fit needs {needed} of memory with the {solver} solver, and {format_bytes(budget)} "
        f"may be used. To make it fit, {', or '.join(fixes)}."
    )
