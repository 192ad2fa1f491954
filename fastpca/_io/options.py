"""What a user can say of how an input is to be read."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TypeAlias

Picks: TypeAlias = Sequence[str | int]
"""Columns, by name, by position, or as a range of positions such as "1-13"."""


@dataclass(frozen=True)
class ScanOptions:
    """The keywords of `scan`, which describes them."""

    columns: Picks | None = None
    exclude: Picks = ()
    key: str | None = None
    separator: str | None = None
    decimal: str | None = None
    header: bool | None = None
    skip_lines: int | None = None
    na_values: Sequence[str] = ()
    encoding: str | None = None
    shards: int = 1
    """Not a keyword: the number of files that are opened together."""
