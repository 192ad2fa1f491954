"""Dask arrays and frames: one part for each row chunk, computed wherever its task runs."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import accumulate
from typing import Any

import dask
import numpy as np

from fastpca._description import Description
from fastpca._sources.array import ArrayPart, as_matrix, check_dtype, check_shape
from fastpca._sources.base import Part, Source
from fastpca._types import Values

_CHUNK_BYTES = 1 << 27
_ASSUMED_DENSITY = 0.05
"""Only computing the chunks would tell how full they are."""


@dataclass
class DaskPart(Part):
    chunk: Any
    """A `Delayed` block."""
    open: Callable[[Values], Part]
    """Makes a part of the computed chunk."""
    rows: int | None

    def blocks(self, height: int) -> Iterator[Values]:
        return self.open(self.chunk.compute()).blocks(height)

    def name_row(self, row: int) -> str:
        return self.open(np.empty((0, 1))).name_row(row)


def _open(start: float, index: int, chunk: Values) -> Part:
    if hasattr(chunk, "to_scipy_sparse"):
        chunk = chunk.to_scipy_sparse()
    if not _is_device(chunk):
        chunk = as_matrix(chunk)
    elif hasattr(chunk, "tocsr"):
        chunk = chunk.tocsr()
    if np.isnan(start):
        return ArrayPart(chunk, place=f" of chunk {index}")
    return ArrayPart(chunk, int(start))


def _is_device(chunk: Values) -> bool:
    return type(chunk).__module__.startswith("cupy")


def _whole_rows(array: Any) -> Any:
    """Merge the column chunks, without which a task would miss the cross terms."""
    if array.numblocks[1] == 1:
        return array
    height = max(1, _CHUNK_BYTES // (array.shape[1] * array.dtype.itemsize))
    if np.isnan(array.shape[0]) or max(array.chunks[0]) <= height:
        return array.rechunk({1: -1})
    return array.rechunk({0: height, 1: -1})


def _parts(array: Any) -> list[Part]:
    heights = array.chunks[0]
    starts = accumulate(heights, initial=0)
    return [
        DaskPart(chunk, partial(_open, start, index), None if np.isnan(rows) else rows)
        for index, (chunk, start, rows) in enumerate(
            zip(array.to_delayed().ravel(), starts, heights, strict=False)
        )
    ]


class DaskSource(Source):
    def __init__(self, data: Any) -> None:
        self._frame, names = None, None
        if hasattr(data, "columns"):
            self._frame, (data, names) = data, self._numbers(data)
        check_shape(data.shape if hasattr(data, "chunks") else (0,))
        check_dtype(data.dtype)
        if np.isnan(data.shape[1]):
            raise ValueError("The array's width is unknown. Call compute_chunk_sizes() on it.")
        self._original, self._array = data, _whole_rows(data)
        rows = None if np.isnan(data.shape[0]) else int(data.shape[0])
        sample = data._meta
        self.description = Description(
            rows,
            int(data.shape[1]),
            data.dtype,
            "dask",
            names,
            density=_ASSUMED_DENSITY if hasattr(sample, "nnz") else None,
            on_device=_is_device(sample),
            has_panels=rows is not None,
        )

    def _numbers(self, frame: Any) -> tuple[Any, tuple[str, ...] | None]:
        numbers = frame.select_dtypes(["number", "bool"], exclude="timedelta")
        if labels := [name for name in frame.columns if name not in numbers.columns]:
            self.notes = [f"Set aside as labels: {', '.join(map(str, labels))}."]
        single = all(dtype == np.float32 for dtype in numbers.dtypes)
        array = numbers.astype(np.float32 if single else np.float64).to_dask_array()
        named = all(isinstance(name, str) for name in numbers.columns)
        return array, tuple(numbers.columns) if named else None

    def parts(self, count: int) -> list[Part]:
        """Return a part for each chunk, whatever the count: the chunks are the caller's choice."""
        return _parts(self._array)

    def transposed_parts(self, count: int) -> list[Part]:
        return _parts(_whole_rows(self._original.T))

    def local_parts(self) -> Iterator[Part]:
        if self._frame is None:
            yield from _parts(self._array)
            return
        from fastpca._sources import open_source

        for partition in self._frame.to_delayed():
            if len(rows := partition.compute()):
                yield from open_source(rows).parts(1)

    def map_rows(self, task: Callable[[Part, None], Values], width: int, dtype: Any) -> Any:
        array = self._array
        empty = array._meta.toarray() if hasattr(array._meta, "toarray") else array._meta
        like = empty if self.description.on_device else np.empty(0)
        return array.map_blocks(
            _map_chunk,
            # One copy of the model in the graph, not one for each task.
            dask.delayed(partial(_run_on_chunk, task, array.chunks[0]), traverse=False),
            chunks=(array.chunks[0], (width,)),
            meta=np.empty_like(like, dtype, shape=(0, 0)),
            token="pca",
        )


def _map_chunk(chunk: Values, run: Callable[[Values, int], Values], block_id: Any = None) -> Values:
    return run(chunk, block_id[0])


def _run_on_chunk(
    task: Callable[[Part, None], Values], heights: tuple[float, ...], chunk: Values, index: int
) -> Values:
    return task(_open(sum(heights[:index]), index, chunk), None)
