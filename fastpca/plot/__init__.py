"""Plots of a fitted model. Each takes `ax=`, or makes a figure, and returns Matplotlib axes."""

from fastpca._system.extras import require

require("matplotlib", "plot")

from fastpca.plot._columns import contributions, correlations  # noqa: E402
from fastpca.plot._components import loadings, scree  # noqa: E402
from fastpca.plot._images import eigenfaces, reconstructions  # noqa: E402
from fastpca.plot._limits import k_distances, outliers  # noqa: E402
from fastpca.plot._maps import biplot, clusters, scores  # noqa: E402

__all__ = [
    "biplot",
    "clusters",
    "contributions",
    "correlations",
    "eigenfaces",
    "k_distances",
    "loadings",
    "outliers",
    "reconstructions",
    "scores",
    "scree",
]
