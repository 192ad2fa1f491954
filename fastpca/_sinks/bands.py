"""Regroups blocks into the bands of rows that chunked formats store."""

from collections.abc import Iterable, Iterator

import numpy as np

from fastpca._sources.base import Labelled
from fastpca._values.types import Array

BAND_BYTES = 2**20
LIBRARY_BYTES = 16 * 2**20
"""The code of h5py or Zarr, as it is paged in."""


def band_height(width: int, dtype: np.dtype) -> int:
    return max(1, BAND_BYTES // (width * dtype.itemsize))


def bands(blocks: Iterable[Labelled], width: int, dtype: np.dtype) -> Iterator[Array]:
    """Yield the rows in full bands, then the rest, all in one buffer."""
    band, filled = np.empty((band_height(width, dtype), width), dtype), 0
    for values, _ in blocks:
        while len(values):
            taken = min(len(values), len(band) - filled)
            band[filled : filled + taken] = values[:taken]
            values, filled = values[taken:], (filled + taken) % len(band)
            if not filled:
                yield band
    if filled:
        yield band[:filled]
