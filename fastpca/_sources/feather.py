"""Arrow's own files: Feather, also called the IPC file format, and the IPC stream format."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from fastpca._sources.arrow import BatchPart, Converter, arrow_bytes, fields_of, list_positions, pa
from fastpca._sources.base import Part, Source, even_ranges
from fastpca._sources.columns import Selection, Tabular, choose
from fastpca._sources.errors import InputError
from fastpca._sources.options import ScanOptions
from fastpca._sources.stamps import StampedSource
from fastpca._values.description import Description

MAGIC = b"ARROW1"


def open_file(path: Path, options: ScanOptions) -> Source:
    return FeatherSource(path, options)


def _batches(
    file: pa.NativeFile, start: int = 0, stop: int | None = None
) -> Iterator[pa.RecordBatch]:
    options = pa.ipc.IpcReadOptions(use_threads=False)
    indexed = file.read(len(MAGIC)) == MAGIC
    file.seek(0)
    if not indexed:
        return islice(pa.ipc.open_stream(file, options=options), start, stop)
    reader = pa.ipc.open_file(file, options=options)
    return map(reader.get_batch, range(reader.num_record_batches)[start:stop])


def _first_batch(path: Path) -> pa.RecordBatch:
    # Through a map, so that a batch that is not compressed stays on the disk.
    with pa.memory_map(str(path)) as file:
        for batch in _batches(file):
            if batch.num_rows:
                return batch
    raise InputError("it has no rows. Restore it, or leave it out.")


class FeatherSource(Tabular, StampedSource):
    """The file lists its batches but not their lengths, so only reading it counts the rows."""

    def __init__(self, path: Path, options: ScanOptions) -> None:
        self.path, self.where, self.files = path, str(path), [path]
        with pa.OSFile(str(path)) as file:
            self.indexed = file.read(len(MAGIC)) == MAGIC
            self.count = pa.ipc.open_file(file).num_record_batches if self.indexed else 1
        first = _first_batch(path)
        self.use(choose(fields_of(first.schema), options), first)

    def use(self, columns: Selection, first: pa.RecordBatch | None = None) -> None:
        first = _first_batch(self.path) if first is None else first
        lists = [first.column(i) for i in list_positions(first.schema, columns)]
        self.convert = Converter(first.schema, columns, lists)
        self.columns, self.notes = columns, columns.notes()
        size, batch = self.path.stat().st_size, max(1, first.nbytes)
        if self.indexed:
            hint, batch = first.num_rows * self.count, max(batch, size // self.count)
        else:
            hint = first.num_rows * -(-size // batch)
        self.description = Description(
            first.num_rows if self.indexed and self.count == 1 else None,
            self.convert.width,
            self.convert.dtype,
            "disk",
            columns.names,
            # A batch is read whole, packed and unpacked, while blocks of the last are in use.
            reader_bytes=arrow_bytes(max(size, batch))
            + (3 if self.indexed and self.count == 1 else 5) * batch,
            block_copies=1 if self.convert.uniform else 2,
            rows_hint=hint,
        )

    def cut(self, count: int) -> list[Part]:
        ranges = even_ranges(self.count, count) if self.indexed else [(0, None)]
        rows = self.description.rows
        return [
            FeatherPart(*span, where=self.where, convert=self.convert, rows=rows) for span in ranges
        ]


@dataclass
class FeatherPart(BatchPart):
    first: int
    last: int | None

    def batches(self, positions: list[int], height: int) -> Iterator[pa.RecordBatch]:
        with pa.OSFile(self.where) as file:
            for batch in _batches(file, self.first, self.last):
                yield batch.select(positions)

    def start(self) -> int:
        with pa.OSFile(self.where) as file:
            return sum(batch.num_rows for batch in _batches(file, 0, self.first))
