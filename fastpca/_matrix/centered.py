"""The standardised data as solvers see it, wherever it is stored and whatever computes on it."""

import operator
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from fastpca._backends.base import Executor, Kernels, T, Task, work_dtype
from fastpca._matrix import gaps, tasks
from fastpca._matrix.checkpoint import Checkpoint
from fastpca._sources.base import Part, Source
from fastpca._system.progress import Tick, progress_bar
from fastpca._values.columns import Columns
from fastpca._values.moments import Form, Moments, add_outer, merge
from fastpca._values.options import Options
from fastpca._values.types import Array, Products


class CenteredMatrix:
    """Joins a source, kernels and an executor. Each public method is one pass over the data."""

    def __init__(
        self,
        source: Source,
        options: Options,
        kernels: Kernels,
        executor: Executor,
        *,
        products: Products,
        block_rows: int,
        panel_columns: int,
        weights: Array | None = None,
        checkpoint: Path | None = None,
    ) -> None:
        self.source, self.options, self.kernels, self.executor = source, options, kernels, executor
        self.products, self.panel_columns = products, panel_columns
        self.weights, self.checkpoint = weights, checkpoint
        self.passes = self.rows_read = 0
        data = source.description
        self.width = data.width
        self._reader = tasks.Reader(kernels, block_rows, data.width, data.names, options.missing)
        self._part_count = executor.part_count((data.rows or data.rows_hint) * data.row_bytes)

    def moments(self, form: Form) -> Moments:
        if self.options.missing == "mean" and self._reader.means is None:
            self._reader = replace(self._reader, means=self._observed_means())
        products: Products = self.products if form == "scatter" else "double"
        task = partial(tasks.moments, self._reader, form, products, self.options.scale == "range")
        if self.checkpoint is None:
            moments, self.rows_read = self._reduce(task, _merge_counted)
        else:
            checkpoint = Checkpoint(self.checkpoint, self.source, self.options, form, products)
            with self._pass() as tick:
                moments, self.rows_read = checkpoint.run(self.executor, task, tick)
        return moments

    @cached_property
    def columns(self) -> Columns:
        """Means and scales, from a pass of their own. The methods below standardise by them."""
        columns = Columns.of(self.moments("variance"), self.options)
        if not self._suits_single(columns):
            self.products = "double"
        return columns

    def covariance_times(self, vectors: Array) -> Array:
        """Return the covariance matrix's product with each row of `vectors`."""
        columns, (shift, remainder) = self.columns, self._shift()
        basis = (vectors / columns.scale).T.astype(shift.dtype, order="C")
        task = partial(tasks.normal_product, self._reader, shift, basis)
        product = self._reduce(task, operator.add).T
        product -= np.outer(remainder @ basis * columns.moments.weight, remainder)
        return product / (columns.scale * columns.divisor)

    def gram(self) -> Array:
        """Return the matrix of the rows' inner products, whose eigenvalues are the variances."""
        columns, weights = self.columns, self._kept_weights
        task = partial(tasks.gram, self._panel_reader, len(weights), self.products)
        with self._pass(transposed=True) as tick:
            gram = self.executor.reduce(task, operator.add, *self._panel_parts(), tick)
        if columns.centered:
            # Centring the rows once more removes what rounding the shift left in them.
            shares, ones = weights / weights.sum(), np.ones(len(weights))
            middle = gram @ shares
            middle -= shares @ middle / 2
            add_outer(gram, -middle, ones)
            add_outer(gram, ones, -middle)
        roots = np.sqrt(weights / columns.divisor)
        gram *= roots
        gram *= roots[:, None]
        return gram

    def combine_rows(self, mixes: Array) -> Array:
        """Return `mixes` @ A, for the A whose AAᵀ is `gram()`."""
        columns, (shift, remainder) = self.columns, self._shift()
        mixes = mixes * np.sqrt(self._kept_weights / columns.divisor)
        task = partial(
            tasks.combine_rows, self._panel_reader, mixes.T.astype(shift.dtype, order="C")
        )
        with self._pass(transposed=True) as tick:
            combined = np.concatenate(self.executor.map(task, *self._panel_parts(), tick))
        add_outer(combined, -remainder, mixes.sum(axis=1))
        if self.options.scale is not None:
            combined /= columns.scale[:, None]
        return combined.T

    def _shift(self) -> tuple[Array, Array]:
        """Split the centre into what kernels can subtract exactly, and the remainder."""
        columns = self.columns
        shift = columns.center.astype(work_dtype(self.products))
        if not columns.centered:
            return shift, np.zeros(self.width)
        return shift, (columns.moments.origin - shift) + columns.moments.offset

    def _suits_single(self, columns: Columns) -> bool:
        squares = columns.variance * columns.scale**2
        if ((squares * columns.moments.weight > 1e30) | ((squares > 0) & (squares < 1e-20))).any():
            return False
        # Sparse rows are centred after their products, which cancels if the means are large.
        return self.source.description.density is None or (columns.center**2 <= 64 * squares).all()

    def _observed_means(self) -> Array:
        task = partial(tasks.observed_sums, self._reader)
        means = gaps.observed_means(self._reduce(task, gaps.merge_observed))
        for column in np.flatnonzero(np.isnan(means)):
            name = self._reader.names[column] if self._reader.names else int(column)
            raise ValueError(
                f"Column {name!r} has no values, so no mean can fill it. Leave it out."
            )
        return means

    @cached_property
    def _parts(self) -> tuple[list[Part], list[Any]]:
        """The parts, and the weights of each."""
        parts = self.source.parts(self._part_count)
        nothing = [None] * len(parts)
        if self.weights is None:
            return parts, nothing
        if len(parts) == 1:
            return parts, [self.weights]
        counts: list[Any] = [part.rows for part in parts]
        if None in counts:
            with self._pass() as tick:
                task = partial(tasks.count_rows, self._reader)
                counts = self.executor.map(task, parts, nothing, tick)
        if sum(counts) != len(self.weights):
            raise ValueError(
                f"sample_weight has {len(self.weights)} entries for {sum(counts)} rows."
            )
        return parts, np.split(self.weights, np.cumsum(counts[:-1]))

    @cached_property
    def _kept(self) -> Array | None:
        """Marks the rows that count, unless all do."""
        if self.columns.moments.rows == self.rows_read:
            return None
        parts = self._parts
        with self._pass() as tick:
            task = partial(tasks.usable_rows, self._reader)
            return np.concatenate(self.executor.map(task, *parts, tick))

    @property
    def _kept_weights(self) -> Array:
        if self.weights is None:
            return np.ones(self.columns.moments.rows)
        return self.weights if self._kept is None else self.weights[self._kept]

    @property
    def _panel_reader(self) -> tasks.PanelReader:
        fills, weighs = self._reader.means is not None, self.options.scale is not None
        return tasks.PanelReader(self.kernels, self.panel_columns, self._kept, fills, weighs)

    def _panel_parts(self) -> tuple[list[Part], list[Array]]:
        parts, columns = self.source.transposed_parts(self._part_count), self.columns
        table = np.array([self._shift()[0], columns.scale**-2, columns.moments.mean]).T
        return parts, np.split(table, np.cumsum([part.rows or 0 for part in parts])[:-1])

    def _reduce(self, task: Task[T], combine: Callable[[T, T], T]) -> T:
        parts = self._parts
        with self._pass() as tick:
            return self.executor.reduce(task, combine, *parts, tick)

    def _pass(self, transposed: bool = False) -> AbstractContextManager[Tick]:
        self.passes += 1
        rows = self.source.description.rows or self.rows_read or None
        total, unit = (self.width, " columns") if transposed else (rows, " rows")
        return progress_bar(self.options.progress, f"Pass {self.passes}", total, unit)


def _merge_counted(a: tuple[Moments, int], b: tuple[Moments, int]) -> tuple[Moments, int]:
    return merge(a[0], b[0]), a[1] + b[1]
