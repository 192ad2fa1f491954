"""Block Lanczos with thick restarts, for any symmetric operator."""

from collections.abc import Callable, Iterator
from itertools import count
from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastpca._backends.algebra import Algebra
from fastpca._core.linalg import beyond, orthonormal
from fastpca._core.types import Array, Dense


class Ritz(NamedTuple):
    """The best approximations to the leading eigenpairs within a basis."""

    values: Array
    residuals: Array
    """The length of A·v - θ·v for each pair."""
    coordinates: Array
    basis: Dense
    algebra: Algebra
    steps: int

    def vectors(self, count: int) -> Array:
        return self.algebra.fetch(self.algebra.place(self.coordinates[:count]) @ self.basis)


class Pace(NamedTuple):
    """The steps before the first Ritz pairs, and between later ones. A restart also finds them."""

    first: int = 1
    then: int = 1


_EVERY_STEP = Pace()


def iterate(
    apply: Callable[[Dense], Dense],
    start: Dense,
    capacity: int,
    rng: np.random.Generator,
    algebra: Algebra,
    pace: Pace = _EVERY_STEP,
) -> Iterator[Ritz]:
    """Apply the operator to one block of rows at a time, and yield the Ritz pairs.

    The basis holds at most `capacity` rows: three blocks or more, or else the whole space. The
    iteration ends only if it spans that space. A result is valid until the next is asked for.
    """
    block, width = orthonormal(start, algebra), start.shape[1]
    basis, projected = algebra.empty(capacity, width), np.zeros((capacity, capacity))
    size, largest, due = 0, 0.0, pace.first
    for steps in count(1):
        newest = slice(size, size := size + len(block))
        basis[newest] = block
        image = apply(block)
        overlaps = image @ basis[:size].T
        remainder = image - overlaps @ basis[:size]
        projected[newest, :size] = algebra.fetch(overlaps)
        largest = max(largest, np.abs(projected[newest, :size]).max())
        leftover = algebra.fetch(remainder @ remainder.T)
        step = min(len(start), width - size)
        is_full = size + step > capacity

        if steps >= due or is_full or not step:
            due = steps + pace.then
            lower, solver = np.tril(projected[:size, :size]), algebra.for_square(size)
            values, coordinates = solver.eigenpairs(
                solver.place(lower + np.tril(lower, -1).T), size
            )
            coordinates = np.ascontiguousarray(coordinates)
            # Only the newest block's image leaves the basis, so it alone makes the residuals.
            last = coordinates[:, newest]
            squares = np.einsum("ij,ij->i", last @ leftover, last)
            residuals = np.sqrt(np.maximum(squares, 0)) if step else np.zeros(size)
            yield Ritz(values, residuals, coordinates, basis[:size], algebra, steps)
        if not step:
            return

        # Where the remainder has lost rank, a trace of noise gives fresh directions to go on in.
        if step < len(block) or not _independent(leftover, 1e-12 * largest):
            noise = algebra.noise(rng, step, width) * float((1e-15 * largest or 1) / np.sqrt(width))
            mixed = noise + remainder if step == len(block) else noise
            block = beyond(basis[:size], orthonormal(mixed, algebra), algebra)
        else:
            block = orthonormal(remainder, algebra)
            block = orthonormal(block - (block @ basis[:size].T) @ basis[:size], algebra)
        if is_full:
            kept = min(capacity - step, max(len(start), capacity // 2))
            basis[:kept] = algebra.place(coordinates[:kept]) @ basis[:size]
            projected[:kept, :kept] = np.diag(values[:kept])
            size = kept


def may_hide_copies(values: Array, block: int, room: Array) -> bool:
    """A block finds an eigenvalue no more often than it has rows, so it may have missed some.

    Values count as one if they are within `room`, and as zero if they are under it.
    """
    if block >= len(values):
        return False
    spreads = values[: 1 - block] - values[block - 1 :]
    return bool(((spreads <= room[: 1 - block]) & (values > room)[: 1 - block]).any())


def _independent(overlaps: Array, floor: float) -> bool:
    """Whether rows with these inner products all reach more than `floor` beyond the others."""
    least = max(1e-12 * overlaps.diagonal().max(), floor**2)
    return not linalg.lapack.dpotrf(overlaps - least * np.eye(len(overlaps)))[1]
