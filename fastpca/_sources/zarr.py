"""Zarr stores, and Zarr's arrays."""

from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from fastpca._sources.base import Source
from fastpca._sources.chunked import Node
from fastpca._sources.errors import blaming
from fastpca._sources.group import open_node
from fastpca._sources.options import ScanOptions
from fastpca._system.extras import require


def open_file(path: Path, options: ScanOptions) -> Source:
    return _open(require("zarr", "io").open(path, mode="r"), str(path), [path], options)


def open_object(member: Any, options: ScanOptions) -> Source:
    folder = getattr(member.store, "root", None)
    files = [Path(folder, member.path).absolute()] if folder else []
    where = str(files[0]) if files else "the Zarr array"
    if files:  # A relative path would mean another place to a worker.
        member = require("zarr", "io").open(files[0], mode="r")
    with blaming(where):
        return _open(member, where, files, options)


def _open(member: Any, where: str, files: list[Path], options: ScanOptions) -> Source:
    # Zarr's objects hold no open file, and pickle as they are.
    return open_node(Node(partial(nullcontext, member), where, files), options, _holds_data)


def _holds_data(array: Any) -> bool:
    return bool(array.nbytes_stored() * 10_000 > array.nbytes)
