"""The work of one pass on one part. Tasks are pure and they pickle, so any worker can run them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from fastpca._backends.base import Block, Kernels, Panel
from fastpca._backends.device import DeviceKernels
from fastpca._matrix import gaps
from fastpca._sources.base import Part
from fastpca._values.errors import NotFinite, Overflow
from fastpca._values.moments import Form, Moments
from fastpca._values.types import Array, Products, Values


def _gaps_for(kernels: Kernels) -> Any:
    return kernels.gaps if isinstance(kernels, DeviceKernels) else gaps


@dataclass(frozen=True, eq=False)
class Reader:
    """Turns a part into the blocks that kernels take: weighted, and with no gaps."""

    kernels: Kernels
    height: int
    width: int
    names: tuple[str, ...] | None
    missing: str
    means: Array | None = None
    """What fills the gaps."""

    @property
    def gaps(self) -> Any:
        """The functions of `_gaps` that suit the blocks of `read`."""
        return _gaps_for(self.kernels)

    def read(self, part: Part, weighted: bool = False) -> Iterator[Values]:
        """Yield the part's blocks as they are, in the memory that the kernels compute in."""
        if isinstance(self.kernels, DeviceKernels):
            return self.kernels.rows(part, self.height, weighted or self.missing != "error")
        return part.blocks(self.height)

    def usable(self, values: Values, weights: Array | None) -> Array | None:
        """Mark the rows that count, or return None if all do."""
        kept = None if weights is None else weights > 0
        if self.missing == "drop":
            complete = self.gaps.complete_rows(values)
            kept = complete if kept is None else kept & complete
        return None if kept is None or kept.all() else kept

    def refusal(self, values: Values, part: Part, start: int) -> ValueError:
        """Explain why sums over a block, which starts at the part's row `start`, are not finite."""
        if found := self.gaps.first_unusable(values, gaps_allowed=self.missing != "error"):
            row, column, value = found
            return ValueError(gaps.describe(value, part.name_row(start + row), column, self.names))
        return Overflow(
            f"The values from {part.name_row(start)} on are too large: their products overflow. "
            "Rescale the data or, if it is float32, pass precision='double'."
        )


class _Blocks:
    """A part's blocks, remembering the latest so that a bad value in it can be named."""

    def __init__(self, reader: Reader, part: Part, weights: Array | None) -> None:
        self.reader, self.part, self.weights = reader, part, weights
        self.latest: Values = None
        self.start = 0

    def as_read(self) -> Iterator[Block]:
        for values in self.reader.read(self.part, weighted=self.weights is not None):
            self.latest, stop = values, self.start + values.shape[0]
            if self.weights is not None and stop > len(self.weights):
                raise ValueError(f"sample_weight has {len(self.weights)} entries, too few for X.")
            if stop > self.start:
                yield Block(
                    values, None if self.weights is None else self.weights[self.start : stop]
                )
            self.start = stop
        if self.weights is not None and self.start != len(self.weights):
            raise ValueError(
                f"sample_weight has {len(self.weights)} entries for {self.start} rows."
            )

    def __iter__(self) -> Iterator[Block]:
        for values, weights in self.as_read():
            if (kept := self.reader.usable(values, weights)) is not None:
                values = self.reader.gaps.taken(values, kept)
                weights = None if weights is None else weights[kept]
            if self.reader.means is not None:
                values = self.reader.gaps.filled(values, self.reader.means)
            if values.shape[0]:
                yield Block(values, weights)


def moments(
    reader: Reader,
    form: Form,
    products: Products,
    extremes: bool,
    part: Part,
    weights: Array | None,
) -> tuple[Moments, int]:
    """Return the part's moments and the number of rows read, those left out included."""
    blocks = _Blocks(reader, part, weights)
    try:
        return reader.kernels.moments(blocks, reader.width, form, products, extremes), blocks.start
    except NotFinite:
        raise reader.refusal(blocks.latest, part, blocks.start) from None


def observed_sums(reader: Reader, part: Part, weights: Array | None) -> Array:
    total = np.repeat([[0], [0], [np.nan], [np.nan]], reader.width, axis=1)
    blocks = _Blocks(reader, part, weights)
    for block in blocks.as_read():
        if reader.gaps.first_unusable(block.values, gaps_allowed=True):
            raise reader.refusal(block.values, part, blocks.start)
        total = gaps.merge_observed(total, reader.gaps.observed_sums(*block))
    return total


def usable_rows(reader: Reader, part: Part, weights: Array | None) -> Array:
    marks = [np.ones(0, bool)]
    for values, block_weights in _Blocks(reader, part, weights).as_read():
        kept = reader.usable(values, block_weights)
        marks.append(np.ones(values.shape[0], bool) if kept is None else kept)
    return np.concatenate(marks)


def count_rows(reader: Reader, part: Part, _: None) -> int:
    return sum(values.shape[0] for values in part.blocks(reader.height))


def normal_product(
    reader: Reader, shift: Array, basis: Array, part: Part, weights: Array | None
) -> Array:
    return reader.kernels.normal_product(_Blocks(reader, part, weights), shift, basis)


@dataclass(frozen=True, eq=False)
class PanelReader:
    """Turns a part of the transposed data into the panels that kernels take."""

    kernels: Kernels
    height: int
    kept: Array | None
    """Marks the data's rows that count."""
    fills: bool
    weighs: bool

    def panels(self, part: Part, columns: Array) -> Iterator[Panel]:
        """`columns` holds the shift, the weight and the fill of each of the part's columns."""
        start = 0
        for values in self._read(part):
            shift, weights, means = columns[start : start + values.shape[0]].T
            start += values.shape[0]
            if self.kept is not None:
                values = _gaps_for(self.kernels).taken(values, self.kept, axis=1)
            if self.fills:
                values = _gaps_for(self.kernels).filled(values, means, axis=0)
            yield Panel(values, shift, weights if self.weighs else None)

    def _read(self, part: Part) -> Iterator[Values]:
        if isinstance(self.kernels, DeviceKernels):
            return self.kernels.columns(part, self.height)
        return part.blocks(self.height)


def gram(reader: PanelReader, rows: int, products: Products, part: Part, columns: Array) -> Array:
    return reader.kernels.gram(reader.panels(part, columns), rows, products)


def combine_rows(reader: PanelReader, mixes: Array, part: Part, columns: Array) -> Array:
    return reader.kernels.combine_rows(reader.panels(part, columns), mixes)
