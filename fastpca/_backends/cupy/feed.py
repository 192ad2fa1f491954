"""Turns a part, wherever it is stored, into dense blocks on the device."""

from collections.abc import Iterator
from itertools import chain

import cupy
import numpy as np

from fastpca._backends.cupy.card import free_bytes, launch
from fastpca._backends.cupy.staging import staged
from fastpca._backends.cupy.sums import Scratch
from fastpca._sources.base import Part
from fastpca._sources.device import DeviceCsr, is_on_device
from fastpca._values.description import Description
from fastpca._values.types import Values

_LEAST_BUDGET, _MOST_BUDGET = 16 << 20, 512 << 20
_SHARE_OF_DATA = 1 / 16
_KEPT_SHARE_OF_MEMORY = 0.6
_ALL_ROWS = 1 << 62


class Feed:
    def __init__(self, data: Description, threads: int, keeps: bool) -> None:
        """If it `keeps` what it uploads for later passes, every part must be the whole data."""
        self._data, self._threads, self._keeps = data, threads, keeps and not data.on_device
        self._kept: list[Values] | None = None

    def budget(self) -> int:
        """The bytes for one set of working buffers on the current device."""
        data, wanted = self._data, _MOST_BUDGET
        if data.on_device and data.rows is not None:
            wanted = min(wanted, max(_LEAST_BUDGET, int(_SHARE_OF_DATA * self._bytes)))
        return min(wanted, free_bytes() // 4)

    def rows(self, part: Part, height: int, copied: bool) -> Iterator[Values]:
        """Yield blocks that are valid until the next is asked for.

        `height` bounds what is read on the host. Blocks that will be `copied` stay small.
        """
        data = self._data
        blocks: Iterator[Values]
        if self._kept is not None:
            blocks = iter(self._kept)
        else:
            if data.on_device and not data.block_copies:
                height = _ALL_ROWS
            blocks = self._on_device(part, height)
            if self._keeps:
                blocks = self._keeping(blocks)
        return self._dense(blocks, copied)

    def columns(self, part: Part, height: int) -> Iterator[Values]:
        """The same for a part of the transposed data, whose blocks may always be copied."""
        data, kept = self._data, self._kept
        if kept is not None and data.density is None:
            height = self._copied_height(sum(map(len, kept)))
            for start in range(0, data.width, height):
                yield cupy.concatenate([block[:, start : start + height] for block in kept]).T
            return
        if data.on_device and data.rows:
            height = max(height, self._copied_height(data.rows))
        yield from self._dense(self._on_device(part, height), copied=True)

    @property
    def _bytes(self) -> int:
        return (self._data.rows or self._data.rows_hint) * self._data.row_bytes

    def _copied_height(self, width: int) -> int:
        return max(1, self.budget() // (12 * width))

    def _on_device(self, part: Part, height: int) -> Iterator[Values]:
        blocks = (block for block in part.blocks(height) if block.shape[0])
        if (first := next(blocks, None)) is None:
            return
        place, height = _place(first), min(height, part.rows or height)
        blocks = (_checked(block, place) for block in chain([first], blocks))
        del first
        yield from staged(blocks, height, self._threads) if place is None else blocks

    def _keeping(self, blocks: Iterator[Values]) -> Iterator[Values]:
        """Keep a copy of each block, for as long as it looks as if all will fit."""
        self._keeps = False
        room = _KEPT_SHARE_OF_MEMORY * free_bytes()
        copies: list[Values] | None = [] if self._bytes <= room else None
        for block in blocks:
            if copies is not None:
                room -= block.nbytes
                try:
                    copies = [*copies, block.copy(order="A")] if room >= 0 else None
                except MemoryError:
                    copies = None
            yield block
        self._kept = copies

    def _dense(self, blocks: Iterator[Values], copied: bool) -> Iterator[Values]:
        scratch = None
        for block in blocks:
            rows, width = block.shape
            if hasattr(block, "indptr"):
                with block.data.device:
                    block = block if isinstance(block, DeviceCsr) else DeviceCsr.of(block)
                    dtype = np.float32 if block.dtype == np.float32 else np.float64
                    if scratch is None or scratch.buffers[0].dtype != dtype:
                        scratch = _dense_scratch(width, dtype, self.budget() // 2)
                    pieces = list(scratch.pieces(rows))
                for piece in pieces:
                    yield _densified(block[piece], scratch)
            elif copied:
                with block.device:
                    height = self._copied_height(width)
                yield from (block[start : start + height] for start in range(0, rows, height))
            else:
                yield block


def _place(block: Values) -> int | None:
    """Return the number of the GPU that holds a block, or None for the host."""
    if not is_on_device(block):
        return None
    return int((block.data if hasattr(block, "indptr") else block).device.id)


def _checked(block: Values, place: int | None) -> Values:
    if _place(block) != place:
        first, other = ("the host" if at is None else f"GPU {at}" for at in (place, _place(block)))
        raise ValueError(
            f"One block is on {first} and another on {other}. Move them to one place, or make "
            "them the chunks of a Dask array to use several GPUs."
        )
    return block


def _dense_scratch(width: int, dtype: type, budget: int) -> Scratch:
    return Scratch(dtype, budget, lambda rows: [rows * width])


def _densified(block: DeviceCsr, scratch: Scratch) -> Values:
    rows, width = block.shape
    with block.data.device:
        out = scratch.matrix(0, rows, width)
        out.fill(0)
        starts, is_long = block.indptr.astype(np.int64), block.indices.itemsize == 8
        arguments = (block.data, block.indices, is_long, starts, rows, width, out)
        launch("densify", 32 * rows, *arguments, given=block.dtype, work=out.dtype)
    return out
