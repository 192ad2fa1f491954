"""A source whose rows are scaled to length 1, which is all that cosine similarity sees of them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from fastpca._backends import entries
from fastpca._core.types import Array, Values
from fastpca._engine.edited import Edited, float_of
from fastpca._engine.preprocess import Step
from fastpca._io.arrow import pa
from fastpca._io.base import Labelled, Source


class UnitRows(Edited):
    """With `keep_norms`, each row's length becomes its first label."""

    def __init__(self, whole: Source, *, keep_norms: bool = False) -> None:
        super().__init__(whole, _Directions("unit", keep_norms))


@dataclass(frozen=True)
class _Directions(Step):
    keep_norms: bool
    on_host = True

    def measure(self, values: Values, name_row: Callable[[int], str]) -> Array:
        norms = super().measure(values, name_row)
        if (norms == 1).any():
            for row in np.flatnonzero(entries.row_sums(abs(values), 1) == 0).tolist():
                raise ValueError(
                    f"Cosine similarity is undefined for {name_row(row)}: it is a zero vector, "
                    "which has no direction. Remove it, or use the metric l2 or dot."
                )
        return norms

    def label(self, block: Labelled, measures: Array) -> "pa.Table | None":
        if not self.keep_norms:
            return block.labels
        column = pa.array(measures.astype(float_of(block.values.dtype)))
        if block.labels is None:
            return pa.table({"norm": column})
        return block.labels.add_column(0, "norm", column)
