"""Finds the matrix in an HDF5 or Zarr hierarchy, which may follow AnnData's layout."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import partial
from math import prod

from scipy import sparse

from fastpca._core.types import Array, Values
from fastpca._io.base import Labelled
from fastpca._io.errors import InputError
from fastpca._io.files.chunked import ChunkedSource, Forward, Member, Node, chunk_bytes
from fastpca._io.files.csr import CsrSource, LoadedSource
from fastpca._io.options import ScanOptions
from fastpca._io.stored import MB, Stored, choose_key, key_notes
from fastpca._system.extras import require

CSR_ARRAYS = ("data", "indices", "indptr")
# An array that claims more than this must show that it holds it.
SUSPECT_BYTES = 2**34


def open_node(node: Node, options: ScanOptions, holds_data: Callable[[Member], bool]) -> Stored:
    """`holds_data` tells whether more than a sliver of an array has been written."""
    with node() as root:
        if hasattr(root, "shape") or _sparse_format(root):
            return _open_matrix(node, root, holds_data)
        annotated = all(name in root and "_index" in root[name].attrs for name in ("obs", "var"))
        shapes = dict(_shapes(root))
        if annotated:
            shapes = {name: shape for name, shape in shapes.items() if _is_per_cell(name, shape)}
        key = choose_key(shapes, options.key or ("X" if annotated and "X" in shapes else None))
        inner = replace(node, key=f"{node.key}/{key}".lstrip("/"))
        source = _open_matrix(inner, root[key], holds_data)
        if annotated:
            source = AnnotatedSource(source, node, key)
        source.notes = key_notes(shapes, key)
        return source


def _sparse_format(group: Member) -> str | None:
    return {"csr_matrix": "csr", "csc_matrix": "csc"}.get(str(group.attrs.get("encoding-type")))


def _shapes(group: Member, prefix: str = "") -> Iterator[tuple[str, tuple[int, ...]]]:
    for name in sorted(group):
        member = group.get(name)
        if hasattr(member, "shape"):
            yield prefix + name, member.shape or ()
        elif hasattr(member, "keys") and _sparse_format(member):
            yield prefix + name, tuple(map(int, member.attrs["shape"]))
        elif hasattr(member, "keys"):
            yield from _shapes(member, f"{prefix}{name}/")


def _is_per_cell(name: str, shape: tuple[int, ...]) -> bool:
    return len(shape) > 1 and (name in ("X", "raw/X") or name.startswith(("layers/", "obsm/")))


def _open_matrix(node: Node, matrix: Member, holds_data: Callable[[Member], bool]) -> Stored:
    dense = hasattr(matrix, "shape")
    array = matrix if dense else matrix["data"]
    if prod(array.shape) * array.dtype.itemsize > SUSPECT_BYTES and not holds_data(array):
        raise InputError(f"it claims shape {array.shape}, but almost none of that was written.")
    if dense:
        return ChunkedSource(node)
    shape = tuple(map(int, matrix.attrs["shape"]))
    source: Stored
    if _sparse_format(matrix) == "csr":
        buffers = 8 * MB + 4 * sum(chunk_bytes(matrix[name]) for name in CSR_ARRAYS)
        source = CsrSource(partial(_open_csr, node), shape, node.where, buffers)
    else:
        source = LoadedSource(partial(_load_csc, node, shape), shape, array, node.where)
    source.files = node.files
    return source


@contextmanager
def _open_csr(node: Node) -> Iterator[dict[str, Forward]]:
    with node() as group:
        yield {name: Forward(group[name]) for name in CSR_ARRAYS}


def _load_csc(node: Node, shape: tuple[int, ...]) -> Values:
    with node() as group:
        return sparse.csc_array(tuple(group[name][:] for name in CSR_ARRAYS), shape)


class AnnotatedSource(Stored):
    """A matrix of AnnData, with the names of its cells and genes."""

    def __init__(self, matrix: Stored, root: Node, key: str) -> None:
        self.matrix, self.root = matrix, root
        self.where, self.files = matrix.where, matrix.files
        self.rows, self.step = matrix.rows, matrix.step
        self.description = matrix.description
        if not key.startswith("obsm/"):
            with root() as group:
                names = _index(group["raw/var" if key == "raw/X" else "var"])
                genes = names(slice(0, matrix.description.width))
            self.description = replace(matrix.description, names=tuple(genes))

    def lean(self) -> Stored:
        twin = copy(self)
        twin.matrix = self.matrix.lean()
        twin.description = replace(twin.matrix.description, names=self.description.names)
        return twin

    def read(self, start: int, stop: int, height: int) -> Iterator[Values]:
        return self.matrix.read(start, stop, height)

    def read_labelled(self, start: int, stop: int, height: int) -> Iterator[Labelled]:
        table = require("pyarrow", "io").table
        with self.root() as group:
            obs = group["obs"]
            names = _index(obs)
            title = "obs_names" if obs.attrs["_index"] == "_index" else obs.attrs["_index"]
            for block in self.read(start, stop, height):
                cells = names(slice(start, start + block.shape[0]))
                start += block.shape[0]
                yield Labelled(block, table({title: cells}))

    def read_panel(self, start: int, stop: int) -> Array:
        return self.matrix.panel(start, stop)


def _index(frame: Member) -> Callable[[slice], list[str]]:
    """Return a reader of the names of a frame's rows, to be asked in order."""
    index = frame[frame.attrs["_index"]]
    coded = not hasattr(index, "shape") and "codes" in index
    categories = index["categories"][:] if coded else None
    cells = Forward(index if hasattr(index, "shape") else index["codes" if coded else "values"])

    def read(rows: slice) -> list[str]:
        names = cells[rows] if categories is None else categories[cells[rows]]
        return [name.decode() if isinstance(name, bytes) else str(name) for name in names]

    return read
