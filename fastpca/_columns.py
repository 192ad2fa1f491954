"""How each column is centred and scaled, as decided by its moments."""

from typing import NamedTuple

import numpy as np

from fastpca._moments import Moments
from fastpca._options import Options
from fastpca._types import Array


class Columns(NamedTuple):
    moments: Moments
    centered: bool
    scale: Array
    variance: Array
    """Of each standardised column, about the centre: the diagonal of the covariance matrix."""

    @classmethod
    def of(cls, moments: Moments, options: Options) -> "Columns":
        if moments.weight <= 1:
            raise ValueError(_too_few(moments))
        mean, divisor = moments.mean, moments.weight - 1
        variance = np.maximum(moments.squares, 0) / divisor
        # A deviation far below the spacing of the values is rounding: the column is constant.
        variance[np.sqrt(variance) <= 1e-3 * np.spacing(np.abs(mean))] = 0
        scale = np.ones_like(mean)
        if options.scale == "std":
            np.sqrt(variance, out=scale, where=variance > 0)
        elif options.scale == "range":
            if moments.low is None or moments.high is None:
                raise ValueError("scale='range' must be set before the first partial_fit.")
            np.subtract(moments.high, moments.low, out=scale, where=variance > 0)
        if not options.center:
            variance += mean**2 * (moments.weight / divisor)
        return cls(moments, bool(options.center), scale, variance / scale**2)

    @property
    def center(self) -> Array:
        return self.moments.mean if self.centered else np.zeros_like(self.scale)

    @property
    def divisor(self) -> float:
        return self.moments.weight - 1

    @property
    def most_components(self) -> int:
        """min(n, d), where a row of weight 2 counts as two."""
        return min(len(self.scale), max(self.moments.rows, int(self.moments.weight)))

    @property
    def rank_bound(self) -> int:
        """Components past this one have no variance, whatever the values are."""
        return min(int(np.count_nonzero(self.variance)), self.moments.rows - self.centered)


def _too_few(moments: Moments) -> str:
    if moments.weight == moments.rows:
        return f"PCA needs at least 2 rows, but there are {moments.rows} sample(s) to fit."
    return (
        f"The weights add up to {moments.weight:g}, and must add up to more than 1: a weight "
        "counts how often its row occurs. Multiply normalised weights by the number of rows."
    )
