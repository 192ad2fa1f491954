"""Reads an archive's rows a block at a time: as codes, scores, search vectors or restored rows."""

import os
from collections.abc import Iterator
from functools import cached_property
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from fastpca._compression.quantiser import DTYPES, decode
from fastpca._compression.space import SearchSpace, single
from fastpca._compression.unit_rows import UnitRows
from fastpca._core.errors import MemoryLimitError
from fastpca._core.options import Options, format_bytes
from fastpca._core.types import Array
from fastpca._engine import runtime
from fastpca._engine.preprocess import Step
from fastpca._engine.transform import matched
from fastpca._io.arrow import pa
from fastpca._io.base import Labelled, Source
from fastpca._io.sinks import write_blocks, writer_bytes
from fastpca._io.storage import archive_footer, model_file
from fastpca._system.places import place
from fastpca._system.progress import progress_bar

if TYPE_CHECKING:
    from pyarrow import RecordBatch, Table
    from pyarrow.parquet import ParquetFile

_BLOCK_BYTES = 4 << 20
_LABEL_BYTES = 2 << 20
_READER_BYTES = 8 << 20
_PROBED_ROWS = 16


class ArchiveReader:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = place(path).absolute()
        with archive_footer.reading(self.path) as (_, (header, model, checksum)):
            self.header, self._checksum = header, checksum
            self.rows: int = header["rows"]
            self.normalised: bool = header["normalised"]
            self.code_dtype = DTYPES[header["dtype"]]
            self.restored_dtype = np.dtype(header["restored_dtype"])
            self._scales = np.array(header["scales"], np.float64)
            self.label_names: list[str] = header["labels"]
        self.saved = model_file.read(model, path)

    @cached_property
    def space(self) -> SearchSpace:
        if self.header["metric"] is None:
            raise ValueError(
                f"{self.path.name} was not made for search. Compress the data with the metric "
                "(--metric) that you will search by: l2, cosine or dot."
            )
        return SearchSpace(self.saved.model, self.header["metric"])

    def prepared(self, source: Source) -> Source:
        """Return new rows in the form that the model was fitted to."""
        model, data = self.saved.model, source.description
        if data.width != model.width and not (model.names and data.names):
            raise ValueError(
                f"Each row or query has {data.width:,} features, but {self.path.name} was made "
                f"from rows of {model.width:,} features. Give them at that width."
            )
        source = matched(model.names, model.width, source)
        return UnitRows(source) if self.normalised else source

    def batches(self, names: list[str], height: int | None = None) -> Iterator["RecordBatch"]:
        height, rows = height or max(1, _BLOCK_BYTES // (8 * len(self._scales))), 0
        labels = [name for name in names if name in self.label_names]
        with archive_footer.reading(self.path) as (file, footer):
            if footer.checksum == self._checksum:
                for group in range(file.num_row_groups):
                    size = _fitting(file, group, labels, height) if labels else height
                    for batch in file.iter_batches(size, [group], names, use_threads=False):
                        rows += len(batch)
                        yield batch.select(names)
                if rows != self.rows:
                    raise ValueError(f"it has {rows:,} of its {self.rows:,} rows")
                return
        raise ValueError(f"{self.path} was replaced after it was opened. Open it again.")

    def codes(self, batch: "RecordBatch") -> Array:
        cells, count = batch["codes"], len(self._scales)
        start = cells.offset * count * self.code_dtype.itemsize
        flat = np.frombuffer(cells.buffers()[1], self.code_dtype, len(cells) * count, start)
        return flat.reshape(-1, count)

    def scores(self, batch: "RecordBatch") -> Array:
        return decode(self.codes(batch), batch["exponent"].to_numpy(), self._scales)

    def vectors(self, options: Options, held: int = 0) -> Iterator[Labelled]:
        for batch, labels in self._labelled(options, held):
            yield Labelled(single(self.space.vectors(self.scores(batch))), labels)

    def restored(self, options: Options, held: int = 0) -> Iterator[Labelled]:
        _, matrix, center = self.saved.model.reconstruction(np.float64)
        for batch, labels in self._labelled(options, held):
            rows = self.scores(batch) @ matrix
            rows += center
            if step := self.saved.model.preprocess:
                Step(step).undo(rows)
            if self.normalised:
                rows *= batch["norm"].to_numpy()[:, None]
            yield Labelled(self.in_range(rows), labels)

    def in_range(self, values: Array) -> Array:
        """Rounding to a code can carry a value just past the largest of the restored type."""
        largest = np.finfo(self.restored_dtype).max
        return np.clip(values, -largest, largest, out=values)

    def write(self, path: str | os.PathLike[str], options: Options, vectors: bool = False) -> int:
        """Stream the restored rows or the search vectors to a file. Return their width."""
        model, dtype = self.saved.model, np.float32 if vectors else self.restored_dtype
        if vectors:
            names = self.space.query_model.score_names
        else:
            names = list(model.names or (f"x{i}" for i in range(model.width)))
        held = writer_bytes(path, self.rows, len(names), dtype)
        blocks = (self.vectors if vectors else self.restored)(options, held)
        write_blocks(path, blocks, names=names, dtype=dtype, inputs=[self.path])
        return len(names)

    def _labelled(
        self, options: Options, held: int
    ) -> Iterator[tuple["RecordBatch", "Table | None"]]:
        """Yield batches, each with the labels that an output table should have."""
        # Where rows were left out, only their numbers tell which ones remain.
        labels = ["row"] * (self.rows < self.header["input_rows"]) + self.label_names
        names = ["codes", "exponent", *["norm"] * self.normalised, *labels]
        with progress_bar(options.progress, "Decoding", self.rows, " rows") as tick:
            for batch in self.batches(names, self._height(options, held)):
                yield batch, pa.table(batch.select(labels)) if labels else None
                tick(len(batch))

    def _height(self, options: Options, held: int) -> int:
        """`held` is the memory that whoever takes the blocks needs."""
        model, budget = self.saved.model, runtime.resources(options).budget
        fixed, per_row = held + _READER_BYTES + 48 * model.components.size, 8 * 8 * model.width
        if budget < fixed + per_row:
            raise MemoryLimitError(
                f"This needs {format_bytes(1.01 * (fixed + per_row))}, and {format_bytes(budget)} "
                "may be used. Raise memory_limit (--memory-limit)."
            )
        return max(1, min(_BLOCK_BYTES // (8 * model.width), (budget - fixed) // (2 * per_row)))


def _fitting(file: "ParquetFile", group: int, labels: list[str], height: int) -> int:
    """Return how many rows of a row group to read at once, if their labels may be long."""
    stored = file.metadata.row_group(group)
    # Parquet counts a repeated label once, so the first rows are weighed too.
    first = islice(file.iter_batches(_PROBED_ROWS, [group], labels, use_threads=False), 1)
    sizes = [rows.nbytes // len(rows) for rows in first]
    row_bytes = max([1, stored.total_byte_size // (stored.num_rows or 1), *sizes])
    return max(1, min(height, _LABEL_BYTES // row_bytes))
