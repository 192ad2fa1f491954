"""Arrays in memory, dense or sparse."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from fastpca._core.description import Description
from fastpca._core.types import Values
from fastpca._io.base import Part, Source, even_ranges


def check_shape(shape: tuple[int, ...]) -> None:
    """Refuse what is not a matrix, in the words that scikit-learn's users know."""
    if len(shape) < 2:
        raise ValueError(
            f"Expected 2D array, got {len(shape)}D array instead. Reshape your data with "
            "X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row."
        )
    if len(shape) > 2:
        raise ValueError(
            f"Expected 2D array, got shape {shape}. Flatten each row with X.reshape(len(X), -1)."
        )
    if shape[1] == 0:
        raise ValueError(
            f"The input has 0 feature(s) (shape={shape}) while a minimum of 1 is required."
        )


def check_dtype(dtype: np.dtype) -> None:
    if dtype.kind == "c":
        raise ValueError("Complex data not supported: PCA needs real numbers.")
    if dtype.kind not in "biuf":
        raise ValueError(f"PCA needs real numbers, but the input has dtype {dtype}.")


def as_matrix(data: Values) -> Values:
    """Return host data as a 2-D real array or CSR array, without a copy where it is one."""
    if sparse.issparse(data):
        check_shape(data.shape)
        matrix = sparse.csr_array(data)
    else:
        if np.ma.is_masked(data):
            data = data.astype(np.result_type(data.dtype, np.float32)).filled(np.nan)
        matrix = np.asarray(data)
        if matrix.dtype == object:
            matrix = matrix.astype(np.float64)
        check_shape(matrix.shape)
    check_dtype(matrix.dtype)
    return matrix


def row_range(matrix: Values, start: int, stop: int) -> Values:
    """Return a view of some rows. Slicing a CSR array would copy them."""
    if not sparse.issparse(matrix):
        return matrix[start:stop]
    pointers = matrix.indptr[start : stop + 1]
    stored = slice(pointers[0], pointers[-1])
    # The constructor copies views of larger arrays, so they are attached afterwards.
    rows = sparse.csr_array((len(pointers) - 1, matrix.shape[1]), dtype=matrix.dtype)
    rows.data, rows.indices = matrix.data[stored], matrix.indices[stored]
    rows.indptr = pointers - pointers[0]
    return rows


@dataclass
class ArrayPart(Part):
    matrix: Values
    start: int = 0
    place: str = ""
    """What follows a row's number in a message, such as " of chunk 3"."""

    def __post_init__(self) -> None:
        self.rows = self.matrix.shape[0]

    def blocks(self, height: int) -> Iterator[Values]:
        for start in range(0, self.matrix.shape[0], height):
            yield row_range(self.matrix, start, start + height)

    def name_row(self, row: int) -> str:
        return f"row {self.start + row}{self.place}"


class ArraySource(Source):
    """A matrix that is used where it lies. It comes from `as_matrix`, or is as good."""

    def __init__(self, matrix: Values, names: tuple[str, ...] | None = None) -> None:
        self.matrix = matrix
        rows, width = matrix.shape
        self.description = Description(
            rows,
            width,
            matrix.dtype,
            "memory",
            names,
            density=matrix.nnz / max(1, rows * width) if hasattr(matrix, "nnz") else None,
            has_panels=True,
        )

    def parts(self, count: int) -> list[Part]:
        return [
            ArrayPart(row_range(self.matrix, start, stop), start)
            for start, stop in even_ranges(self.matrix.shape[0], count)
        ]

    def panel(self, start: int, stop: int) -> Values:
        return self.matrix[:, start:stop]
