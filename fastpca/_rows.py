"""Scores and named columns, read into host memory to be drawn or clustered."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import sparse

from fastpca._sources import scan
from fastpca._sources.base import Source
from fastpca._sources.errors import listing
from fastpca._transform import Projection, to_host
from fastpca._values.model import Model
from fastpca._values.options import Options
from fastpca._values.types import Array, Values

_BLOCK_BYTES = 4 << 20


def open_twice(data: Any, who: str) -> Source:
    source = scan(data)
    if not source.description.rereadable:
        raise ValueError(
            f"{who} reads the data more than once, and an iterator or a pipe can be read only "
            "once. Pass a list of blocks, or a file."
        )
    return source


def read_scores(model: Model, source: Source, options: Options) -> Array:
    """Return every row's scores, NaN for a row that is dropped."""
    scores = Projection(model, source, options).result()
    return to_host(scores.compute() if hasattr(scores, "compute") else scores)


def read_head(source: Source, rows: int) -> tuple[Array, dict[str, Array]]:
    """Return up to `rows` first rows, dense, and their label columns."""
    values, labels = [], []
    for block in source.labelled_blocks(rows):
        values.append(_dense(block.values))
        labels.append(label_columns(block.labels))
        if sum(map(len, values)) >= rows:
            break
    shared = [name for name in labels[0] if all(name in block for block in labels)]
    columns = {name: np.concatenate([block[name] for block in labels])[:rows] for name in shared}
    return np.concatenate(values)[:rows], columns


def read_column(source: Source, name: str) -> Iterator[Array]:
    """Yield one column, a feature or a label, block by block."""
    data = source.description
    features = data.names or ()
    for values, labels in source.labelled_blocks(max(1, _BLOCK_BYTES // data.row_bytes)):
        if name in features:
            yield _dense(values[:, [features.index(name)]])[:, 0]
        elif labels is not None and name in labels.column_names:
            yield label_columns(labels.select([labels.column_names.index(name)]))[name]
        else:
            known = [*([] if labels is None else labels.column_names), *features]
            has = listing(known, 40) if known else "no named columns"
            raise ValueError(f"The input has no column {name!r}. It has {has}.")


def label_columns(labels: Any) -> dict[str, Array]:
    """Return an Arrow table's columns: numbers as numbers, and all else as objects."""
    if labels is None:
        return {}
    columns = {}
    for name, column in zip(labels.column_names, labels.columns, strict=True):
        if hasattr(column.type, "index_type"):
            column = column.cast(column.type.value_type)
        columns[name] = column.to_numpy()
    return columns


def _dense(values: Values) -> Array:
    values = to_host(values)
    return values.toarray() if sparse.issparse(values) else values
