"""A text table: which of its columns hold numbers, and where it can be cut."""

from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from fastpca._sources.arrow import arrow_bytes, pc
from fastpca._sources.base import Part, even_ranges
from fastpca._sources.columns import Field, Kind, Selection, Tabular, choose, locate
from fastpca._sources.errors import InputError, listing
from fastpca._sources.options import ScanOptions
from fastpca._sources.stamps import StampedSource
from fastpca._sources.text.lines import SAMPLE_SIZE, is_compressed
from fastpca._sources.text.numbers import GAPS, GRAMMARS, WITH_UNIT, Cells, votes
from fastpca._sources.text.part import TextPart, chunk_size, settle_mark
from fastpca._sources.text.sample import take_sample
from fastpca._values.description import Description
from fastpca._values.types import Array

ROW_NAME_HEADERS = ("", "Unnamed: 0")
MARKS = {".": "a point", ",": "a comma"}


class TextSource(Tabular, StampedSource):
    def __init__(self, path: Path, options: ScanOptions) -> None:
        self.where, self.files = str(path), [path]
        sample = take_sample(path, options)
        form, gaps = sample.form, (*GAPS, *options.na_values)
        self.whole = TextPart(form, Selection((), ()), gaps, options.decimal, ())
        table = self.whole.strings(sample.body)
        cells = Cells.of(table.columns, gaps)
        filled = cells.filled().sum(axis=0)
        numbers = cells.matching("|".join(GRAMMARS.values())).sum(axis=0)
        fields = _fields(sample.header, filled, numbers, table.column(0))
        columns = choose(fields, options)

        mark = options.decimal or _decimal_mark(table, columns, gaps, form.dialect.separator)
        _check_percentages(table, columns, cells)
        watched = []
        if form.length is None and options.columns is None:
            empty = {i for i, field in enumerate(fields) if field.kind == "empty"}
            watched = sorted(empty - set(locate(fields, options.exclude)))
        rows = None if form.length is None else len(table)
        self.whole = replace(self.whole, mark=mark, rows=rows)

        self.size, self.row_size = path.stat().st_size, len(sample.body) // max(1, len(table)) + 1
        # A cut at a line break must not fall inside a field, or inside a character.
        self.cuttable = not (
            is_compressed(path)
            or form.encoding.startswith(("utf-16", "utf-32"))
            or any(
                pc.any(pc.match_substring(column, "\n")).as_py()
                for column in _labels(table, fields)
            )
        )
        self.remarks = sample.notes + ([f"The decimal mark is {MARKS[mark]}."] if mark else [])
        if options.na_values:
            self.remarks.append(f"Also read as gaps: {listing(options.na_values, 40)}.")
        near = (numbers > 0) | (2 * cells.matching(WITH_UNIT).sum(axis=0) > filled)
        if mixed := [i for i in columns.labels if fields[i].kind == "other" and near[i]]:
            titles = listing(map(columns.title, mixed))
            self.remarks.append(f"Taken as text, since words outnumber plain numbers: {titles}.")
        self.use(columns)
        self.whole = replace(self.whole, watched=watched)

    def use(self, columns: Selection) -> None:
        self.columns, self.notes = columns, [*self.remarks, *columns.notes()]
        self.whole = replace(self.whole, columns=columns, watched=())
        form = self.whole.form
        self.description = Description(
            self.whole.rows,
            len(columns.used),
            np.dtype(np.float64),
            "disk",
            columns.names,
            reader_bytes=self._reader_bytes(),
            rows_hint=self.size * (3 if is_compressed(form.path) else 1) // self.row_size,
        )

    def _reader_bytes(self) -> int:
        """A chunk is held as text and as cells, several times over on the way to numbers."""
        form = self.whole.form
        size = min(chunk_size(form.width) + self.row_size, form.length or 2**62)
        cells = size // self.row_size * form.width
        return arrow_bytes(8 * size) + 24 * size + 128 * cells + 4096 * form.width

    def cut(self, count: int) -> list[Part]:
        # No cut falls within the sample, so the titles and the header stay in the first part.
        count = min(count, self.size // (4 * SAMPLE_SIZE + 64 * self.row_size))
        if count <= 1 or not self.cuttable:
            return [self.whole]
        cuts = {self._row_after(start) for start, _ in even_ranges(self.size, count)[1:]}
        edges = sorted(cuts | {0, self.size})
        return [replace(self.whole, span=span) for span in pairwise(edges)]

    def _row_after(self, offset: int) -> int:
        """Return where the next whole row starts, or 0 if none is near."""
        form, limit = self.whole.form, 4 * self.row_size + 2**16
        separator = form.dialect.separator.encode()
        with form.path.open("rb") as file:
            file.seek(offset)
            line = file.readline(limit)
            for _ in range(100):
                if not line.endswith(b"\n"):
                    break
                start, line = file.tell(), file.readline(limit)
                if line.count(b'"') % 2 == 0 and line.count(separator) >= form.width - 1:
                    return start
        return 0


def _labels(table: Any, fields: list[Field]) -> list[Any]:
    return [table.column(i) for i, field in enumerate(fields) if field.kind == "other"]


def _fields(header: list[str] | None, filled: Array, numbers: Array, first: Any) -> list[Field]:
    """A column that is mostly numbers is numeric, so that a stray word in it is an error."""
    kinds: list[Kind] = [
        "empty" if not count else "number" if 2 * numeric >= count else "other"
        for count, numeric in zip(filled, numbers, strict=True)
    ]
    if header is None:
        return [Field(None, kind) for kind in kinds]
    if len(header) == len(kinds) - 1:  # Rows end with a separator, or start with their names.
        if kinds[-1] == "empty":
            header = [*header, ""]
        elif kinds[0] == "other" or len(first.unique()) == len(first):
            header = ["", *header]
    if len(header) < len(kinds) or any(header[len(kinds) :]):
        raise InputError(
            f"its header has {len(header):,} names, but its rows have {len(kinds):,} fields. "
            "Check --separator and --skip-lines (separator= and skip_lines= in fastpca.scan)."
        )
    if header[0] in ROW_NAME_HEADERS and kinds[0] == "number":
        kinds[0] = "index"
    return [
        Field(name or (None if kind == "empty" else f"column_{i}"), kind)
        for i, (name, kind) in enumerate(zip(header, kinds, strict=False))
    ]


def _decimal_mark(
    table: Any, columns: Selection, gaps: tuple[str, ...], separator: str
) -> str | None:
    """Ask the columns that are used, or if they cannot tell, the other numeric ones too."""
    positions = list(columns.used)
    cells = Cells.of([table.column(i) for i in positions], gaps)
    others = [table.column(i) for i in columns.labels if columns.fields[i].kind == "number"]
    if others and not any(count.any() for count in votes(cells).values()):
        marks = [mark for mark, count in votes(Cells.of(others, gaps)).items() if count.any()]
        if len(marks) == 1:
            return marks[0]
    return settle_mark(cells, separator, [columns.title(i) for i in positions])


def _check_percentages(table: Any, columns: Selection, cells: Cells) -> None:
    """5% is read as 5, so beside 0.05 it would be a hundred times too large."""
    nonzero = cells.matching("[1-9]")
    for i in columns.used:
        if columns.fields[i].kind != "number":
            continue
        percent = pc.match_substring(table.column(i), "%").to_numpy()
        if percent.any() and (plain := nonzero[:, i] & ~percent).any():
            cell, other = (table.column(i)[int(mask.argmax())].as_py() for mask in (percent, plain))
            raise InputError(
                f"column {columns.title(i)!r} has both {cell!r} and {other!r}, which may differ in "
                "scale. Write all with % or none, or leave it out with --exclude (exclude= in "
                "fastpca.scan)."
            )
