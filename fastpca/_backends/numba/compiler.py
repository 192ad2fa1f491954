"""Turns a function in the vector language into machine code, through Numba and its disk cache."""

import hashlib
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from threading import Lock
from types import FunctionType
from typing import Any, NamedTuple

import numpy as np
from numba import config, njit, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

from fastpca._backends.numba.processor import target
from fastpca._backends.numba.simd import Value, View, builder
from fastpca._core.types import Array

_compiling = Lock()


class _ArrayKind(NamedTuple):
    dtype: str
    ndim: int
    axis: int


def adjacent_axis(array: Array) -> int | None:
    """Return the last axis along which elements lie side by side."""
    for axis in reversed(range(array.ndim)):
        if array.strides[axis] == array.itemsize or array.shape[axis] <= 1:
            return axis
    return None


def kernel(emit: Callable[..., None]) -> Callable[..., None]:
    """Compile `emit` on first use, for each kind of arguments. The result releases the GIL.

    Arrays arrive as `View`s and integers as `Value`s. None and keywords are compile-time constants.
    """

    def call(*arguments: Array | int | None, **constants: Any) -> None:
        kinds: list[Any] = []
        words: list[int] = []
        for argument in arguments:
            if isinstance(argument, np.ndarray):
                axis = adjacent_axis(argument)
                assert axis is not None
                kinds.append(_ArrayKind(argument.dtype.str, argument.ndim, axis))
                words += argument.ctypes.data, *argument.shape, *argument.strides
            else:
                kinds.append(None if argument is None else "integer")
                words.append(argument or 0)
        with _compiling:
            compiled = _compiled(emit, tuple(kinds), tuple(constants.items()), len(words), target())
        compiled(tuple(words))

    return call


def _entry(words: tuple[int, ...]) -> None:
    """The one function that Numba sees. Each kernel is a copy of it with its own `_body`."""
    _body(words)


_body: Any = None


@cache
def _compiled(emit: Any, kinds: Any, constants: Any, count: int, shape: Any) -> Any:
    signature = types.void(types.UniTuple(types.int64, count))

    def generate(context: Any, code: Any, signature: Any, arguments: Any) -> None:
        builder.set(code)
        words = (
            Value(word, np.dtype(np.int64)) for word in cgutils.unpack_tuple(code, arguments[0])
        )
        emit(*[_argument(kind, words) for kind in kinds], **dict(constants))

    body = intrinsic(lambda context, words: (signature, generate))
    entry = FunctionType(_entry.__code__, {"__name__": __name__, "_body": body})
    # Numba names cache files after the function. With a name of its own for each variant, source
    # and processor, processes that compile at once can never mix up one another's files.
    variant = hashlib.sha256(repr((kinds, constants, shape, _build())).encode()).hexdigest()
    entry.__qualname__ = f"{emit.__name__}_{variant[:20]}"
    try:
        return njit(signature, nogil=True, cache=True)(entry)
    except Exception:  # No folder is writable, the disk is full, or a cached file is damaged.
        return njit(signature, nogil=True)(entry)


def _argument(kind: Any, words: Iterator[Value]) -> Any:
    first = next(words)
    if not isinstance(kind, _ArrayKind):
        return first if kind else None
    shape, strides = ([next(words) for _ in range(kind.ndim)] for _ in range(2))
    return View(first, np.dtype(kind.dtype), shape, strides, kind.axis)


@cache
def _build() -> tuple[Any, ...]:
    sources = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    chosen = [getattr(config, name) for name in ("CPU_NAME", "CPU_FEATURES")]
    return hashlib.sha256(sources).hexdigest(), get_host_cpu_features(), *chosen
