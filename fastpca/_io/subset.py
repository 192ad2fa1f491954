"""Some columns of an array."""

from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass, replace
from importlib.util import find_spec

import numpy as np
from scipy import sparse

from fastpca._core.types import Values
from fastpca._io.base import Labelled, Part, Source
from fastpca._io.columns import Field, Selection, Tabular, choose
from fastpca._io.options import ScanOptions
from fastpca._system.extras import require

# A few columns left out of an array may be IDs. Thousands are pixels or genes.
MAX_LABELS = 100


class Subset(Tabular):
    def __init__(self, whole: Source, options: ScanOptions, where: str) -> None:
        self.whole, self.where, self.files = whole, where, whole.files
        names = whole.description.names or [None] * whole.description.width
        self.use(choose([Field(name, "number") for name in names], options))

    def use(self, columns: Selection) -> None:
        self.columns = columns
        self.notes = [*self.whole.notes, *columns.notes()]
        whole, width = self.whole.description, len(columns.used)
        self.description = replace(
            whole,
            width=width,
            names=columns.names,
            image_shape=None,
            # Whole rows are read in shorter blocks, so that they take no more room.
            block_copies=whole.block_copies + 2,
            reader_bytes=whole.reader_bytes + int(whole.row_bytes * whole.block_copies),
        )

    def lean(self) -> Source:
        twin = copy(self)
        twin.whole = self.whole.lean()
        twin.use(self.columns)
        return twin

    def as_stored(self) -> Source:
        twin = copy(self)
        twin.whole = self.whole.as_stored()
        return twin

    def parts(self, count: int) -> list[Part]:
        return [SubsetPart(part, self.columns) for part in self.whole.parts(count)]

    def panel(self, start: int, stop: int) -> Values:
        wanted = np.array(self.columns.used[start:stop])
        ranges = np.split(wanted, np.flatnonzero(np.diff(wanted) != 1) + 1)
        return join([self.whole.panel(int(one[0]), int(one[-1]) + 1) for one in ranges], axis=1)


@dataclass
class SubsetPart(Part):
    whole: Part
    columns: Selection

    def __post_init__(self) -> None:
        self.rows = self.whole.rows

    def blocks(self, height: int) -> Iterator[Values]:
        used = np.array(self.columns.used)
        return (block[:, used] for block in self.whole.blocks(self._shorter(height)))

    def labelled_blocks(self, height: int) -> Iterator[Labelled]:
        used, others = np.array(self.columns.used), self.columns.labels
        carry = 0 < len(others) <= MAX_LABELS and find_spec("pyarrow") is not None
        for block, labels in self.whole.labelled_blocks(self._shorter(height)):
            if carry and isinstance(block, np.ndarray):
                columns = {} if labels is None else {n: labels[n] for n in labels.column_names}
                columns |= {self.columns.title(i): block[:, i] for i in others}
                labels = require("pyarrow", "io").table(columns)
            yield Labelled(block[:, used], labels)

    def name_row(self, row: int) -> str:
        return self.whole.name_row(row)

    def _shorter(self, height: int) -> int:
        return max(1, height * len(self.columns.used) // len(self.columns.fields))


def join(blocks: list[Values], axis: int) -> Values:
    """Concatenate dense or CSR blocks."""
    if len(blocks) == 1:
        return blocks[0]
    if sparse.issparse(blocks[0]):
        return (sparse.hstack if axis else sparse.vstack)(blocks, format="csr")
    return np.concatenate(blocks, axis)
