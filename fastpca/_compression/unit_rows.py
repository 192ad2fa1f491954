"""A source whose rows are scaled to length 1, which is all that cosine similarity sees of them."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fastpca._backends import entries
from fastpca._core.types import Array, Values
from fastpca._engine.edited import Edited, float_of
from fastpca._engine.preprocess import Step
from fastpca._io.arrow import pa
from fastpca._io.base import Labelled, Source


class UnitRows(Edited):
    """With `keep_norms`, each row's length becomes its first label.

    A zero vector has no direction. Under missing="drop" it is a gap, and otherwise an error.
    """

    def __init__(self, whole: Source, *, keep_norms: bool = False, missing: str = "error") -> None:
        super().__init__(whole, _Directions("unit", keep_norms, missing == "drop"))


@dataclass(frozen=True)
class _Directions(Step):
    keep_norms: bool
    drops_zeros: bool
    on_host = True

    def measure(self, values: Values, name_row: Callable[[int], str]) -> Array:
        norms = super().measure(values, name_row)
        if (norms == 1).any():
            norms[zeros := entries.row_sums(abs(values), 1) == 0] = np.nan
            if zeros.any() and not self.drops_zeros:
                raise ValueError(
                    f"Cosine similarity is undefined for {name_row(int(zeros.argmax()))}: it is a "
                    "zero vector, which has no direction. Remove it, leave it out with "
                    "missing='drop' (--missing drop), or use the metric l2 or dot."
                )
        return norms

    def apply(self, values: Values, measures: Array, columns: slice = slice(None)) -> Values:
        rows = super().apply(values, measures, columns)
        if sparse.issparse(rows) and len(zeros := np.flatnonzero(np.isnan(measures))):
            # They may have no entry that could hold the NaN.
            marks = measures[zeros].astype(rows.dtype), (zeros, np.zeros_like(zeros))
            return rows + sparse.csr_array(marks, rows.shape)
        return rows

    def label(self, block: Labelled, measures: Array) -> "pa.Table | None":
        if not self.keep_norms:
            return block.labels
        column = pa.array(measures.astype(float_of(block.values.dtype)))
        if block.labels is None:
            return pa.table({"norm": column})
        return block.labels.add_column(0, "norm", column)
