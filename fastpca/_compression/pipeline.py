"""Fit, choose k, project, quantise and write. The function and the command both come here."""

import ctypes
import os
import platform
import warnings
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import replace
from math import isqrt
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from fastpca._backends.threads import prefetched
from fastpca._compression.outcome import Compression
from fastpca._compression.quantiser import DTYPES
from fastpca._compression.recall import Meter, Recall
from fastpca._compression.space import METRICS
from fastpca._compression.unit_rows import UnitRows
from fastpca._compression.writer import ArchiveWriter
from fastpca._core.errors import MemoryLimitError
from fastpca._core.model import Model
from fastpca._core.options import Options, format_bytes
from fastpca._engine import fitting, runtime
from fastpca._engine.transform import Projection, prepared
from fastpca._io import open_source
from fastpca._io.base import Source
from fastpca._io.directed import directed
from fastpca._io.sinks import WRITERS, check_output
from fastpca._io.storage.archive_footer import MOST_MODEL_BYTES
from fastpca._io.storage.model_file import Saved
from fastpca._system.atomic import check_target, replacing

_WRITER_BYTES = 96 << 20
_GROUP_BYTES = 8 << 20
_FOOTER_BYTES = 4096
"""What the writer keeps for each row group until it closes the file."""


class Coding(NamedTuple):
    """The arguments of `compress` that are not those of a fit."""

    dtype: str
    metric: str | None
    recall: float | None


def compress(
    X: object,
    path: str | os.PathLike[str],
    n_components: int | float | str | None = None,
    *,
    dtype: str = "int8",
    metric: str | None = None,
    recall: float | None = None,
    **options: Any,
) -> Compression:
    """Fit X and write its model, short codes and row IDs to one Parquet file.

    Parameters
    ----------
    X : array, table, path, folder, glob or list of those
        Anything that `PCA.fit` takes and that can be read more than once.
    path : str or path
        The archive. It appears whole or not at all.
    n_components : int, float, "mle" or None
        As in `PCA`.
    dtype : {"int8", "float16", "float32"}
        The type of the codes.
    metric : {None, "l2", "cosine", "dot"}
        Prepare for search by this metric, and measure recall@10.
    recall : float, optional
        In place of `n_components`: keep the fewest components that reach this recall@10.
    **options
        The other arguments of `PCA`, such as `scale` and `memory_limit`.

    Returns
    -------
    Compression
        With `n_components`, `input_bytes`, `output_bytes` and `reconstruction_error` and, given a
        metric, `recall`, `recall_without_pca` and `advice`.

    Examples
    --------
    >>> import tempfile, fastpca
    >>> from sklearn.datasets import load_wine
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     done = fastpca.compress(load_wine().data, f"{folder}/wine.parquet", 0.9, scale="std")
    >>> done.n_features, done.n_components, round(done.reconstruction_error, 2)
    (13, 8, 0.08)
    """
    settings, coding = Options(n_components, **options), Coding(dtype, metric, recall)
    return compress_source(open_source(X), path, settings, coding, report=_warn_of)


def compress_source(
    source: Source,
    path: str | os.PathLike[str],
    options: Options,
    coding: Coding,
    *,
    report: Callable[[fitting.Fit], None],
) -> Compression:
    """`report` gets the fit as soon as it is done."""
    _check_request(options, coding)
    dtype, metric, target = coding
    _check_files(source, path)
    budget, cosine = runtime.resources(options).budget, metric == "cosine"
    source = directed(source, options.missing) if cosine else source
    fitted = UnitRows(source, missing=options.missing) if cosine else source
    fit = fitting.fit(fitted, options)
    report(fit)
    model, plan = fit.model, fit.plan
    del fit  # It may hold a d x d matrix.
    _release_memory(options)

    recall: Recall | None = None
    if metric:
        seen, reading = prepared(model, fitted, options)
        meter = Meter(seen, model, reading, metric=metric, dtype=dtype, budget=budget)
        if target:
            count, recall = meter.least_count(target)
            model, options = model.truncate(count), replace(options, n_components=count)
        else:
            [recall] = meter.measure([model.count])
        del meter
    _release_memory(options)

    writer = ArchiveWriter(Saved(model, options, plan), dtype, metric)
    rows = UnitRows(source, keep_norms=True, missing=options.missing) if cosine else source
    output_bytes = _write(writer, rows, path, budget=budget, recall=recall)
    outcome = Compression(
        n_samples=model.rows,
        n_features=model.width,
        n_components=model.count,
        dtype=dtype,
        input_bytes=_input_bytes(source, writer.rows_read),
        output_bytes=output_bytes,
        model_bytes=writer.model_bytes,
        reconstruction_error=writer.reconstruction_error,
    )
    if recall is None:
        return outcome
    # Row IDs and labels would have to be stored either way.
    codes = model.rows * model.count * DTYPES[dtype].itemsize
    others = output_bytes - codes - writer.model_bytes
    return replace(
        outcome,
        metric=metric,
        recall=recall.with_pca,
        recall_without_pca=recall.without_pca,
        bytes_without_pca=(model.rows + 8) * model.width + others,
        n_queries=recall.queries,
    )


def _write(
    writer: ArchiveWriter,
    source: Source,
    path: str | os.PathLike[str],
    *,
    budget: int,
    recall: Recall | None,
) -> int:
    """Project and write within the budget, and return the size of the archive."""
    model, options = writer.saved.model, writer.saved.options
    if model.components.nbytes > MOST_MODEL_BYTES:
        raise ValueError(
            f"The model takes {format_bytes(model.components.nbytes)}, and an archive has room for "
            f"{format_bytes(MOST_MODEL_BYTES)}. Ask for fewer components."
        )
    # The writer holds one row group, and a footer that grows with the number of groups.
    balanced = isqrt(model.rows * model.count * writer.quantiser.dtype.itemsize * _FOOTER_BYTES)
    group_bytes = max(balanced, min(_GROUP_BYTES, budget // 64))
    projection = _projection(model, source, options, budget)
    facts = {"restored_dtype": projection.dtype.name, "recall": recall and recall.with_pca}
    blocks: Any = projection.blocks()
    # The next block is projected while this one is rounded and written.
    ahead: Any = prefetched(blocks) if projection.plan.threads > 1 else blocks
    with replacing(path) as scratch, closing(blocks), closing(ahead):
        writer.write(scratch, ahead, group_bytes, facts)
        return scratch.stat().st_size


def _projection(model: Model, source: Source, options: Options, budget: int) -> Projection:
    """Leave Arrow's writer its room or, under a small budget, as much as can be spared."""
    for limit in (max(budget - _WRITER_BYTES, budget // 3), budget // 2):
        with suppress(MemoryLimitError):
            return Projection(model, source, replace(options, memory_limit=limit))
    return Projection(model, source, replace(options, memory_limit=budget))


def _release_memory(options: Options) -> None:
    """Have malloc give back what a step has freed, which Arrow and other threads cannot reuse."""
    if options.memory_limit is not None and platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def _check_request(options: Options, coding: Coding) -> None:
    dtype, metric, target = coding
    if dtype not in DTYPES:
        raise ValueError(f"dtype must be one of {', '.join(map(repr, DTYPES))}. Got {dtype!r}.")
    if metric is not None and metric not in METRICS:
        raise ValueError(f"metric must be one of {', '.join(map(repr, METRICS))}. Got {metric!r}.")
    if metric == "cosine" and options.preprocess not in (None, "unit"):
        raise ValueError("The metric cosine scales rows itself. Leave out preprocess, or use l2.")
    if target is None:
        return
    if not (isinstance(target, Real) and 0 < float(target) <= 1):
        raise ValueError(f"The recall must be a number above 0 and at most 1. Got {target!r}.")
    if options.n_components is not None:
        raise ValueError("Give either n_components (-k) or recall (--recall), which chooses it.")
    if metric is None:
        raise ValueError(
            "A recall needs the metric (--metric) by which rows are near: l2, cosine or dot."
        )


def _check_files(source: Source, path: str | os.PathLike[str]) -> None:
    if not source.description.rereadable:
        raise ValueError(
            "compress reads the data more than once, and an iterator can be read only once. "
            "Pass a list of blocks, an array or files."
        )
    check_output(path, source.files)
    check_target(path)
    if WRITERS.get(Path(path).suffix.lower(), "parquet") != "parquet":
        raise ValueError(f"Cannot write {path}: an archive is Parquet. End its name with .parquet.")


def _input_bytes(source: Source, rows: int) -> int:
    if not source.files:
        return rows * source.description.row_bytes
    files = [file for one in source.files for file in (one.rglob("*") if one.is_dir() else [one])]
    return sum(file.stat().st_size for file in files if file.is_file())


def _warn_of(fit: fitting.Fit) -> None:
    if fit.warning:
        from sklearn.exceptions import ConvergenceWarning

        warnings.warn(fit.warning, ConvergenceWarning, stacklevel=4)
