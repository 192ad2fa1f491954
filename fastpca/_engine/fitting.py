"""Open, plan, solve, finish. The estimator and the command line both come through here."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from fastpca._backends.loader import Kept
from fastpca._backends.threads import serial_blas
from fastpca._core.columns import Columns
from fastpca._core.description import Description
from fastpca._core.errors import Overflow
from fastpca._core.inputs import FilePath, Weights
from fastpca._core.model import Model
from fastpca._core.moments import Moments
from fastpca._core.options import Options
from fastpca._core.plan import Plan
from fastpca._core.spectrum import Spectrum
from fastpca._core.types import Array
from fastpca._engine import runtime
from fastpca._engine.centered import CenteredMatrix
from fastpca._engine.runner import Runner
from fastpca._io.base import Source
from fastpca._io.objects.device import to_host
from fastpca._io.sinks import check_output
from fastpca._planner.choose import ONE_PASS, plan_after, plan_fit
from fastpca._planner.precision import shortfall
from fastpca._solvers import SOLVERS
from fastpca._system.places import Place, place


class Fit(NamedTuple):
    model: Model
    plan: Plan
    moments: Moments | None
    """All that is needed to add more rows, if the solver had it."""
    rows_read: int
    warning: str | None = None
    """What fell short of the accuracy contract."""
    checkpoints: tuple[Place, ...] = ()

    def discard_checkpoints(self) -> None:
        """Call this once the result is safe."""
        for file in self.checkpoints:
            file.unlink(missing_ok=True)


def explain(source: Source, options: Options) -> Plan:
    resources = runtime.resources(options)
    return plan_fit(source.within(resources.budget).description, options, resources)


def fit(
    source: Source,
    options: Options,
    sample_weight: Weights = None,
    checkpoint: FilePath | None = None,
    kept: Kept | None = None,
) -> Fit:
    """Fit, and fit again more carefully for as long as the components are not resolved.

    If the rows will be read again, a GPU may leave them in `kept`.
    """
    resources = runtime.resources(options)
    source = source.within(resources.budget)
    data = source.description
    weights = checked_weights(sample_weight, data.rows)
    if weights is not None and len(weights) and not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    if checkpoint is None:
        plan = plan_fit(data, options, resources)
        kept = Kept() if kept is None and plan.passes > 1 else kept
    else:
        _check_resumable(source, options, weights, checkpoint)
        plan, kept = plan_fit(data, options, resources, among=ONE_PASS), None

    passes, checkpoints = 0, []
    while True:
        if checkpoint is not None:
            checkpoints.append(place(f"{checkpoint}.{passes}" if passes else checkpoint))
        runner = Runner(source, plan, options, weights=weights, kept=kept)
        matrix, spectrum = CenteredMatrix(runner, checkpoints[-1] if checkpoints else None), None
        try:
            with serial_blas(when=_blas_threads_hurt(plan, data)):
                spectrum = SOLVERS[plan.solver].solve(matrix, plan)
        except Overflow:
            if not plan_after(None, plan, data, options, resources):
                raise
        else:
            plan = replace(plan, products=matrix.products)
        passes += runner.passes
        if not (better := plan_after(spectrum, plan, data, options, resources)):
            break
        plan = better
    assert spectrum is not None
    done = _finish(spectrum, replace(plan, passes=passes), data, options, matrix.rows_read)
    return done._replace(checkpoints=tuple(checkpoints))


def batch_moments(source: Source, options: Options, sample_weight: Weights) -> tuple[Moments, Plan]:
    """Return the moments of one batch for `partial_fit`, whatever its number of rows."""
    if options.missing == "mean":
        raise ValueError(
            "missing='mean' needs the means of all the rows, which partial_fit cannot know. "
            "Use missing='drop', or call fit with a list of the batches."
        )
    source = source.within(runtime.resources(options).budget)
    data = source.description
    if options.count is not None and options.count > data.width:
        raise ValueError(f"n_components={options.count} must be at most n_features={data.width}.")
    # No batch can be read again, so the products are float64 unless speed was asked for.
    precision = "fast" if options.precision == "fast" else "double"
    options = replace(options, n_components=None, precision=precision)
    plan = plan_fit(data, options, runtime.resources(options), among=ONE_PASS)
    runner = Runner(source, plan, options, weights=checked_weights(sample_weight, data.rows))
    return CenteredMatrix(runner).moments(SOLVERS[plan.solver].form or "scatter"), plan


def fit_moments(moments: Moments, plan: Plan, data: Description, options: Options) -> Fit:
    """Finish a fit from moments. Until there are k rows, it has fewer components."""
    if options.count is not None:
        rows = max(moments.rows, int(moments.weight), 1)
        options = replace(options, n_components=min(options.count, rows))
    solver = next(solver for solver in SOLVERS.values() if solver.form == moments.form)
    spectrum = solver.from_moments(Columns.of(moments, options, data.dtype), options, plan.products)
    return _finish(spectrum, plan, data, options, moments.rows)


def takes_one_pass(svd_solver: str) -> bool:
    return all(solver.form for solver in SOLVERS.values() if solver.name == svd_solver)


def checked_weights(sample_weight: Weights, rows: int | None) -> Array | None:
    if sample_weight is None:
        return None
    weights = np.asarray(to_host(sample_weight), np.float64)
    if weights.ndim == 0 and rows is not None:
        weights = np.full(rows, weights)
    if weights.ndim != 1 or rows not in (None, len(weights)):
        raise ValueError(f"sample_weight needs one number for each row. Got shape {weights.shape}.")
    for row in np.flatnonzero(~((weights >= 0) & (weights < np.inf))):
        raise ValueError(f"Weights must be finite and not negative. Row {row} has {weights[row]}.")
    return weights


def _blas_threads_hurt(plan: Plan, data: Description) -> bool:
    """On small matrices they save nothing, and then spin on the cores that the next pass needs."""
    side = data.rows if SOLVERS[plan.solver].by_columns else data.width
    return plan.threads > 1 and data.rereadable and (side or 0) <= 1024


def _check_resumable(
    source: Source, options: Options, weights: Array | None, path: FilePath
) -> None:
    if not source.files:
        raise ValueError("A checkpoint needs input files, to tell whether they have changed.")
    if weights is not None or not takes_one_pass(options.svd_solver):
        raise ValueError("A checkpoint needs an unweighted fit by 'covariance_eigh' or 'full'.")
    check_output(path, source.files)


def _finish(
    spectrum: Spectrum, plan: Plan, data: Description, options: Options, rows_read: int
) -> Fit:
    warning = shortfall(spectrum, plan, data, options)
    model = Model.of(spectrum, data, whiten=options.whiten, double=options.precision == "double")
    moments = spectrum.columns.moments
    resumable = moments.form != "variance" and options.missing != "mean"
    return Fit(model, plan, moments if resumable else None, rows_read, warning)
