"""Under cosine similarity, a zero vector has no direction, so it is a row of gaps."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from scipy import sparse

from fastpca._core.description import Description
from fastpca._core.types import DType, Values
from fastpca._io.base import Labelled, Source
from fastpca._io.objects.device import to_host
from fastpca._io.wrapped import Wrap, Wrapped, WrappedPart


def directed(source: Source, missing: str) -> Source:
    """If gaps are errors, zero vectors stay, for a message that calls them what they are."""
    return source if missing == "error" else Directed(source)


class Directed(Wrapped):
    def describe(self, whole: Description) -> Description:
        return replace(
            whole,
            dtype=_float(whole.dtype),
            on_device=False,
            has_panels=False,
            block_copies=whole.block_copies + 1,
        )

    def wrapper(self, start: int, rows: int | None) -> Wrap:
        return DirectedPart


class DirectedPart(WrappedPart):
    def blocks(self, height: int) -> Iterator[Values]:
        return map(_with_gaps, self.whole.blocks(height))

    def labelled_blocks(self, height: int) -> Iterator[Labelled]:
        for block, labels in self.whole.labelled_blocks(height):
            yield Labelled(_with_gaps(block), labels)


def _float(dtype: DType) -> DType:
    return dtype if dtype.kind == "f" else np.dtype(np.float64)


def _with_gaps(block: Values) -> Values:
    block = to_host(block).astype(_float(block.dtype), copy=False)
    if not sparse.issparse(block):
        zero = ~block.any(axis=1, keepdims=True)
        return np.where(zero, np.nan, block) if zero.any() else block
    gaps = np.where(abs(block).sum(axis=1) == 0, np.nan, 0).astype(block.dtype)
    ones = np.ones((1, block.shape[1]), block.dtype)
    return block + sparse.csr_array(gaps[:, None]) @ sparse.csr_array(ones)
