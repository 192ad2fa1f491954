"""Parquet files, with a column per feature or one list column."""

from collections import Counter
from collections.abc import Iterator
from copy import copy
from dataclasses import dataclass
from itertools import accumulate, islice, pairwise
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

import numpy as np

from fastpca._sources.arrow import BatchPart, Converter, arrow_bytes, fields_of, list_positions, pa
from fastpca._sources.base import Part, Source, even_ranges
from fastpca._sources.columns import Selection, Tabular, choose
from fastpca._sources.errors import InputError
from fastpca._sources.options import ScanOptions
from fastpca._sources.stamps import StampedSource
from fastpca._sources.stored import MB, spans
from fastpca._system.extras import require
from fastpca._values.description import Description

pq = require("pyarrow.parquet", "io")

BUFFER_BYTES = 2**16
# Arrow's fixed cost for each column of a batch fades only at about this length.
RUN_BYTES = 2**17
# A list is decoded with two levels beside each value, in buffers that double, so in short runs.
LIST_RUN_BYTES = 2**19
# These writers keep a page and a dictionary near 1 MB each. Others may make a column one page.
PAGED_WRITERS = ("parquet-cpp", "parquet-mr", "parquet-rs", "Polars")
PAGE_BYTES = 9 * MB // 8
LEAN_COLUMNS = 4


def open_file(path: Path, options: ScanOptions) -> Source:
    return ParquetSource(path, options)


def _open(path: Path) -> Any:
    # With a buffer, a column is read a page at a time, however long its row group is.
    return pq.ParquetFile(
        path, buffer_size=BUFFER_BYTES, pre_buffer=False, page_checksum_verification=True
    )


class ParquetSource(Tabular, StampedSource):
    spooled = False

    def __init__(self, path: Path, options: ScanOptions) -> None:
        self.path, self.where, self.files = path, str(path), [path]
        with _open(path) as file:
            schema, metadata = file.schema_arrow, file.metadata
        groups = [metadata.row_group(i) for i in range(metadata.num_row_groups)]
        self.starts = [0, *accumulate(group.num_rows for group in groups)]
        if not self.starts[-1]:
            raise InputError("it has no rows. Restore it, or leave it out.")
        if repeated := [name for name, n in Counter(schema.names).items() if n > 1]:
            raise InputError(f"several columns are named {repeated[0]!r}. Rename all but one.")
        largest = max(groups, key=lambda group: group.total_byte_size)
        paged = (metadata.created_by or "").startswith(PAGED_WRITERS)
        self.column_bytes = np.array(
            [_column_bytes(largest.column(i), paged) for i in range(largest.num_columns)]
        )
        self.footer_bytes = 16 * metadata.serialized_size
        self.use(choose(fields_of(schema), options), schema)

    def use(self, columns: Selection, schema: Any = None) -> None:
        # Schemas are not kept: those of many wide shards would add up.
        schema = pq.read_schema(self.path) if schema is None else schema
        first_row = []
        if names := [columns.title(i) for i in list_positions(schema, columns)]:
            with _open(self.path) as file:
                first_row = next(file.iter_batches(1, columns=names)).select(names).columns
        self.convert = Converter(schema, columns, first_row)
        self.columns, self.notes = columns, columns.notes()
        rows, dtype = self.starts[-1], self.convert.dtype
        size = rows * self.convert.width * dtype.itemsize
        held = sorted(self.column_bytes.tolist(), reverse=True)
        if self.spooled:
            held = held[: LEAN_COLUMNS + len(held) - len(columns.used)]
        if first_row:
            row_bytes = self.convert.width * max(4, dtype.itemsize)
            self.run = max(1, min(rows, LIST_RUN_BYTES // row_bytes))
            runs = 24 * self.run * row_bytes
        else:
            self.run = min(rows, RUN_BYTES // dtype.itemsize)
            runs = 4 * self.run * dtype.itemsize * len(held)
        self.description = Description(
            rows,
            self.convert.width,
            dtype,
            "disk",
            columns.names,
            reader_bytes=arrow_bytes(size) + self.footer_bytes + sum(held) + runs,
            block_copies=2 + (not self.convert.uniform),
        )

    def lean(self) -> Source:
        if len(self.columns.used) <= LEAN_COLUMNS:
            return self
        twin = copy(self)
        twin.spooled = True
        twin.use(self.columns)
        return twin

    def cut(self, count: int) -> list[Part]:
        starts, kind = self.starts, SpooledPart if self.spooled else ParquetPart
        common = (self.where, self.columns, self.convert)
        return [
            kind(*common, starts[last] - starts[first], range(first, last), starts[first], self.run)
            for first, last in even_ranges(len(starts) - 1, count)
        ]


def _column_bytes(column: Any, paged: bool) -> int:
    """An open column holds a page and its dictionary, both packed and unpacked."""
    sizes = [column.total_compressed_size, column.total_uncompressed_size]
    sizes += sizes[1:] * column.has_dictionary_page
    pages = sum(min(size, PAGE_BYTES) if paged else size for size in sizes)
    return int(1.2 * (BUFFER_BYTES + pages))  # The allocator rounds sizes up.


@dataclass
class ParquetPart(BatchPart):
    groups: range
    first: int
    run: int
    """The number of rows that is best decoded at once."""

    def start(self) -> int:
        return self.first

    def batches(self, positions: list[int], height: int) -> Iterator[Any]:
        with _open(Path(self.where)) as file:
            if not any(self.convert.lengths):
                yield from self._decode(
                    file, self.groups, positions, max(1, self.run // height) * height
                )
                return
            count = -(-height // self.run)
            runs = self._decode(file, self.groups, positions, height // count)
            while several := list(islice(runs, count)):
                yield from pa.Table.from_batches(several).combine_chunks().to_batches()

    def _decode(self, file: Any, groups: Any, positions: list[int], height: int) -> Iterator[Any]:
        names = [self.columns.fields[i].name for i in positions]
        for batch in file.iter_batches(height, groups, names, use_threads=False):
            yield batch.select(names)


class SpooledPart(ParquetPart):
    """Decodes a row group a few columns at a time into a scratch file, and reads that by rows."""

    def batches(self, positions: list[int], height: int) -> Iterator[Any]:
        used = len(self.columns.used)
        with _open(Path(self.where)) as file:
            for group in self.groups:
                with TemporaryFile() as spool:
                    slabs = [
                        _spool(self._decode(file, [group], positions[a:b], height), spool)
                        for a, b in spans(0, used, LEAN_COLUMNS)
                    ]
                    if positions[used:]:
                        slabs.append(self._decode(file, [group], positions[used:], height))
                    for pieces in zip(*slabs, strict=True):
                        columns = [column for piece in pieces for column in piece.columns]
                        yield pa.record_batch(columns, [n for p in pieces for n in p.schema.names])


def _spool(batches: Iterator[Any], spool: IO[bytes]) -> Iterator[Any]:
    """Write all the batches now, and return an iterator that reads them back."""
    offsets = [spool.tell()]
    for batch in batches:
        offsets.append(offsets[-1] + spool.write(batch.serialize()))
        schema = batch.schema

    def replay() -> Iterator[Any]:
        for start, stop in pairwise(offsets):
            spool.seek(start)
            yield pa.ipc.read_record_batch(pa.py_buffer(spool.read(stop - start)), schema)

    return replay()
