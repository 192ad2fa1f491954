"""Parquet, with a column per feature."""

from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fastpca._extras import require
from fastpca._sinks.table import tables
from fastpca._sources.arrow import pa
from fastpca._sources.base import Labelled

# The writer keeps about 1 kB for each column of each row group, so groups must not be tiny.
GROUP_BYTES = 8 * 2**20


def write(
    path: Path, blocks: Iterable[Labelled], names: Sequence[str], dtype: np.dtype[Any]
) -> None:
    schema, pieces = tables(blocks, names, dtype)
    labels = schema.names[: -len(names)]
    # Dictionaries and statistics take time, and do nothing for real numbers.
    options = {"use_dictionary": labels, "write_statistics": labels}
    with require("pyarrow.parquet", "io").ParquetWriter(path, schema, **options) as writer:
        group, size = [], 0
        for table in pieces:
            group.append(table)
            size += table.nbytes + 256 * table.num_columns
            if size >= GROUP_BYTES:
                writer.write_table(pa.concat_tables(group))
                group, size = [], 0
        if group:
            writer.write_table(pa.concat_tables(group))
