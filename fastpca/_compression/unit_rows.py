"""A source whose rows are scaled to length 1, which is all that cosine similarity sees of them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
from scipy import sparse

from fastpca._backends.fold import canonical, dense
from fastpca._core.model import is_single
from fastpca._core.types import Array, Values
from fastpca._io.arrow import pa
from fastpca._io.base import Labelled, Part, Source
from fastpca._io.objects.device import to_host

_BLOCK_ENTRIES = 1 << 18


class UnitRows(Source):
    """With `keep_norms`, each row's length becomes its first label."""

    def __init__(self, whole: Source, *, keep_norms: bool = False) -> None:
        self.whole, self.files, self.notes = whole, whole.files, whole.notes
        self._keep_norms, self._wrap = keep_norms, partial(_UnitPart, keep_norms=keep_norms)
        data = whole.description
        self.description = replace(
            data,
            dtype=_float(data.dtype),
            on_device=False,
            has_panels=data.has_panels and data.home != "dask",
            block_copies=data.block_copies + 1,
        )

    def lean(self) -> Source:
        return UnitRows(self.whole.lean(), keep_norms=self._keep_norms)

    def parts(self, count: int) -> list[Part]:
        return self._wrapped(self.whole.parts(count))

    def labelled_parts(self, count: int) -> list[Part]:
        return self._wrapped(self.whole.labelled_parts(count))

    def _wrapped(self, parts: list[Any]) -> list[Part]:
        if self.description.home == "dask":
            # The executor must still see each chunk, to compute it in the same graph.
            return [replace(part, open=partial(_opened, part.open, self._wrap)) for part in parts]
        return list(map(self._wrap, parts))

    def local_parts(self) -> Iterator[Part]:
        return map(self._wrap, self.whole.local_parts())

    def panel(self, start: int, stop: int) -> Values:
        return _divided(to_host(self.whole.panel(start, stop)), self._norms)

    @cached_property
    def _norms(self) -> Array:
        height = max(1, _BLOCK_ENTRIES // self.description.width)
        parts = map(_UnitPart, self.whole.local_parts())
        return np.concatenate([norms for part in parts for _, norms in part.measured(height)])


@dataclass
class _UnitPart(Part):
    whole: Part
    keep_norms: bool = False

    def __post_init__(self) -> None:
        self.rows = self.whole.rows

    def blocks(self, height: int) -> Iterator[Values]:
        return (_divided(block.values, norms) for block, norms in self.measured(height))

    def labelled_blocks(self, height: int) -> Iterator[Labelled]:
        for (values, labels), norms in self.measured(height, labelled=True):
            if self.keep_norms:
                column = pa.array(norms.astype(_float(values.dtype)))
                first = {"norm": column}
                labels = pa.table(first) if labels is None else labels.add_column(0, "norm", column)
            yield Labelled(_divided(values, norms), labels)

    def name_row(self, row: int) -> str:
        return self.whole.name_row(row)

    def measured(self, height: int, labelled: bool = False) -> Iterator[tuple[Labelled, Array]]:
        whole, start = self.whole, 0
        blocks = whole.labelled_blocks(height) if labelled else map(Labelled, whole.blocks(height))
        for values, labels in blocks:
            values = to_host(values)
            values = canonical(values) if sparse.issparse(values) else values
            yield Labelled(values, labels), self._norms(values, start)
            start += values.shape[0]

    def _norms(self, values: Values, start: int) -> Array:
        with np.errstate(over="ignore", invalid="ignore"):
            if sparse.issparse(values):
                squares = values.astype(np.float64).power(2).sum(axis=1)
            else:
                squares = np.einsum("ij,ij->i", values, values, dtype=np.float64, casting="unsafe")
        norms, largest = np.sqrt(squares), float(np.finfo(_float(values.dtype)).max)
        for row in np.flatnonzero(~((norms > 1e-150) & (norms < largest))).tolist():
            entries = dense(values[row : row + 1]).astype(np.float64)
            # Gaps and infinities stay as they are, for the fit to name or to mend.
            finite = np.isfinite(entries)
            norms[row] = np.hypot.reduce(entries[finite], initial=0) or float(not finite.all())
            if norms[row] == 0:
                raise ValueError(
                    f"Cosine similarity is undefined for {self.name_row(start + row)}: it is a "
                    "zero vector, which has no direction. Remove it, or use the metric l2 or dot."
                )
            if norms[row] > largest:
                raise ValueError(
                    f"The length of {self.name_row(start + row)} overflows. Rescale the data."
                )
        return norms


def _opened(
    open_chunk: Callable[[Values], Part], wrap: Callable[[Part], Part], chunk: Values
) -> Part:
    return wrap(open_chunk(chunk))


def _float(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.float32 if is_single(dtype) else np.float64)


def _divided(values: Values, norms: Array) -> Values:
    norms = norms.astype(_float(values.dtype))
    if not sparse.issparse(values):
        return np.divide(values, norms[:, None], dtype=norms.dtype)
    rows = sparse.csr_array(values).astype(norms.dtype)
    rows.data /= np.repeat(norms, np.diff(rows.indptr))
    return rows
