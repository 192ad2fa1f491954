"""Reads a run of a text table's lines, a chunk at a time."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from io import StringIO
from itertools import islice
from typing import Any, TextIO

import numpy as np

from fastpca._sources.arrow import pa, pc
from fastpca._sources.base import Labelled, Part
from fastpca._sources.columns import Selection
from fastpca._sources.errors import InputError, blaming
from fastpca._sources.stored import MB, spans
from fastpca._sources.text.dialect import Row
from fastpca._sources.text.lines import open_text, read_line, read_records
from fastpca._sources.text.numbers import GRAMMARS, Cells, doubtful, is_number, votes
from fastpca._sources.text.sample import TextForm
from fastpca._system.extras import require
from fastpca._values.types import Array

csv = require("pyarrow.csv", "io")


def chunk_size(width: int) -> int:
    """Arrow's work for each column of each chunk would swamp short chunks of wide rows."""
    return max(MB // 2, min(256 * width, 8 * MB))


def parse(text: str, form: TextForm, types: dict[int, Any], **conversion: Any) -> Any:
    """Return some columns of a chunk. Blank lines and comments that do not fit are skipped."""

    def on_misfit(row: Any) -> str:
        blank = not row.text.strip(f' \t"{form.dialect.separator}')
        return "skip" if blank or row.text.lstrip().startswith("#") else "error"

    data = f"{form.dialect.tidy(text)}\n".encode()
    names = [str(i) for i in range(form.width)]
    return csv.read_csv(
        pa.BufferReader(data),
        csv.ReadOptions(use_threads=False, block_size=len(data) + 1, column_names=names),
        csv.ParseOptions(
            delimiter=form.dialect.separator, newlines_in_values=True, invalid_row_handler=on_misfit
        ),
        csv.ConvertOptions(
            include_columns=[names[i] for i in types],
            column_types={names[i]: kind for i, kind in types.items()},
            **conversion,
        ),
    )


def settle_mark(cells: Cells, separator: str, titles: Sequence[str]) -> str | None:
    """Return the decimal mark that the cells reveal; None if they are all whole numbers."""
    counts = {mark: columns.sum() for mark, columns in votes(cells).items()}
    if any(counts.values()):
        return max(counts, key=counts.__getitem__)
    doubts = doubtful(cells, separator)
    if doubts.any():
        row, column = np.argwhere(doubts)[0]
        cell = cells.text[column * len(doubts) + row].as_py()
        raise InputError(
            f"in column {titles[column]!r}, {cell} could be a fraction or a number of thousands. "
            "Name the decimal mark with --decimal . or --decimal , (decimal= in fastpca.scan)."
        )
    return "." if cells.matching("[.]").any() else None


@dataclass
class TextPart(Part):
    form: TextForm
    columns: Selection
    gaps: Sequence[str]
    mark: str | None
    """None while only whole numbers have been seen."""
    watched: Sequence[int]
    """The columns that were left out only because they are empty in the sample."""
    span: tuple[int, int] | None = None
    """Its bytes, unless it is the whole file."""
    rows: int | None = None

    def blocks(self, height: int) -> Iterator[Array]:
        return (block for block, _ in self._read([], height))

    def labelled_blocks(self, height: int) -> Iterator[Labelled]:
        return self._read(self.columns.labels, height)

    def name_row(self, row: int) -> str:
        return f"line {self._line_of(row)} of {self.form.path}"

    def strings(self, text: str) -> Any:
        """Return all columns of a chunk as trimmed text, without its blank rows."""
        form = self.form
        try:
            table = parse(text, form, dict.fromkeys(range(form.width), pa.string()))
        except pa.ArrowInvalid:
            self._refuse_ragged_row()
            raise
        cells = pa.concat_arrays([chunk for column in table.columns for chunk in column.chunks])
        sizes = pc.binary_length(pc.utf8_trim_whitespace(cells)).to_numpy()
        filled = sizes.reshape(form.width, -1).any(axis=0)
        return table if filled.all() else table.filter(filled)

    def _read(self, labels: list[int], height: int) -> Iterator[Labelled]:
        mark, row = self.mark, 0
        # A gap that is coded as -999 may be written -999.0 too.
        codes = [float(gap) for gap in self.gaps if re.fullmatch(r"-?\d+\.?\d*", gap)]
        # Bytes that do not decode can harm only labels: in a number they are an error anyway.
        with blaming(self.form.path), self._open(strict=bool(labels)) as file:
            for text in self._chunks(file):
                values, aside = self._plain(text, mark, labels)
                if values is None:
                    table = self.strings(text)
                    values, mark = self._dressed(table, mark, row)
                    aside = table.select(labels)
                if codes:
                    values = np.where(np.isin(values, codes), np.nan, values)
                names = [self.columns.title(i) for i in labels]
                aside = pa.table(list(map(pc.utf8_trim_whitespace, aside.columns)), names=names)
                for start, stop in spans(0, len(values), height):
                    yield Labelled(values[start:stop], aside[start:stop] if labels else None)
                row += len(values)

    @contextmanager
    def _open(self, strict: bool = False) -> Iterator[TextIO]:
        with open_text(self.form.path, self.form.encoding, self.span, strict) as file:
            if not (self.span and self.span[0]):
                for _ in range(self.form.start):
                    read_line(file)
            yield file

    def _chunks(self, file: TextIO) -> Iterator[str]:
        form = self.form
        if form.length is not None:  # Remarks may follow the rows.
            file = StringIO(file.read(form.length + 1).removeprefix("\ufeff")[: form.length])
        size, separator = chunk_size(form.width), form.dialect.separator
        while text := read_records(file, size, separator):
            yield text.removeprefix("\ufeff")

    def _plain(self, text: str, mark: str | None, labels: list[int]) -> tuple[Array | None, Any]:
        """Let Arrow convert the numbers, which is fastest. Return None if that is not enough."""
        used = self.columns.used
        types = dict.fromkeys(used, pa.float64() if mark else pa.int64())
        types |= dict.fromkeys(labels, pa.string()) | dict.fromkeys(self.watched, pa.null())
        try:
            table = parse(text, self.form, types, decimal_point=mark or ".", null_values=self.gaps)
        except pa.ArrowInvalid:
            return None, None
        chunks = [chunk for column in table.columns[: len(used)] for chunk in column.chunks]
        flat = pa.concat_arrays(chunks).cast(pa.float64(), safe=False)
        values = flat.to_numpy(zero_copy_only=False).reshape(len(used), -1).T
        if flat.null_count and np.isnan(values).all(axis=1).any():
            return None, None  # That may be a blank row.
        aside = [table[str(i)].cast(pa.string()) for i in labels]
        return values, pa.table(aside, names=list(map(str, labels)))

    def _dressed(self, table: Any, mark: str | None, start: int) -> tuple[Array, str | None]:
        """Convert numbers in any dress. `start` is the number of the table's first row."""
        used, title = self.columns.used, self.columns.title
        if not len(table):
            return np.empty((0, len(used))), mark
        for i in self.watched:
            found = Cells.of([table.column(i)], self.gaps).matching("|".join(GRAMMARS.values()))
            if found.any():
                raise InputError(
                    f"column {title(i)!r} is empty at first, but has a number on line "
                    f"{self._line_of(start + int(found.argmax()))}. Name it in --columns to use "
                    "it, or in --exclude (columns= and exclude= in fastpca.scan)."
                )
        cells = Cells.of([table.column(i) for i in used], self.gaps)
        mark = mark or settle_mark(cells, self.form.dialect.separator, list(map(title, used)))
        bad = cells.filled() & ~cells.matching(GRAMMARS[mark or "."])
        if bad.any():
            row, column = map(int, np.argwhere(bad)[0])
            cell = table.column(used[column])[row].as_py().strip()
            raise InputError(
                f"line {self._line_of(start + row)} has {cell[:40]!r} in column "
                f"{title(used[column])!r}, {_advice(cell, mark, start + row)}"
            )
        return cells.values(mark or "."), mark

    def _rows(self) -> Iterator[Row]:
        """Go through the rows again, slowly, to tell a person where one is."""
        line = self.form.start
        if self.span and self.span[0]:
            with open_text(self.form.path, self.form.encoding, (0, self.span[0])) as file:
                line = sum(text.count("\n") for text in iter(lambda: file.read(MB), ""))
        with self._open() as file:
            lines = (line for text in self._chunks(file) for line in StringIO(text))
            for row in self.form.dialect.rows(lines, line):
                if len(row.cells) == self.form.width or not row.cells[0].startswith("#"):
                    yield row

    def _line_of(self, row: int) -> int:
        return next(islice(self._rows(), row, None)).line + 1

    def _refuse_ragged_row(self) -> None:
        for row in self._rows():
            if len(row.cells) != self.form.width:
                raise InputError(
                    f"line {row.line + 1} has {len(row.cells):,} fields, but most have "
                    f"{self.form.width:,}. Mend or remove that line, or check --separator and "
                    "--skip-lines (separator= and skip_lines= in fastpca.scan)."
                )


def _advice(cell: str, mark: str | None, row: int) -> str:
    if is_number(cell):
        return (
            f"which does not fit the decimal mark {mark!r}. Mend it, or give --decimal or "
            "--exclude (decimal= and exclude= in fastpca.scan)."
        )
    header = " If that line names the columns, give --header." if row == 0 else ""
    return (
        "which is not a number. Mend it, call it a gap with --na-values, or leave the column out "
        f"with --exclude (na_values= and exclude= in fastpca.scan).{header}"
    )
