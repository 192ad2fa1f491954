"""Inputs: each kind of data as a `Source`."""

from typing import Any

from fastpca._sources.array import ArraySource, as_matrix
from fastpca._sources.base import Source


def open_source(data: Any) -> Source:
    """Return the source for anything that `PCA.fit` accepts."""
    if isinstance(data, Source):
        return data
    return ArraySource(as_matrix(data))
