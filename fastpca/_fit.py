"""Open, plan, solve, finish. The estimator and the command line both come through here."""

import os
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastpca import _runtime as runtime
from fastpca._backends import load_kernels
from fastpca._backends.threads import serial_blas
from fastpca._matrix.centered import CenteredMatrix
from fastpca._planner.choose import plan_fit
from fastpca._planner.placement import Resources
from fastpca._sinks import check_output
from fastpca._solvers import SOLVERS, covariance, full
from fastpca._sources.base import Source
from fastpca._values.description import Description
from fastpca._values.errors import MemoryLimitError, Overflow
from fastpca._values.model import Model, is_single
from fastpca._values.moments import Moments
from fastpca._values.options import Options
from fastpca._values.plan import Plan
from fastpca._values.spectrum import Spectrum
from fastpca._values.types import Array

_ONE_PASS = ("covariance_eigh",)
# How far above its noise a variance must stand to count as resolved. Iteration promises more.
_MARGIN = {"fast": 1e3, "single": 1e3, "double": 1e5}
_ITERATIVE_MARGIN = 1e5
_ROUNDED_ROWS = 250_000
"""Rounding to integers averages out over the rows. With fewer than these, it leaves more noise."""


class Fit(NamedTuple):
    model: Model
    plan: Plan
    moments: Moments | None
    """All that is needed to add more rows, if the solver had it."""
    rows_read: int
    warning: str | None = None
    """What fell short of the accuracy contract."""


def explain(source: Source, options: Options) -> Plan:
    resources = runtime.resources(options)
    return plan_fit(source.within(resources.budget).description, options, resources)


def fit(
    source: Source,
    options: Options,
    sample_weight: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Fit:
    """Fit, and fit again more carefully for as long as the components are not resolved."""
    resources = runtime.resources(options)
    source = source.within(resources.budget)
    data = source.description
    weights = checked_weights(sample_weight, data.rows)
    if weights is not None and len(weights) and not weights.any():
        raise ValueError("Sample weights must contain at least one non-zero number.")
    if checkpoint is None:
        plan = plan_fit(data, options, resources)
    else:
        _check_resumable(source, options, weights, checkpoint)
        plan = plan_fit(data, options, resources, among=_ONE_PASS)

    passes, checkpoints = 0, []
    while True:
        if checkpoint is not None:
            checkpoints.append(Path(f"{checkpoint}.{passes}" if passes else checkpoint))
        matrix = _matrix(source, options, plan, weights, checkpoints[-1] if checkpoints else None)
        try:
            with serial_blas(when=_blas_threads_hurt(plan, data)):
                spectrum = SOLVERS[plan.solver](matrix, plan)
        except Overflow:
            if plan.products == "double" or not data.rereadable:
                raise
            passes, plan = passes + matrix.passes, replace(plan, products="double")
            continue
        passes, plan = passes + matrix.passes, replace(plan, products=matrix.products)
        if not (better := _better_plan(spectrum, plan, data, options, resources)):
            break
        plan = better
        del spectrum
    for file in checkpoints:
        file.unlink(missing_ok=True)
    return _finish(spectrum, replace(plan, passes=passes), data, options, matrix.rows_read)


def batch_moments(source: Source, options: Options, sample_weight: Any) -> tuple[Moments, Plan]:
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
    plan = plan_fit(data, options, runtime.resources(options), among=_ONE_PASS)
    matrix = _matrix(source, options, plan, checked_weights(sample_weight, data.rows), None)
    return matrix.moments("root" if plan.solver == "full" else "scatter"), plan


def fit_moments(moments: Moments, plan: Plan, data: Description, options: Options) -> Fit:
    """Finish a fit from moments. Until there are k rows, it has fewer components."""
    if options.count is not None:
        rows = max(moments.rows, int(moments.weight), 1)
        options = replace(options, n_components=min(options.count, rows))
    kernels = load_kernels("numpy")
    if moments.form == "root":
        spectrum = full.from_moments(moments, options, kernels)
    else:
        spectrum = covariance.from_moments(moments, options, kernels, plan.products)
    return _finish(spectrum, plan, data, options, moments.rows)


def checked_weights(sample_weight: Any, rows: int | None) -> Array | None:
    if sample_weight is None:
        return None
    on_host = (
        sample_weight.get() if type(sample_weight).__module__.startswith("cupy") else sample_weight
    )
    weights = np.asarray(on_host, np.float64)
    if weights.ndim == 0 and rows is not None:
        weights = np.full(rows, weights)
    if weights.ndim != 1 or rows not in (None, len(weights)):
        raise ValueError(f"sample_weight needs one number for each row. Got shape {weights.shape}.")
    for row in np.flatnonzero(~((weights >= 0) & (weights < np.inf))):
        raise ValueError(f"Weights must be finite and not negative. Row {row} has {weights[row]}.")
    return weights


def _matrix(
    source: Source, options: Options, plan: Plan, weights: Array | None, checkpoint: Path | None
) -> CenteredMatrix:
    return CenteredMatrix(
        source,
        options,
        *runtime.start(plan, source.description),
        products=plan.products,
        block_rows=plan.block_rows,
        panel_columns=plan.panel_columns,
        weights=weights,
        checkpoint=checkpoint,
    )


def _blas_threads_hurt(plan: Plan, data: Description) -> bool:
    """On small matrices they save nothing, and then spin on the cores that the next pass needs."""
    side = data.rows if plan.solver == "gram" else data.width
    return plan.threads > 1 and data.rereadable and (side or 0) <= 1024


def _check_resumable(
    source: Source, options: Options, weights: Array | None, path: str | os.PathLike[str]
) -> None:
    if not source.files:
        raise ValueError("A checkpoint needs input files, to tell whether they have changed.")
    if weights is not None or options.svd_solver not in ("auto", "covariance_eigh", "full"):
        raise ValueError("A checkpoint needs an unweighted fit by 'covariance_eigh' or 'full'.")
    check_output(path, source.files)


def _unresolved(spectrum: Spectrum, plan: Plan) -> Array:
    if plan.solver == "full":
        return np.zeros(len(spectrum.variances), bool)
    margin = _MARGIN[plan.products] if spectrum.residuals is None else _ITERATIVE_MARGIN
    if plan.products == "fast":
        margin *= max(1, _ROUNDED_ROWS / spectrum.columns.moments.rows)
    return spectrum.unresolved(margin)


def _better_plan(
    spectrum: Spectrum, plan: Plan, data: Description, options: Options, resources: Resources
) -> Plan | None:
    """Return the next plan to try, if this one fell short and there is another that fits."""
    automatic = options.svd_solver == "auto"
    products, cause = plan.products, "left the smallest variances unresolved"
    among: tuple[str, ...]
    if spectrum.shortfall and automatic:
        among, cause = ("covariance_eigh", "gram"), "did not converge"
    elif not (data.rereadable and _unresolved(spectrum, plan).any()):
        return None
    elif products != "double":
        among, products = (plan.solver,), "single" if products == "fast" else "double"
    elif automatic:
        among = ("full",)
    else:
        return None
    if spectrum.shortfall and not is_single(data.dtype):
        products = "double"
    try:
        better = plan_fit(data, options, resources, among=among, products=products)
    except MemoryLimitError:
        return None
    reason = f"{better.solver}, as {plan.solver} in {plan.products} precision {cause}"
    return replace(better, reason=f"{reason};{better.reason.rpartition(';')[2]}")


def _finish(
    spectrum: Spectrum, plan: Plan, data: Description, options: Options, rows_read: int
) -> Fit:
    doubtful = _unresolved(spectrum, plan)
    if plan.products == "double" and (options.svd_solver != "auto" or data.rereadable):
        # Variances that float64 cannot tell from zero are reported as zero, without a fuss.
        doubtful &= spectrum.variances > spectrum.noise
    warning = spectrum.shortfall
    if warning is None and doubtful.any():
        first = int(doubtful.argmax())
        warning = (
            f"From component {first} on, the variances are too small for {plan.solver} to resolve "
            f"in {plan.products} precision: they may be off by {spectrum.noise[first]:.1e}. "
            "Ask for fewer components, or use svd_solver='full'."
        )
    model = Model.of(spectrum, data, whiten=options.whiten, double=options.precision == "double")
    moments = spectrum.columns.moments
    resumable = moments.form != "variance" and options.missing != "mean"
    return Fit(model, plan, moments if resumable else None, rows_read, warning)
