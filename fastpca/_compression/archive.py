"""An archive as its users see it."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from fastpca._compression.reader import Reader
from fastpca._compression.space import single
from fastpca._sources import open_source
from fastpca._sources.arrow import pa
from fastpca._transform import Projection
from fastpca._values.model import Model
from fastpca._values.options import Options
from fastpca._values.types import Array

if TYPE_CHECKING:
    from fastpca._estimator import PCA


class Archive:
    """A file that `compress` wrote. Opening it reads the model, and its methods read the rows.

    Attributes
    ----------
    model : PCA
        Under cosine, it was fitted to rows of length 1.
    metric : {None, "l2", "cosine", "dot"}
    dtype : {"int8", "float16", "float32"}
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._reader = Reader(path)
        self._count = self._reader.saved.model.count
        self.metric: str | None = self._reader.header["metric"]
        self.dtype: str = self._reader.header["dtype"]

    def __len__(self) -> int:
        return self._reader.rows

    def __repr__(self) -> str:
        return (
            f"<fastpca archive {self._reader.path.name}: {len(self):,} rows of {self._count:,} "
            f"{self.dtype} codes, metric={self.metric!r}>"
        )

    @cached_property
    def model(self) -> "PCA":
        from fastpca._estimator import PCA

        return PCA._from_saved(self._reader.saved)

    def ids(self) -> Array:
        """Return each stored row's position in the input, from 0."""
        return np.concatenate([batch["row"].to_numpy() for batch in self._reader.batches(["row"])])

    def labels(self) -> Any:
        """Return the input's other columns, such as names or keys, as a `pyarrow.Table`."""
        names = self._reader.label_names
        return pa.Table.from_batches(self._reader.batches(["row", *names])).select(names)

    def codes(self) -> Array:
        """Return the n x k codes as they are stored. `scores` gives what they stand for."""
        blocks = map(self._reader.codes, self._reader.batches(["codes"]))
        return _gathered(blocks, len(self), self._count, self._reader.code_dtype)

    def scores(self) -> Array:
        """Return the n x k scores that the codes stand for."""
        blocks = map(self._reader.scores, self._reader.batches(["codes", "exponent"]))
        return _gathered(
            map(self._reader.in_range, blocks), len(self), self._count, self._reader.restored_dtype
        )

    def vectors(self) -> Array:
        """Return the stored rows as float32 vectors for an index.

        Search them by inner product under "cosine" and "dot", and by distance under "l2".
        """
        blocks = (block.values for block in self._reader.vectors(Options()))
        return _gathered(blocks, len(self), self._reader.space.width, np.float32)

    def encode_queries(self, X: Any) -> Array:
        """Return the float32 vectors with which to search `vectors()`. A 1-D X is one query."""
        return self._joined(self._projected(self._reader.space.query_model, X))

    def encode_rows(self, X: Any) -> Array:
        """Return float32 vectors for new rows, to go into an index beside `vectors()`."""
        scores = self._projected(self._reader.saved.model, X)
        return self._joined(map(self._reader.space.vectors, scores))

    def _projected(self, model: Model, X: Any) -> Iterator[Array]:
        numbers = isinstance(X, list | tuple) and len(X) > 0 and isinstance(X[0], Real)
        if numbers or getattr(X, "ndim", None) == 1:
            X = np.asarray(X)[None]
        source, fitted = self._reader.prepared(open_source(X)), self._reader.saved.options
        # A vector of NaN would find arbitrary neighbours, so gaps are filled or refused.
        missing = "mean" if fitted.missing == "mean" else "error"
        options = Options(missing=missing, precision=fitted.precision)
        return (block.values for block in Projection(model, source, options).blocks())

    def _joined(self, blocks: Iterable[Array]) -> Array:
        none = np.empty((0, self._reader.space.width), np.float32)
        return np.concatenate([none, *map(single, blocks)])


def open_archive(path: str | os.PathLike[str]) -> Archive:
    """Open a file that `compress` wrote, for its model, codes, row IDs and search vectors."""
    return Archive(path)


def decompress(
    archive: str | os.PathLike[str] | Archive,
    path: str | os.PathLike[str] | None = None,
    *,
    memory_limit: int | str | None = None,
    progress: bool | str = "auto",
) -> Array | None:
    """Restore the rows of an archive, in their original units and at their original lengths.

    With no `path`, return them as an array. With one, stream them to a .npy, Parquet, Zarr, HDF5
    or CSV file within `memory_limit`; Parquet and CSV get the labels too.
    """
    reader = archive._reader if isinstance(archive, Archive) else Reader(archive)
    options = Options(memory_limit=memory_limit, progress=progress)
    if path is not None:
        reader.write(path, options)
        return None
    blocks = (block.values for block in reader.restored(options))
    return _gathered(blocks, reader.rows, reader.saved.model.width, reader.restored_dtype)


def _gathered(blocks: Iterable[Array], rows: int, width: int, dtype: Any) -> Array:
    out, start = np.empty((rows, width), dtype), 0
    for values in blocks:
        out[start : start + len(values)] = values
        start += len(values)
    return out
