"""Right answers by plain NumPy, sharing no code with fastpca."""

import re
from pathlib import Path

import numpy as np
from click.testing import CliRunner
from scipy.spatial.distance import cdist

from fastpca._cli import cli
from tests.oracle import decaying

DOCS = Path(__file__).parents[2] / "docs"


def embeddings(rows=400, width=24, dtype=np.float32):
    """Rows of unequal length around a mean that matters, so that the metrics all disagree."""
    lengths = np.random.default_rng(1).uniform(0.5, 2, (rows, 1))
    return (decaying(rows, width, offset=0.1) * lengths).astype(dtype)


def unit(rows):
    rows = np.asarray(rows, np.float64)
    return rows / np.linalg.norm(rows, axis=1, keepdims=True)


def closeness(queries, rows, metric):
    queries, rows = np.asarray(queries, np.float64), np.asarray(rows, np.float64)
    return queries @ rows.T if metric == "dot" else -cdist(queries, rows, _SCIPY[metric])


_SCIPY = {"l2": "sqeuclidean", "cosine": "cosine"}


def neighbours(queries, rows, metric):
    """The 10 nearest of the other rows, where query i is row i."""
    near = closeness(queries, rows, metric)
    np.fill_diagonal(near, -np.inf)
    return np.argsort(-near, axis=1)[:, :10]


def overlap(found, true):
    return np.mean([len(set(a) & set(b)) / 10 for a, b in zip(found, true, strict=True)])


def archive_recall(archive, X):
    """Search as an index would: by distance under l2, and otherwise by inner product."""
    by = "l2" if archive.metric == "l2" else "dot"
    found = neighbours(archive.encode_queries(X), archive.vectors(), by)
    return overlap(found, neighbours(X, X, archive.metric))


def relative_error(restored, X, scale=1):
    X = np.asarray(X, np.float64)
    return (((restored - X) / scale) ** 2).sum() / (((X - X.mean(axis=0)) / scale) ** 2).sum()


def run(*words, code=0):
    result = CliRunner().invoke(cli, list(map(str, words)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def python_of(page, section=""):
    text = (DOCS / page).read_text("utf-8")
    text = text.split(f"\n## {section}\n")[1].split("\n## ")[0] if section else text
    return "\n".join(re.findall(r"```python\n(.*?)```", text, re.S))


def clustered(rows=3000, width=64):
    """A slowly falling spectrum around many centres, as a search corpus has."""
    rng, spread = np.random.default_rng(0), np.arange(1, width + 1) ** -0.25
    centres = rng.standard_normal((40, width))
    return (
        (centres[rng.integers(40, size=rows)] + rng.standard_normal((rows, width))) * spread
    ).astype("f4")
