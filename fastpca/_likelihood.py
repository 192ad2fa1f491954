"""How well a model explains data: the projection error, and probabilistic PCA."""

from collections.abc import Iterator

import numpy as np

from fastpca._backends.fold import dense
from fastpca._matrix import gaps
from fastpca._sources.base import Source
from fastpca._transform import to_host
from fastpca._values.model import Model
from fastpca._values.options import Options
from fastpca._values.types import Array

_BLOCK_ENTRIES = 1 << 18


def _split(model: Model, source: Source, options: Options) -> Iterator[tuple[Array, Array]]:
    """Yield, block by block, the plain scores and the squared length of what they leave out."""
    components = model.components.astype(np.float64)
    for part in source.local_parts():
        start = 0
        for block in part.blocks(max(16, _BLOCK_ENTRIES // model.width)):
            values = dense(to_host(block))
            if found := gaps.first_unusable(values, gaps_allowed=options.missing != "error"):
                row, column, value = found
                place = part.name_row(start + row)
                raise ValueError(gaps.describe(value, place, column, model.names))
            if options.missing == "mean":
                values = gaps.filled(values, model.mean)
            rows = (values - model.center) / model.scale
            scores = rows @ components.T
            rows -= scores @ components
            start += len(rows)
            yield scores, np.einsum("ij,ij->i", rows, rows)


def reconstruction_error(model: Model, source: Source, options: Options) -> float:
    lost = kept = 0.0
    for scores, left_out in _split(model, source, options):
        lost, kept = lost + np.nansum(left_out), kept + np.nansum(scores**2)
    return float(lost / (lost + kept)) if lost else 0.0


def log_likelihoods(model: Model, source: Source, options: Options) -> Array:
    variances, noise = _variances(model)
    constant = model.width * np.log(2 * np.pi) + np.log(variances).sum()
    constant += (model.width - model.count) * np.log(noise) + 2 * np.log(model.scale).sum()
    distances = [
        scores**2 @ (1 / variances) + (left_out / noise if model.count < model.width else 0)
        for scores, left_out in _split(model, source, options)
    ]
    return -(np.concatenate([[], *distances]) + constant) / 2


def covariance(model: Model) -> Array:
    noise = model.noise_variance
    return _in_units(model, np.maximum(model.variances, noise), noise, model.scale)


def precision(model: Model) -> Array:
    variances, noise = _variances(model)
    rest = 1 / noise if model.count < model.width else 0
    return _in_units(model, 1 / variances, rest, 1 / model.scale)


def _variances(model: Model) -> tuple[Array, float]:
    """The variances along and across the components, kept off zero so that densities are finite."""
    floor = np.finfo(float).eps ** 2 * (model.total_variance or 1)
    noise = max(model.noise_variance, floor)
    return np.maximum(model.variances, noise), noise


def _in_units(model: Model, along: Array, across: float, scale: Array) -> Array:
    components = model.components.astype(np.float64)
    matrix = (components.T * (along - across)) @ components + across * np.eye(model.width)
    return (matrix * scale * scale[:, None]).astype(model.components.dtype)
