"""The threads of BLAS: how many there may be, and keeping them out of the way."""

import functools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import repeat
from threading import Lock, get_ident

from threadpoolctl import LibController, ThreadpoolController

from fastpca._system.machine import cores

_limiting = Lock()
_unlimited: dict[int | None, list[int]] = {}
"""Under `serial_blas`: the thread that may lift it, with each library's count of threads before."""


@functools.cache
def _libraries() -> list[LibController]:
    """NumPy and SciPy may each bring a BLAS, with threads of its own."""
    return list(ThreadpoolController().select(user_api="blas").lib_controllers)


def _counts() -> list[int]:
    return [library.get_num_threads() or 1 for library in _libraries()]


def _set_counts(counts: Iterable[int]) -> None:
    for library, count in zip(_libraries(), counts, strict=False):
        library.set_num_threads(count)


def thread_count() -> int:
    """Use as many threads as BLAS may, so that OMP_NUM_THREADS and threadpoolctl rule us too."""
    [counts] = list(_unlimited.values()) or [_counts()]
    return min([cores(), *counts])


@contextmanager
def serial_blas(when: bool = True, *, firm: bool = False) -> Iterator[None]:
    """Keep BLAS in its caller's thread. Its own threads would fight ours, even by idling.

    If it is `firm`, `threaded_blas` does not lift it.
    """
    # The limit is process-wide: a second holder would restore the first one's 1 for good.
    if not (when and _limiting.acquire(blocking=False)):
        yield
        return
    holder = None if firm else get_ident()
    try:
        _unlimited[holder] = _counts()
        _set_counts(repeat(1))
        yield
    finally:
        _set_counts(_unlimited.get(holder, ()))
        _unlimited.clear()
        _limiting.release()


@contextmanager
def threaded_blas(when: bool = True) -> Iterator[None]:
    """Lift this thread's own `serial_blas`, for work in one library that is worth its threads."""
    if not (when and (counts := _unlimited.get(get_ident()))):
        yield
        return
    try:
        _set_counts(counts)
        yield
    finally:
        _set_counts(repeat(1))
