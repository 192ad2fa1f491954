"""Matrix products through cuBLAS's own entry points.

CuPy's `@` follows CUPY_TF32 and cannot add in place, and its `syrk` misreads strided blocks. Here
each call names its arithmetic, and takes an operand in either order without copying it.
"""

from typing import Any

import cupy
import numpy as np

from fastpca._values.types import Values

# From cublas_api.h and library_types.h.
_PLAIN, _TRANSPOSED = 0, 1
_LOWER = 0
_DEFAULT_ALGORITHM = -1
_DATA_TYPES = {4: 0, 8: 1}
_COMPUTE_TYPES = {4: 68, 8: 70}
_COMPUTE_TF32 = 77

# cuBLAS reads its factors through host addresses, so these live for good.
_ZERO_AND_ONE = {size: np.array([0, 1], f"f{size}") for size in (4, 8)}


def multiply(left: Values, right: Values, out: Values, add: bool = False) -> Values:
    """Put left @ right in `out`, or add it."""
    if _layout(out)[0] == _TRANSPOSED:
        multiply(right.T, left.T, out.T, add)
        return out
    size = out.itemsize
    # cuBLAS is column-major, so it sees the transposes and forms outᵀ = rightᵀ·leftᵀ.
    (left_order, left_step), (right_order, right_step) = _layout(left), _layout(right)
    cupy.cuda.cublas.gemmEx(
        cupy.cuda.device.get_cublas_handle(),
        *(right_order, left_order, right.shape[1], left.shape[0], left.shape[1]),
        _factor(1, size),
        *(right.data.ptr, _DATA_TYPES[size], right_step),
        *(left.data.ptr, _DATA_TYPES[size], left_step),
        _factor(add, size),
        *(out.data.ptr, _DATA_TYPES[size], _layout(out)[1]),
        _COMPUTE_TYPES[size],
        _DEFAULT_ALGORITHM,
    )
    return out


def multiply_runs(left: Values, right: Values, run: int, out: Values, tf32: bool = False) -> None:
    """Put leftᵀ·right for each `run` rows, one product after another, in the flat `out`."""
    size, height, width = out.itemsize, left.shape[1], right.shape[1]
    (left_order, left_step), (right_order, right_step) = _layout(left.T), _layout(right)
    cupy.cuda.cublas.gemmStridedBatchedEx(
        cupy.cuda.device.get_cublas_handle(),
        *(right_order, left_order, width, height, run),
        _factor(1, size),
        *(right.data.ptr, _DATA_TYPES[size], right_step, run * right.strides[0] // size),
        *(left.data.ptr, _DATA_TYPES[size], left_step, run * left.strides[0] // size),
        _factor(0, size),
        *(out.data.ptr, _DATA_TYPES[size], width, height * width),
        len(left) // run,
        _COMPUTE_TF32 if tf32 else _COMPUTE_TYPES[size],
        _DEFAULT_ALGORITHM,
    )


def add_upper_square(rows: Values, out: Values) -> None:
    """Add the upper triangle of rowsᵀ·rows to a float64 matrix in C order."""
    order, step = _layout(rows)
    cupy.cuda.cublas.dsyrk(
        cupy.cuda.device.get_cublas_handle(),
        *(_LOWER, order, rows.shape[1], len(rows)),
        *(_factor(1, 8), rows.data.ptr, step),
        *(_factor(1, 8), out.data.ptr, rows.shape[1]),
    )


def column_sums(matrix: Values) -> Values:
    """`sum(axis=0)` would leave most of the card idle on a tall float64 matrix."""
    if len(matrix) == 1:
        return matrix[0]
    return multiply(cupy.ones((1, len(matrix))), matrix, cupy.empty((1, matrix.shape[1])))[0]


def _layout(matrix: Values) -> tuple[int, int]:
    """Return the operation and the leading dimension by which cuBLAS finds the transpose."""
    rows, columns = matrix.shape
    row_step, column_step = (stride // matrix.itemsize for stride in matrix.strides)
    # The stride of an axis of length 1 can be anything.
    if columns == 1 or column_step == 1:
        return _PLAIN, row_step if rows > 1 else columns
    return _TRANSPOSED, column_step


def _factor(value: Any, size: int) -> int:
    return _ZERO_AND_ONE[size].ctypes.data + int(value) * size
