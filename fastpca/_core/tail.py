"""The shape of the variances that a model leaves out, which sets the limit on a row's residual."""

import numpy as np

from fastpca._core.spectrum import Spectrum
from fastpca._core.types import Array

_PROBES, _WIDE_PROBES, _WIDE = 64, 16, 1024


def tail_of(spectrum: Spectrum) -> Array | None:
    """Return the sums of their shares' squares and cubes, if the solver's moments can tell.

    These are traces, so a few products with random signs estimate them (Hutchinson 1989), at a
    small part of an eigensolver's cost. With few columns they are exact.
    """
    columns, kept = spectrum.columns, spectrum.vectors[: spectrum.rank]
    moments, width = columns.moments, len(columns.scale)
    if len(kept) >= columns.rank_bound or len(kept) < len(spectrum.variances):
        return np.zeros(2)
    if moments.form == "variance":
        return None
    factors = 1 / (columns.scale * np.sqrt(columns.variance.sum() * columns.divisor))

    def shares_times(rows: Array) -> Array:
        rows = (rows - rows @ kept.T @ kept) * factors
        found = (rows @ moments.spread.T if moments.form == "root" else rows) @ moments.spread
        if not columns.centered:
            found += np.outer(rows @ moments.mean, moments.weight * moments.mean)
        found *= factors
        return found - found @ kept.T @ kept

    if width <= _PROBES:
        probes = np.eye(width)
    else:
        count = _PROBES if width <= _WIDE else _WIDE_PROBES
        probes = np.random.default_rng(0).choice([-1, 1], (count, width)) / np.sqrt(count)
    once = shares_times(probes)
    return np.array([(once * once).sum(), (once * shares_times(once)).sum()])
