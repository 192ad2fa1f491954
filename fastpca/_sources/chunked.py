"""Dense arrays in HDF5 and Zarr, which are sliced alike and decoded a chunk at a time."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from copy import copy
from dataclasses import dataclass, replace
from math import prod
from pathlib import Path
from typing import Any

import numpy as np

from fastpca._sources.base import Source
from fastpca._sources.errors import blaming
from fastpca._sources.stored import MB, Stored, block_dtype, matrix_shape, spans
from fastpca._values.description import Description
from fastpca._values.types import Array

# Past this, a band of chunks is read in several slabs, though each decodes the chunks again.
MAX_SLAB_BYTES = 64 * MB
LEAN_SLAB_BYTES = 32 * MB
# Zarr decodes this many chunks at once.
CHUNKS_AT_ONCE = 10


@dataclass
class Node:
    """An array or a group that can be opened again, in any process."""

    open_root: Callable[[], AbstractContextManager[Any]]
    where: str
    files: list[Path]
    key: str = ""

    @contextmanager
    def __call__(self) -> Iterator[Any]:
        with self.open_root() as root:
            yield root[self.key] if self.key else root


def chunk_bytes(array: Any) -> int:
    return prod(array.chunks or [0]) * int(array.dtype.itemsize)


class ChunkedSource(Stored):
    strip = 0
    """The columns to decode at a time, unless all are."""

    def __init__(self, node: Node) -> None:
        self.node, self.where, self.files = node, node.where, node.files
        with node() as array:
            dtype = block_dtype(array.dtype)
            self.rows, width, image_shape = matrix_shape(array.shape)
            chunks, chunk, cast = array.chunks, chunk_bytes(array), dtype != array.dtype
        row_bytes = width * dtype.itemsize
        self.step = max(1, min(chunks[0], self.rows)) if chunks else 1
        self.slab = min(self.step, max(1, max(MAX_SLAB_BYTES, chunk) // row_bytes))
        at_once = min(CHUNKS_AT_ONCE, -(-max(self.slab * row_bytes, 4 * MB) // max(1, chunk)))
        self.description = Description(
            self.rows,
            width,
            dtype,
            "disk",
            # A panel decodes every chunk that it touches, whole.
            has_panels=image_shape is None,
            reader_bytes=8 * MB + (2 + cast) * self.slab * row_bytes + 3 * at_once * chunk,
            block_copies=2 + cast,
            image_shape=image_shape,
        )

    def lean(self) -> Source:
        """Decode one chunk at a time, if several lie side by side."""
        with self.node() as array:
            chunks, chunk, data = array.chunks, chunk_bytes(array), self.description
        if not chunks or data.image_shape or chunks[1] >= data.width:
            return self
        twin = copy(self)
        twin.strip, twin.slab = chunks[1], min(self.slab, max(1, LEAN_SLAB_BYTES // data.row_bytes))
        held = 16 * MB + twin.slab * data.row_bytes + 6 * chunk
        twin.description = replace(data, reader_bytes=held)
        return twin if held < data.reader_bytes else self

    def _slab(self, array: Any, first: int, last: int) -> Array:
        dtype, width = self.description.dtype, self.description.width
        if not self.strip:
            return array[first:last].reshape(last - first, -1).astype(dtype, copy=False)
        slab = np.empty((last - first, width), dtype)
        for start, stop in spans(0, width, self.strip):
            slab[:, start:stop] = array[first:last, start:stop]
        return slab

    def read(self, start: int, stop: int, height: int) -> Iterator[Array]:
        with self.node() as array:
            for first, last in spans(start, stop, max(1, height // self.slab) * self.slab):
                slab = self._slab(array, first, last)
                if len(slab) <= height:
                    yield slab
                else:  # Copies, or a block that the caller keeps would keep its whole slab.
                    yield from (slab[a:b].copy() for a, b in spans(0, len(slab), height))
                del slab

    def read_panel(self, start: int, stop: int) -> Array:
        with blaming(self.where), self.node() as array:
            return array[:, start:stop].astype(self.description.dtype, copy=False)
