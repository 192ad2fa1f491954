"""The current GPU: its traits, its memory, and launching the kernels of kernels.cu on it."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import cupy
import numpy as np

from fastpca._values.errors import MemoryLimitError
from fastpca._values.options import format_bytes
from fastpca._values.types import Array, Values

T = TypeVar("T")

GAINS = 256
"""The length of the table of gains, which the kernels are compiled with."""

_BLOCK_THREADS = 256
_INTEGERS = {1: "char", 2: "short", 4: "int", 8: "long long"}
_FLOATS = {2: "Half", 4: "float", 8: "double"}


class Card(NamedTuple):
    threads: int
    """How many run at once."""
    quick_doubles: bool
    """Whether float64 is about as fast as float32. Consumer cards take 32 to 64 times longer."""


def card() -> Card:
    return _card(cupy.cuda.runtime.getDevice())


@cache
def _card(device: int) -> Card:
    # As attributes, since CUDA 13 took the ratio out of the device's properties.
    runtime = cupy.cuda.runtime
    processors = runtime.deviceGetAttribute(runtime.cudaDevAttrMultiProcessorCount, device)
    threads = runtime.deviceGetAttribute(runtime.cudaDevAttrMaxThreadsPerMultiProcessor, device)
    ratio = runtime.deviceGetAttribute(runtime.cudaDevAttrSingleToDoublePrecisionPerfRatio, device)
    return Card(processors * threads, ratio <= 4)


def free_bytes() -> int:
    """What CuPy could still allocate, counting the blocks that its pool has cached."""
    pool = cupy.get_default_memory_pool()
    free = cupy.cuda.runtime.memGetInfo()[0] + pool.free_bytes()
    limit = pool.get_limit()
    return max(0, min(free, limit - pool.used_bytes()) if limit else free)


def shrinking(allocate: Callable[[int], T], size: int, least: int = 1) -> tuple[T, int]:
    """Allocate for `size`, halving it for as long as memory runs out. Return the size reached."""
    while True:
        try:
            return allocate(size), size
        except MemoryError:
            if size <= least:
                raise exhausted() from None
            size = max(least, size // 2)


def exhausted() -> MemoryLimitError:
    return MemoryLimitError(
        f"The GPU has {format_bytes(free_bytes())} free, too little even for the smallest blocks. "
        "Free some, use svd_solver='randomized' with few components, or use backend='numba'."
    )


def upload(array: Array, dtype: Any = np.float64) -> Values:
    """Copy a small array to the device. `cupy.asarray` would pin, and keep, a buffer for it."""
    copy = cupy.empty(array.shape, dtype)
    copy.set(np.ascontiguousarray(array, dtype))
    return copy


def is_by_column(block: Values) -> bool:
    """Whether the entries of a column lie closer together than those of a row."""
    return min(block.shape) > 1 and abs(block.strides[0]) < abs(block.strides[1])


def walk(block: Values, lanes: int) -> tuple[Any, ...]:
    """Return the leading arguments of a kernel that reads a block of any layout where it lies."""
    steps = (stride // block.itemsize for stride in block.strides)
    return block, *steps, *block.shape, lanes, is_by_column(block)


def lane_count(width: int) -> int:
    """The threads for each column that keep the card busy."""
    return max(1, card().threads // width)


def launch(
    name: str, threads: int, *arguments: Any, given: Any = np.float64, work: Any = np.float64
) -> None:
    """Run a kernel on the current stream. None stands for a null pointer."""
    kernel = _kernel(name, np.dtype(given), np.dtype(work))
    kernel((-(-threads // _BLOCK_THREADS),), (_BLOCK_THREADS,), tuple(map(_argument, arguments)))


def _argument(value: Any) -> Any:
    if value is None:
        return np.uint64(0)
    return np.int64(value) if isinstance(value, int | np.integer) else value


@cache
def _kernel(name: str, given: np.dtype[Any], work: np.dtype[Any]) -> Any:
    return cupy.RawKernel(source(given, work), name)


def source(given: np.dtype[Any], work: np.dtype[Any]) -> str:
    macros = {"INPUT": _c_type(given), "WORK": _c_type(work), "GAINS": GAINS}
    lines = [f"#define {name} {value}\n" for name, value in macros.items()]
    return "".join(lines) + Path(__file__).with_name("kernels.cu").read_text()


def _c_type(dtype: np.dtype[Any]) -> str:
    if dtype.kind == "f":
        return _FLOATS[dtype.itemsize]
    return f"{'signed' if dtype.kind == 'i' else 'unsigned'} {_INTEGERS[dtype.itemsize]}"
