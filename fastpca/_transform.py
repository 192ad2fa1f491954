"""Applying a model: rows to scores and back, into memory, into a file or lazily."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np

from fastpca import _runtime as runtime
from fastpca._backends.base import Executor, Projector, work_dtype
from fastpca._backends.device import DeviceKernels
from fastpca._backends.threads import Threads, prefetched
from fastpca._matrix import gaps
from fastpca._matrix.tasks import Reader
from fastpca._planner.choose import plan_projection
from fastpca._sinks import check_output, write_blocks, writer_bytes
from fastpca._sources import select
from fastpca._sources.array import ArrayPart, ArraySource
from fastpca._sources.base import Labelled, Part, Source
from fastpca._system.progress import progress_bar
from fastpca._values.errors import Overflow
from fastpca._values.model import Affine, Model, is_single
from fastpca._values.options import Options
from fastpca._values.plan import Plan
from fastpca._values.types import Values


@dataclass(frozen=True, eq=False)
class _Mapper:
    """Maps the rows of one part, minding their gaps. It pickles."""

    reader: Reader
    affine: Affine
    dtype: np.dtype[Any]
    on_device: bool
    """Whether the results stay on the GPU."""

    def __call__(self, part: Part, out: Values | None) -> Values:
        project = self.reader.kernels.projector(self.affine, self.dtype)
        pieces, start = [], 0
        for values in self.reader.read(part):
            stop = start + values.shape[0]
            if out is None and part.rows is not None:
                out = self.empty(part.rows, values)
            target = self.empty(stop - start, values) if out is None else out[start:stop]
            pieces.append(self._map_block(project, values, target, part, start))
            start = stop
        return _joined(pieces, self) if out is None else out

    def empty(self, rows: int, beside: Values | None) -> Values:
        kernels, width = self.reader.kernels, len(self.affine.bias)
        if self.on_device and isinstance(kernels, DeviceKernels):
            return kernels.empty(rows, width, self.dtype, beside)
        return np.empty((rows, width), self.dtype)

    def _map_block(
        self, project: Projector, values: Values, out: Values, part: Part, start: int
    ) -> Values:
        means = self.reader.means
        result = project(values if means is None else self.reader.gaps.filled(values, means), out)
        # A value that is not finite spoils its whole row, so one column tells.
        if not (self.reader.gaps if self.on_device else gaps).all_finite(result[:, 0]):
            error = self.reader.refusal(values, part, start)
            if not (isinstance(error, Overflow) and self.reader.missing == "drop"):
                raise error
        return result


def _joined(pieces: list[Values], mapper: _Mapper) -> Values:
    if len(pieces) == 1:
        return pieces[0]
    return np.concatenate(pieces) if pieces else mapper.empty(0, beside=None)


class Projection:
    """A source seen through a model: its scores or, if `inverse`, the rows that its scores mean."""

    def __init__(
        self, model: Model, source: Source, options: Options, *, inverse: bool = False
    ) -> None:
        source = _as_scores(model, source) if inverse else matched(model.names, model.width, source)
        source = source.within(runtime.resources(options).budget)
        self.source, self.options, data = source, options, source.description
        self._model, self._inverse = model, inverse
        self.width = model.width if inverse else model.count
        if inverse:
            # Rows that were dropped have NaN scores, and come back as NaN.
            options = replace(options, missing="error" if options.missing == "error" else "drop")
        self.plan: Plan = plan_projection(data, self.width, options, runtime.resources(options))
        self.dtype = np.dtype(np.float32 if is_single(data.dtype) else np.float64)
        kernels, self._executor = runtime.start(self.plan, data)
        means = model.mean if options.missing == "mean" else None
        reader = Reader(
            kernels, self.plan.block_rows, data.width, data.names, options.missing, means
        )
        affine = model.reconstruction if inverse else model.projection
        work = work_dtype(self.plan.products)
        self._mapper = _Mapper(reader, affine(work), self.dtype, data.on_device)

    @property
    def names(self) -> list[str]:
        if self._inverse:
            return list(self._model.names or (f"x{i}" for i in range(self.width)))
        return self._model.score_names

    def result(self) -> Values:
        """Return all the rows, in the kind of array that came in."""
        data = self.source.description
        if data.home == "dask":
            return self.source.map_rows(self._mapper, self.width, self.dtype)
        parts = self.source.parts(self._executor.part_count((data.rows or 0) * data.row_bytes))
        with progress_bar(self.options.progress, "Projecting", data.rows, " rows") as tick:
            return self._gather(self._executor, parts, tick)

    def blocks(self) -> Iterator[Labelled]:
        """Yield the result in order, on the host, with the input's labels, in bounded memory."""
        data = self.source.description
        threads = Threads(1 if self.plan.kernels == "cupy" else self.plan.threads)
        with progress_bar(self.options.progress, "Projecting", data.rows, " rows") as tick:
            for part in self.source.local_parts():
                blocks, start = part.labelled_blocks(self.plan.block_rows * threads.count), 0
                ahead = data.home == "disk" and threads.count > 1
                for values, labels in prefetched(blocks) if ahead else blocks:
                    pieces = [
                        _Piece(piece, part, start)
                        for piece in ArraySource(values).parts(threads.count)
                    ]
                    start += values.shape[0]
                    yield Labelled(to_host(self._gather(threads, pieces, tick)), labels)

    def write(self, path: str | os.PathLike[str]) -> int:
        """Stream the result to a file, and return its number of rows."""
        check_output(path, self.source.files)
        data, width = self.source.description, self.width
        held = writer_bytes(path, data.rows or data.rows_hint or 10**6, width, self.dtype)
        data = replace(data, reader_bytes=data.reader_bytes + held)
        self.plan = plan_projection(data, width, self.options, runtime.resources(self.options))
        return write_blocks(
            path, self.blocks(), names=self.names, dtype=self.dtype, inputs=self.source.files
        )

    def _gather(self, executor: Executor, parts: list[Any], tick: Any) -> Values:
        counts = [part.rows for part in parts]
        if None in counts or not isinstance(executor, Threads) or self.source.description.on_device:
            return _joined(
                executor.map(self._mapper, parts, [None] * len(parts), tick), self._mapper
            )
        out = np.empty((sum(counts), self.width), self.dtype)
        executor.map(self._mapper, parts, np.split(out, list(accumulate(counts))[:-1]), tick)
        return out


class _Piece(ArrayPart):
    """Some rows of a block, which messages name by their place in the part it came from."""

    def __init__(self, piece: Any, whole: Part, start: int) -> None:
        super().__init__(piece.matrix, start + piece.start)
        self.whole = whole

    def name_row(self, row: int) -> str:
        return self.whole.name_row(self.start + row)


def to_host(values: Values) -> Values:
    return values.get() if hasattr(values, "get") else values


def matched(names: tuple[str, ...] | None, width: int, source: Source) -> Source:
    """Return the source with the model's columns, picked by name from a file that has names."""
    if names and source.files and names != source.description.names:
        source = select(source, names)
    check_columns(names, width, source.description.names, source.description.width)
    return source


def check_columns(
    fitted: tuple[str, ...] | None, fitted_width: int, names: tuple[str, ...] | None, width: int
) -> None:
    """Refuse other columns than the fit's, in the words that scikit-learn's users know."""
    if fitted and names and fitted != names:
        message = "The feature names should match those that were passed during fit.\n"
        for title, odd in (
            ("unseen at fit time", set(names) - set(fitted)),
            ("seen at fit time, yet now missing", set(fitted) - set(names)),
        ):
            shown = [*sorted(odd)[:5], "..."] if len(odd) > 5 else sorted(odd)
            if odd:
                message += f"Feature names {title}:\n" + "".join(f"- {name}\n" for name in shown)
        if set(names) == set(fitted):
            message += "Feature names must be in the same order as they were in fit.\n"
        raise ValueError(message)
    if width != fitted_width:
        raise ValueError(
            f"X has {width} features, but PCA is expecting {fitted_width} features as input."
        )


def _as_scores(model: Model, source: Source) -> Source:
    # A table of scores may carry numeric IDs beside them.
    names = source.description.names or ()
    if source.files and set(model.score_names) < set(names) and f"pca{model.count}" not in names:
        source = select(source, model.score_names)
    if (width := source.description.width) != model.count:
        raise ValueError(
            f"The scores have {width} columns, but the model has {model.count} components."
        )
    return source
