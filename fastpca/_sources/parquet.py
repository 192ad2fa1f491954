"""Parquet files, with a column per feature or one list column."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from pathlib import Path
from typing import Any

from fastpca._description import Description
from fastpca._extras import require
from fastpca._sources.arrow import BatchPart, Converter, fields_of, list_positions
from fastpca._sources.base import Part, Source, even_ranges
from fastpca._sources.columns import Columns, Tabular, choose
from fastpca._sources.errors import InputError
from fastpca._sources.options import Options
from fastpca._sources.stored import MB

pq = require("pyarrow.parquet", "io")

BUFFER_BYTES = 2**16
# These writers keep a page and a dictionary near 1 MB each. Others may make a column one page.
PAGED_WRITERS = ("parquet-cpp", "parquet-mr", "parquet-rs", "Polars")
PAGE_BYTES = 5 * MB


def open_file(path: Path, options: Options) -> Source:
    return ParquetSource(path, options)


def _open(path: Path) -> Any:
    # With a buffer, a column is read a page at a time, however long its row group is.
    return pq.ParquetFile(path, buffer_size=BUFFER_BYTES, pre_buffer=False)


class ParquetSource(Tabular):
    def __init__(self, path: Path, options: Options) -> None:
        self.path, self.where, self.files = path, str(path), [path]
        with _open(path) as file:
            self.schema, metadata = file.schema_arrow, file.metadata
        groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
        self.starts = [0, *accumulate(group.num_rows for group in groups)]
        if not self.starts[-1]:
            raise InputError("it has no rows. Restore it, or leave it out.")
        if repeated := [name for name, n in Counter(self.schema.names).items() if n > 1]:
            raise InputError(f"several columns are named {repeated[0]!r}. Rename all but one.")
        self.reader_bytes = _reader_bytes(metadata, max(groups, key=lambda g: g.total_byte_size))
        self.use(choose(fields_of(self.schema), options))

    def use(self, columns: Columns) -> None:
        first_row = []
        if names := [columns.title(i) for i in list_positions(self.schema, columns)]:
            with _open(self.path) as file:
                first_row = next(file.iter_batches(1, columns=names)).select(names).columns
        self.convert = Converter(self.schema, columns, first_row)
        self.columns, self.notes = columns, columns.notes()
        rows, dtype = self.starts[-1], self.convert.dtype
        # A list is decoded with two 16-bit levels beside each value, in buffers that double.
        copies = 3 * (1 + 4 / dtype.itemsize) if first_row else 3
        self.description = Description(
            rows,
            self.convert.width,
            dtype,
            "disk",
            columns.names,
            reader_bytes=self.reader_bytes,
            block_copies=copies + (not self.convert.uniform),
        )

    def parts(self, count: int) -> list[Part]:
        starts = self.starts
        return [
            ParquetPart(
                self.where,
                self.columns,
                self.convert,
                starts[last] - starts[first],
                range(first, last),
                starts[first],
            )
            for first, last in even_ranges(len(starts) - 1, count)
        ]


def _reader_bytes(metadata: Any, group: Any) -> int:
    """Each column holds a page and its dictionary, both packed and unpacked."""
    paged = (metadata.created_by or "").startswith(PAGED_WRITERS)
    total = 16 * MB + 16 * metadata.serialized_size
    for column in map(group.column, range(group.num_columns)):
        whole = column.total_compressed_size + 2 * column.total_uncompressed_size
        total += 2 * BUFFER_BYTES + (min(whole, PAGE_BYTES) if paged else whole)
    return int(total)


@dataclass
class ParquetPart(BatchPart):
    groups: range
    first: int

    def start(self) -> int:
        return self.first

    def batches(self, positions: list[int], height: int) -> Iterator[Any]:
        names = [self.columns.fields[i].name for i in positions]
        with _open(Path(self.where)) as file:
            for batch in file.iter_batches(height, self.groups, names, use_threads=False):
                yield batch.select(names)
