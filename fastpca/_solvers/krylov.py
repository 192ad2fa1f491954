"""Block Lanczos with thick restarts, for any symmetric operator."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy import linalg

from fastpca._values.linalg import beyond, orthonormal
from fastpca._values.types import Array


class Ritz(NamedTuple):
    """The best approximations to the leading eigenpairs within a basis."""

    values: Array
    residuals: Array
    """The length of A·v - θ·v for each pair."""
    coordinates: Array
    basis: Array

    def vectors(self, count: int) -> Array:
        return self.coordinates[:count] @ self.basis


def iterate(
    apply: Callable[[Array], Array],
    start: Array,
    capacity: int,
    rng: np.random.Generator,
    silent_steps: int = 0,
) -> Iterator[Ritz]:
    """Apply the operator to one block of rows at a time, and yield the Ritz pairs after each.

    The basis holds at most `capacity` rows: three blocks or more, or else the whole space. The
    iteration ends only if it spans that space. A result is valid until the next is asked for.
    """
    block, width = orthonormal(start), start.shape[1]
    basis, projected = np.empty((capacity, width)), np.zeros((capacity, capacity))
    size, largest = 0, 0.0
    while True:
        newest = slice(size, size := size + len(block))
        basis[newest] = block
        image = apply(block)
        projected[newest, :size] = overlaps = image @ basis[:size].T
        largest = max(largest, np.abs(overlaps).max())
        remainder = image - overlaps @ basis[:size]
        step = min(len(start), width - size)
        is_full = size + step > capacity

        silent_steps -= 1
        if silent_steps < 0 or is_full or not step:
            values, vectors = linalg.eigh(projected[:size, :size], driver="evd", check_finite=False)
            values, coordinates = values[::-1], np.ascontiguousarray(vectors.T[::-1])
            # Only the newest block's image leaves the basis, so it alone makes the residuals.
            last = coordinates[:, newest]
            squares = np.einsum("ij,ij->i", last @ (remainder @ remainder.T), last)
            residuals = np.sqrt(np.maximum(squares, 0)) if step else np.zeros(size)
            yield Ritz(values, residuals, coordinates, basis[:size])
        if not step:
            return

        # Where the remainder has lost rank, a trace of noise gives fresh directions to go on in.
        lengths = np.linalg.norm(remainder, axis=1)
        if step < len(block) or not _independent(remainder, lengths, 1e-12 * largest):
            noise = rng.standard_normal((step, width)) * (1e-15 * largest or 1) / np.sqrt(width)
            mixed = remainder if step == len(block) else 0
            block = beyond(basis[:size], orthonormal(mixed + noise))
        else:
            block = orthonormal(remainder)
            block = orthonormal(block - (block @ basis[:size].T) @ basis[:size])
        if is_full:
            kept = min(capacity - step, max(len(start), capacity // 2))
            basis[:kept] = coordinates[:kept] @ basis[:size]
            projected[:kept, :kept] = np.diag(values[:kept])
            size = kept


def _independent(rows: Array, lengths: Array, floor: float) -> bool:
    if lengths.min() <= floor:
        return False
    return linalg.eigvalsh(rows @ rows.T)[0] > max(1e-12 * lengths.max() ** 2, floor**2)
