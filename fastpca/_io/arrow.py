"""From Arrow's record batches to blocks: what Parquet, Feather and tables in memory share."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from fastpca._core.types import Array
from fastpca._io.base import Labelled, Part
from fastpca._io.columns import Field, Kind, Selection
from fastpca._io.errors import InputError, blaming
from fastpca._io.labels import bounded
from fastpca._io.stored import MB, matrix_shape, spans
from fastpca._system.extras import require

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.compute as pc
else:
    pa, pc = require("pyarrow", "io"), require("pyarrow.compute", "io")

LABELS_KEY = b"fastpca:labels"
"""In the metadata of our own outputs: how many of the first columns are labels."""


def arrow_bytes(size: int) -> int:
    """Arrow's code as it is paged in, and what its allocator keeps, for `size` bytes of data."""
    return min(32 * MB, 12 * MB + 8 * size)


def fields_of(schema: pa.Schema) -> list[Field]:
    own_labels = int((schema.metadata or {}).get(LABELS_KEY, 0))
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    return [
        Field(field.name, "index" if i < own_labels or field.name in index else _kind(field.type))
        for i, field in enumerate(schema)
    ]


def _kind(kind: pa.DataType) -> Kind:
    if pa.types.is_null(kind):
        return "empty"
    if _is_number(kind):
        return "number"
    return "list" if _is_list(kind) and _is_number(_plain(kind).value_type) else "other"


def _plain(kind: pa.DataType) -> pa.DataType:
    return getattr(kind, "storage_type", kind)


def _is_number(kind: pa.DataType) -> bool:
    tests = (pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal, pa.types.is_boolean)
    return any(test(kind) for test in tests)


def _is_list(kind: pa.DataType) -> bool:
    tests = (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list)
    return any(test(_plain(kind)) for test in tests)


def _numpy_dtype(kind: pa.DataType) -> np.dtype:
    if _is_list(kind):
        kind = _plain(kind).value_type
        if pa.types.is_integer(kind):
            return np.dtype(str(kind))
    # Columns of integers can have gaps, which only floats hold.
    single = pa.types.is_floating(kind) and kind.bit_width <= 32
    return np.dtype(np.float32 if single else np.float64)


class BadRowError(Exception):
    """Its arguments are a row of a batch, and what is wrong with it."""


class Converter:
    """Turns the chosen columns of a batch into a block."""

    def __init__(
        self, schema: pa.Schema, columns: Selection, first_row: Sequence[pa.Array]
    ) -> None:
        """`first_row` has the start of each chosen list column, which gives its length."""
        kinds = [schema.field(i).type for i in columns.used]
        self.columns = columns
        for position, kind in enumerate(kinds):
            if _kind(kind) == "other":
                title = self._title(position)
                raise InputError(f"column {title!r} holds {kind}, not numbers. Leave it out.")
        lengths = (pc.list_value_length(_storage(one[:1]))[0].as_py() for one in first_row)
        self.lengths = [next(lengths) or 0 if _is_list(kind) else None for kind in kinds]
        if 0 in self.lengths:
            title = self._title(self.lengths.index(0))
            raise InputError(f"row 0 has no values in column {title!r}. Remove such rows.")
        _, self.width, _ = matrix_shape((0, sum(length or 1 for length in self.lengths)))
        self.dtype = np.result_type(*set(map(_numpy_dtype, kinds)))
        self.kind = pa.from_numpy_dtype(self.dtype)
        self.uniform = all(kind == self.kind for kind in kinds)

    def __call__(self, batch: pa.RecordBatch) -> Array:
        """`batch` has just the chosen columns."""
        if not any(self.lengths):
            if not self.uniform:
                batch = pa.record_batch(list(map(self._cast, batch.columns)), batch.schema.names)
            return batch.to_tensor(null_to_nan=True, row_major=False).to_numpy()
        panels = [self._panel(batch.column(i), i) for i in range(batch.num_columns)]
        return panels[0] if len(panels) == 1 else np.hstack(panels)

    def _title(self, position: int) -> str:
        return self.columns.title(self.columns.used[position])

    def _cast(self, column: pa.Array) -> pa.Array:
        return column if column.type == self.kind else column.cast(self.kind, safe=False)

    def _panel(self, column: pa.Array, position: int) -> Array:
        length, title, rows = self.lengths[position], self._title(position), len(column)
        if length:
            column = _storage(column)
            lengths = pc.list_value_length(column).fill_null(0).to_numpy()
            if (odd := np.flatnonzero(lengths != length)).size:
                found = f"{lengths[odd[0]]:,} values" if column[odd[0]].is_valid else "a null"
                raise BadRowError(
                    odd[0],
                    f"has {found} in column {title!r}, but row 0 has "
                    f"{length:,} values. All lists need one length: remove or mend such rows.",
                )
            column = column.flatten()
            if column.null_count and self.dtype.kind != "f":
                row = pc.index(column.is_null(), True).as_py() // length
                raise BadRowError(row, f"has a null in column {title!r}. Store it as floats.")
        return self._cast(column).to_numpy(zero_copy_only=False).reshape(rows, length or 1)


def _storage(column: pa.Array) -> pa.Array:
    return column.cast(_plain(column.type))


def list_positions(schema: pa.Schema, columns: Selection) -> list[int]:
    return [i for i in columns.used if _is_list(schema.field(i).type)]


@dataclass(kw_only=True)
class BatchPart(Part):
    """Consecutive record batches."""

    where: str
    convert: Converter
    rows: int | None

    @abstractmethod
    def start(self) -> int:
        """Return the number of the part's first row. Only messages need it."""

    @abstractmethod
    def batches(self, positions: list[int], height: int) -> Iterator[pa.RecordBatch]:
        """Yield batches of any length that have these columns, in this order."""

    def blocks(self, height: int) -> Iterator[Array]:
        return (block for block, _ in self._read([], height))

    def labelled_blocks(self, height: int) -> Iterator[Labelled]:
        return self._read(self.convert.columns.labels, height)

    def name_row(self, row: int) -> str:
        return f"row {self.start() + row} of {self.where}"

    def _read(self, labels: list[int], height: int) -> Iterator[Labelled]:
        features = self.convert.columns.used
        used, row = len(features), 0
        with blaming(self.where):
            for whole in self.batches([*features, *labels], height):
                for start, stop in spans(0, whole.num_rows, height):
                    batch, aside = whole.slice(start, stop - start), None
                    if labels:
                        aside = pa.table(batch.select(range(used, used + len(labels))))
                        batch = batch.select(range(used))
                    try:
                        block = self.convert(batch)
                    except BadRowError as error:
                        at, fault = error.args
                        raise InputError(f"row {self.start() + row + start + at} {fault}") from None
                    yield from bounded(block, aside)
                row += whole.num_rows
