"""What compressing achieved, and whether PCA was worth it."""

from dataclasses import dataclass

from fastpca._values.options import format_bytes

# Recall from 1,000 queries is good to about 0.01, so this is a difference that a user would feel.
_MUCH_BETTER = 0.05


@dataclass(frozen=True, repr=False)
class Outcome:
    """The sizes and the quality of an archive. It prints well."""

    n_samples: int
    n_features: int
    n_components: int
    dtype: str
    input_bytes: int
    """The size of the input's files or, for an array, of its values."""
    output_bytes: int
    """The size of the archive, with its model and labels."""
    model_bytes: int
    reconstruction_error: float
    """The restored rows' squared error over the total variation, rounding to codes included."""
    metric: str | None = None
    recall: float | None = None
    """The share of each query's 10 true neighbours that a search of the archive finds."""
    recall_without_pca: float | None = None
    """The same for one byte a column, with no PCA."""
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
        ratio = self.input_bytes / self.output_bytes
        change = f"{ratio:.2f} times smaller" if ratio >= 1 else f"{1 / ratio:.2f} times larger"
        lines = [
            f"rows     {self.n_samples:,}, from {self.n_features:,} columns to "
            f"{self.n_components:,} {self.dtype} codes",
            f"size     {format_bytes(self.input_bytes)} to {format_bytes(self.output_bytes)}, "
            f"{change}; the model takes {format_bytes(self.model_bytes)} of that",
            f"error    {self.reconstruction_error:.4g} of the variation",
        ]
        if self.metric:
            lines += [
                f"recall   {self.recall:.3f} of the 10 nearest by {self.metric}, on "
                f"{self.n_queries:,} queries",
                f"         {self.recall_without_pca:.3f} for int8 with no PCA, in "
                f"{format_bytes(self.bytes_without_pca or 0)}",
            ]
        if self.advice:
            lines.append(f"advice   {self.advice}")
        return "\n".join(lines)
