"""Streams host blocks to the device through three pinned buffers, in the blocks' own dtype.

While the device works on one block, the next crosses the bus and threads pack the one after.
Every CUDA call is made in the caller's thread.
"""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, cycle
from typing import Any

import cupy
import cupyx
import numpy as np
from scipy import sparse

from fastpca._backends.cupy.card import free_bytes, is_by_column, shrinking
from fastpca._sources.array import row_range
from fastpca._sources.base import even_ranges
from fastpca._sources.device import DeviceCsr
from fastpca._values.types import Array, Values

_SLOTS = 3
_ALIGNMENT = 256
_BYTES_PER_THREAD = 1 << 21


def staged(blocks: Iterator[Values], height: int, threads: int) -> Iterator[Values]:
    """Yield blocks of up to `height` rows on the device, each valid until the next is asked for."""
    if (first := next(blocks, None)) is None:
        return
    least = 16 * first.shape[1] + 4 * _ALIGNMENT  # Any one row fits.
    wanted = _packed_bytes(first)
    if first.shape[0] < height:
        wanted = sum(each.nbytes for each in _arrays(first)) * height // first.shape[0] + least
    # The rest of the memory is for sums, scratch and the copies that gaps call for.
    size = max(least, min(wanted, free_bytes() // 24))
    slots, size = shrinking(lambda size: [_Slot(size) for _ in range(_SLOTS)], size, least)
    pieces = (piece for block in chain([first], blocks) for piece in _cut(block, size))
    del first

    copying, computing = cupy.cuda.Stream(non_blocking=True), cupy.cuda.get_current_stream()
    underway: deque[_Slot] = deque()
    try:
        with ThreadPoolExecutor(threads) as pool:
            for piece, slot in zip(pieces, cycle(slots)):
                slot.pack(piece, pool, threads)
                if underway:
                    underway[-1].send(copying)
                underway.append(slot)
                if len(underway) == _SLOTS:
                    yield from underway.popleft().lend(computing)
            underway[-1].send(copying)
            for slot in underway:
                yield from slot.lend(computing)
    finally:
        # The buffers go back to their pools, which know nothing of copies in flight.
        copying.synchronize()


class _Slot:
    def __init__(self, size: int) -> None:
        self._device, self._pinned = cupy.empty(size, np.uint8), cupyx.empty_pinned(size, np.uint8)
        self._copied = cupy.cuda.Event(disable_timing=True)
        # Work already on the caller's stream may still be using what the pool handed out.
        self._consumed = cupy.cuda.Event(disable_timing=True)
        self._consumed.record(cupy.cuda.get_current_stream())
        self._packing: list[Future[None]] = []

    def pack(self, block: Values, pool: ThreadPoolExecutor, threads: int) -> None:
        self._copied.synchronize()
        self._used, self._packing, copies = 0, [], []
        for array in _arrays(block):
            dtype = _device_dtype(array.dtype)
            span = slice(self._used, self._used + array.size * dtype.itemsize)
            self._used = _aligned(span.stop)
            if not array.size:
                copies.append(cupy.empty(0, dtype))
                continue
            copies.append(self._device[span].view(dtype).reshape(array.shape))
            pinned = self._pinned[span].view(dtype).reshape(array.shape)
            # One thread cannot fill pinned memory as fast as the bus empties it.
            for rows in even_ranges(len(array), min(threads, array.nbytes // _BYTES_PER_THREAD)):
                self._packing.append(pool.submit(_copy, pinned[slice(*rows)], array[slice(*rows)]))
        if sparse.issparse(block):
            self._block = DeviceCsr(copies[0], copies[1], copies[2], block.shape[1])
        else:
            self._block = copies[0].T if is_by_column(block) else copies[0]

    def send(self, copying: Any) -> None:
        for job in self._packing:
            job.result()
        copying.wait_event(self._consumed)
        self._device[: self._used].set(self._pinned[: self._used], stream=copying)
        self._copied.record(copying)

    def lend(self, computing: Any) -> Iterator[Values]:
        computing.wait_event(self._copied)
        yield self._block
        self._consumed.record(computing)


def _copy(target: Array, source: Array) -> None:
    np.copyto(target, source, casting="same_kind")


def _arrays(block: Values) -> list[Array]:
    if sparse.issparse(block):
        return [block.data, block.indices, block.indptr]
    return [block.T if is_by_column(block) else block]


def _device_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """A GPU has one byte order, and nothing longer than float64."""
    return np.dtype(f"{dtype.kind}{min(dtype.itemsize, 8)}")


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _packed_bytes(block: Values) -> int:
    return sum(_aligned(each.size * min(each.itemsize, 8)) for each in _arrays(block))


def _cut(block: Values, size: int) -> Iterator[Values]:
    """Yield the block in pieces that fit a slot."""
    rows, needed = block.shape[0], _packed_bytes(block)
    if needed <= size:
        yield block
    elif rows == 1:  # Only duplicate entries can make a row so long.
        yield sparse.csr_array(block.toarray())
    else:
        for start, stop in even_ranges(rows, -(-needed // size)):
            yield from _cut(row_range(block, start, stop), size)
