"""Outputs: blocks of rows, streamed to a file in the format that its suffix names."""

import os
from collections.abc import Iterable, Iterator, Sequence
from importlib import import_module
from pathlib import Path

import numpy as np
from numpy.typing import DTypeLike

from fastpca._io.base import Labelled
from fastpca._system.atomic import replacing

# The module of this package that writes each suffix.
WRITERS = {
    ".npy": "npy",
    ".parquet": "parquet",
    ".pq": "parquet",
    ".zarr": "zarr",
    ".h5": "hdf5",
    ".hdf5": "hdf5",
    ".csv": "text",
    ".tsv": "text",
}


def check_output(path: str | os.PathLike[str], inputs: Iterable[str | os.PathLike[str]]) -> None:
    """Refuse an output that is, lies inside or holds an input, under any name or link."""
    target = Path(path).expanduser().resolve()
    around = [place.stat() for place in (target, *target.parents) if place.exists()]
    for given in inputs:
        source = Path(given).expanduser().resolve()
        if not source.exists():
            continue
        status = source.stat()
        if target in source.parents or any(os.path.samestat(status, one) for one in around):
            raise ValueError(
                f"Cannot write {path}: that would change the input {given}. Choose another output."
            )


def writer_of(path: str | os.PathLike[str]) -> str:
    """Return the name of the output's format, or refuse its suffix."""
    writer = WRITERS.get(Path(path).suffix.lower())
    if writer is None:
        raise ValueError(f"Cannot write {path}: end its name with one of {' '.join(WRITERS)}.")
    return writer


def writer_bytes(
    path: str | os.PathLike[str], rows: int, width: int, dtype: DTypeLike, *, label_bytes: int = 0
) -> int:
    """Return a bound on what writing to `path` holds in memory, besides the blocks.

    `label_bytes` is that of the source's description.
    """
    sink = import_module(f"fastpca._io.sinks.{writer_of(path)}")
    size = rows * width * np.dtype(dtype).itemsize
    labels = min(2 * label_bytes, getattr(sink, "LABEL_HELD_BYTES", 0))
    return int(sink.held_bytes(size, width) + labels)


def write_blocks(
    path: str | os.PathLike[str],
    blocks: Iterable[Labelled],
    *,
    names: Sequence[str],
    dtype: DTypeLike,
    inputs: Sequence[Path] = (),
) -> int:
    """Write dense blocks to `path`, whole or not at all, and return the number of rows."""
    check_output(path, inputs)
    writer = writer_of(path)
    write = import_module(f"fastpca._io.sinks.{writer}").write
    rows = 0

    def counted() -> Iterator[Labelled]:
        nonlocal rows
        for values, labels in blocks:
            if values.shape[1:] != (len(names),):
                raise ValueError(f"A block of shape {values.shape} has not {len(names)} columns.")
            rows += len(values)
            if len(values):
                yield Labelled(np.asarray(values, dtype), labels)

    with replacing(path, store=writer == "zarr") as scratch:
        write(scratch, counted(), [str(name) for name in names], np.dtype(dtype))
    return rows
