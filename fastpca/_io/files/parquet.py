"""Parquet files, with a column per feature or one list column."""

from collections import Counter
from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import accumulate, islice, pairwise
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, TYPE_CHECKING

import numpy as np

from fastpca._core.description import Description
from fastpca._io.arrow import BatchPart, Converter, arrow_bytes, fields_of, list_positions, pa
from fastpca._io.base import HELD_LABEL_BYTES, Labelled, Part, Source, even_ranges
from fastpca._io.columns import Selection, Tabular, choose
from fastpca._io.errors import InputError, blaming
from fastpca._io.labels import TEXTS, VIEWS, beside, size_of
from fastpca._io.options import ScanOptions
from fastpca._io.stamps import StampedSource
from fastpca._io.stored import MB, spans
from fastpca._system.extras import require

if TYPE_CHECKING:
    import pyarrow.parquet as pq
else:
    pq = require("pyarrow.parquet", "io")

BUFFER_BYTES = 2**16
# Arrow's fixed cost for each column of a batch fades only at about this length.
BATCH_BYTES = 2**17
# A list is decoded with two levels beside each value, in buffers that double: a few at a time.
LIST_BATCH_BYTES = 2**19
# These writers keep a page and a dictionary near 1 MB each. Others may make a column one page.
PAGED_WRITERS = ("parquet-cpp", "parquet-mr", "parquet-rs", "Polars")
PAGE_BYTES = 9 * MB // 8
LEAN_COLUMNS = 4
# Writers look at a page's size only after this many cells, however long they are.
PAGE_CELLS = 1024


def open_file(path: Path, options: ScanOptions) -> Source:
    return ParquetSource(path, options)


def _open(path: Path) -> pq.ParquetFile:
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
        self.text_bytes = sum(
            min(cells.total_uncompressed_size, PAGE_CELLS * cells.total_uncompressed_size // rows)
            for cells in map(largest.column, range(largest.num_columns))
            if cells.physical_type == "BYTE_ARRAY" and (rows := cells.num_values)
        )
        self.footer_bytes = 16 * metadata.serialized_size
        self.use(choose(fields_of(schema), options), schema)

    def use(self, columns: Selection, schema: pa.Schema | None = None) -> None:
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
            self.batch_rows = max(1, min(rows, LIST_BATCH_BYTES // row_bytes))
            decoding = 24 * self.batch_rows * row_bytes
        else:
            self.batch_rows = min(rows, BATCH_BYTES // dtype.itemsize)
            decoding = 4 * self.batch_rows * dtype.itemsize * len(held)
        self.description = Description(
            rows,
            self.convert.width,
            dtype,
            "disk",
            columns.names,
            reader_bytes=arrow_bytes(size) + self.footer_bytes + sum(held) + decoding,
            block_copies=2 + (not self.convert.uniform),
            label_bytes=self._label_bytes([schema.field(i).type for i in columns.labels]),
        )

    def _label_bytes(self, kinds: list[pa.DataType]) -> int:
        """Labels have a reader of their own, with a page and a dictionary, packed and unpacked."""
        if all(map(pa.types.is_primitive, kinds)):
            blocks = min(HELD_LABEL_BYTES, 8 * len(kinds) * self.starts[-1])
            return blocks + self.footer_bytes * bool(kinds)
        nested = 24 * LIST_BATCH_BYTES * any(map(pa.types.is_nested, kinds))
        return HELD_LABEL_BYTES + self.footer_bytes + 4 * self.text_bytes + nested

    def lean(self) -> Source:
        if len(self.columns.used) <= LEAN_COLUMNS:
            return self
        twin = copy(self)
        twin.spooled = True
        twin.use(self.columns)
        return twin

    def cut(self, count: int) -> list[Part]:
        starts, kind = self.starts, SpooledPart if self.spooled else ParquetPart
        return [
            kind(
                where=self.where,
                convert=self.convert,
                rows=starts[last] - starts[first],
                groups=range(first, last),
                first=starts[first],
                batch_rows=self.batch_rows,
            )
            for first, last in even_ranges(len(starts) - 1, count)
        ]


def _column_bytes(column: pq.ColumnChunkMetaData, paged: bool) -> int:
    """An open column holds a page and its dictionary, both packed and unpacked."""
    sizes = [column.total_compressed_size, column.total_uncompressed_size]
    sizes += sizes[1:] * column.has_dictionary_page
    pages = sum(min(size, PAGE_BYTES) if paged else size for size in sizes)
    return int(1.2 * (BUFFER_BYTES + pages))  # The allocator rounds sizes up.


@dataclass
class ParquetPart(BatchPart):
    groups: range
    first: int
    batch_rows: int
    """The number of rows that is best decoded at once."""

    def start(self) -> int:
        return self.first

    def labelled_blocks(self, height: int) -> Iterator[Labelled]:
        if not self.convert.columns.labels:
            return super().labelled_blocks(height)
        return beside(self.blocks(height), self._labels(height))

    def _labels(self, height: int) -> Iterator[pa.RecordBatch]:
        """Only decoding tells how long labels are, so each batch sets the length of the next."""
        with blaming(self.where), _open(Path(self.where)) as file:
            for batch in self._decode(file, self.groups, self.convert.columns.labels, 4):
                # Text may grow long at any row.
                most = (
                    PAGE_CELLS
                    if any(kind in TEXTS + VIEWS for kind in batch.schema.types)
                    else height
                )
                fitting = len(batch) * LIST_BATCH_BYTES // max(1, size_of(batch))
                file.reader.set_batch_size(max(1, min(most, fitting)))
                yield batch

    def batches(self, positions: list[int], height: int) -> Iterator[pa.RecordBatch]:
        with _open(Path(self.where)) as file:
            if not any(self.convert.lengths):
                yield from self._decode(
                    file, self.groups, positions, max(1, self.batch_rows // height) * height
                )
                return
            count = -(-height // self.batch_rows)
            short = self._decode(file, self.groups, positions, height // count)
            while several := list(islice(short, count)):
                yield from pa.Table.from_batches(several).combine_chunks().to_batches()

    def _decode(
        self, file: pq.ParquetFile, groups: Sequence[int], positions: list[int], height: int
    ) -> Iterator[pa.RecordBatch]:
        names = [self.convert.columns.fields[i].name for i in positions]
        for batch in file.iter_batches(height, groups, names, use_threads=False):
            yield batch.select(names)


class SpooledPart(ParquetPart):
    """Decodes a row group a few columns at a time into a scratch file, and reads that by rows."""

    def batches(self, positions: list[int], height: int) -> Iterator[pa.RecordBatch]:
        with _open(Path(self.where)) as file:
            for group in self.groups:
                with TemporaryFile() as spool:
                    panels = [
                        _spool(self._decode(file, [group], positions[a:b], height), spool)
                        for a, b in spans(0, len(positions), LEAN_COLUMNS)
                    ]
                    for row in zip(*panels, strict=True):
                        columns = [column for batch in row for column in batch.columns]
                        yield pa.record_batch(columns, [n for b in row for n in b.schema.names])


def _spool(batches: Iterator[pa.RecordBatch], spool: IO[bytes]) -> Iterator[pa.RecordBatch]:
    """Write all the batches now, and return an iterator that reads them back."""
    offsets = [spool.tell()]
    for batch in batches:
        offsets.append(offsets[-1] + spool.write(batch.serialize()))
        schema = batch.schema

    def replay() -> Iterator[pa.RecordBatch]:
        for start, stop in pairwise(offsets):
            spool.seek(start)
            yield pa.ipc.read_record_batch(pa.py_buffer(spool.read(stop - start)), schema)

    return replay()
