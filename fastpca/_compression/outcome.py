"""What compressing achieved, and whether PCA was worth it."""

from collections.abc import Iterator
from dataclasses import dataclass

from fastpca._core.options import format_bytes
from fastpca._system.display import html_table

# Recall from 1,000 queries is good to about 0.01, so this is a difference that a user would feel.
_MUCH_BETTER = 0.05


@dataclass(frozen=True, repr=False)
class Compression:
    """What `compress` returns: the sizes and the quality of the archive.

    Attributes
    ----------
    n_samples, n_features, n_components : int
        The rows that are stored, their columns, and the codes for each.
    dtype : {"int8", "float16", "float32"}
        The type of the codes.
    input_bytes : int
        The size of the input's files or, for an array, of its values.
    output_bytes, model_bytes : int
        The size of the archive with its labels, and the model's share of that.
    reconstruction_error : float
        The restored rows' squared error over the total variation, rounding to codes included.
    metric : {None, "l2", "cosine", "dot"}
        Without one, the attributes below are None.
    recall : float
        The share of each query's 10 true neighbours that a search of the archive finds.
    recall_without_pca : float
        The same for one byte a column, with no PCA.
    bytes_without_pca : int
        The size of such a file.
    n_queries : int
        How many of the rows served as queries.
    advice : str or None
        Why skipping PCA would be better, if it would.

    Examples
    --------
    >>> import tempfile, fastpca
    >>> from sklearn.datasets import load_iris
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     done = fastpca.compress(load_iris().data, f"{folder}/iris.parquet", 2)
    >>> done.n_samples, done.n_components, round(done.reconstruction_error, 2)
    (150, 2, 0.02)
    """

    n_samples: int
    n_features: int
    n_components: int
    dtype: str
    input_bytes: int
    output_bytes: int
    model_bytes: int
    reconstruction_error: float
    metric: str | None = None
    recall: float | None = None
    recall_without_pca: float | None = None
    bytes_without_pca: int | None = None
    n_queries: int | None = None

    @property
    def advice(self) -> str | None:
        """Why skipping PCA would be better, if it would."""
        if self.recall is None or self.recall_without_pca is None or not self.bytes_without_pca:
            return None
        gain = self.recall_without_pca - self.recall
        cost = self.bytes_without_pca / self.output_bytes
        if gain >= 0 and cost <= 1:
            return "Skip PCA: int8 with no PCA is smaller, and its recall is at least as high."
        if gain >= _MUCH_BETTER and cost <= 2:
            return (
                f"It may be better to skip PCA: int8 alone gains {gain:.2f} in recall, at "
                f"{cost:.1f} times the size."
            )
        if gain > -_MUCH_BETTER and cost <= 1 / 2:
            return (
                f"It may be better to skip PCA: int8 alone is {1 / cost:.1f} times smaller, and "
                f"loses only {-gain:.3f} in recall."
            )
        return None

    def __repr__(self) -> str:
        return "\n".join(f"{name:<9}{text}" for name, text in self._facts())

    def _repr_html_(self) -> str:
        return html_table("Compression", self._facts())

    def _facts(self) -> Iterator[tuple[str, str]]:
        ratio = self.input_bytes / self.output_bytes
        change = f"{ratio:.2f} times smaller" if ratio >= 1 else f"{1 / ratio:.2f} times larger"
        codes = f"{self.n_components:,} {self.dtype} codes"
        yield "rows", f"{self.n_samples:,}, from {self.n_features:,} columns to {codes}"
        sizes = f"{format_bytes(self.input_bytes)} to {format_bytes(self.output_bytes)}"
        yield "size", f"{sizes}, {change}; the model takes {format_bytes(self.model_bytes)} of that"
        yield "error", f"{self.reconstruction_error:.4g} of the variation"
        if self.metric:
            queries, size = f"{self.n_queries:,} queries", format_bytes(self.bytes_without_pca or 0)
            yield "recall", f"{self.recall:.3f} of the 10 nearest by {self.metric}, on {queries}"
            yield "", f"{self.recall_without_pca:.3f} for int8 with no PCA, in {size}"
        if self.advice:
            yield "advice", self.advice


Outcome = Compression
"""The name under which version 0.1.0 pickled it."""
