"""Block Krylov on the data: O(ndk) a pass, no d x d matrix, and it stops on its residuals."""

import numpy as np

from fastpca._backends.threads import serial_blas
from fastpca._matrix.centered import CenteredMatrix
from fastpca._planner.costs import FIRST_GUESS, basis_size, block_size
from fastpca._solvers import krylov
from fastpca._values.errors import MemoryLimitError
from fastpca._values.plan import Plan
from fastpca._values.spectrum import NOISE, Spectrum, count_for_fraction, known_count
from fastpca._values.types import Array

_TOLERANCE = 1e-5


def solve(matrix: CenteredMatrix, plan: Plan) -> Spectrum:
    columns, options, rng = matrix.columns, matrix.options, matrix.options.generator()
    most, total = columns.most_components, columns.variance.sum()
    room = known_count(columns, options) or min(FIRST_GUESS, most)
    tolerance, fixed = options.tol or _TOLERANCE, options.iterated_power != "auto"
    limit = int(options.iterated_power) + 1 if fixed else plan.step_limit
    found, steps = np.zeros((0, matrix.width)), 0
    while True:
        block = min(block_size(room, options.n_oversamples), matrix.width)
        capacity = _capacity(block, matrix.width, plan)
        start = np.vstack([found, rng.standard_normal((block - len(found), matrix.width))])
        steps = 0 if fixed else steps
        with serial_blas(when=plan.threads > 1):
            for ritz in krylov.iterate(matrix.covariance_times, start, capacity, rng):
                steps += 1
                count = room
                if options.fraction is not None:
                    count = min(count_for_fraction(ritz.values, total, options.fraction), most)
                noise = NOISE[matrix.products] * ritz.values[0]
                if matrix.products != "double":
                    noise /= np.sqrt(matrix.width)  # Rounding spreads over all directions.
                error = _errors(ritz, block, noise)[: min(count, room)].max()
                # A block that proves too small need not converge before it is widened.
                if steps >= limit or (
                    not fixed and error <= (tolerance if count <= room else 1e-2)
                ):
                    break
        if count <= room or (steps >= limit and not fixed):
            break
        found, room = ritz.vectors(block), min(max(2 * room, min(count, 4 * room)), most)

    shortfall = None
    if count > room or (error > tolerance and not fixed):
        shortfall = (
            f"The randomized solver stopped after {steps} iterations with variances good to about "
            f"{error:.1e}, not {tolerance:.0e}. Raise n_oversamples, or use a direct solver."
        )
    count = min(count, room)
    values = np.maximum(ritz.values[:count], 0)
    residuals = ritz.residuals[:count] / np.maximum(values, noise or 1)
    return Spectrum(
        columns, values, ritz.vectors(count), np.full(count, noise), residuals, shortfall
    )


def _errors(ritz: krylov.Ritz, block: int, noise: float) -> Array:
    """Estimate each variance's error, relative to itself.

    A Ritz value is off by at most its residual r, and by at most r²/gap, where the gap reaches
    down to what the block has not captured.
    """
    values, residuals = ritz.values[:block], ritz.residuals[:block]
    edge = min(block, len(ritz.values) - 1)
    gaps = np.maximum(values - ritz.values[edge], residuals)
    errors = np.divide(residuals**2, gaps, out=np.zeros(block), where=residuals > noise)
    return errors / np.maximum(values, noise or 1)


def _capacity(block: int, width: int, plan: Plan) -> int:
    capacity = min(basis_size(block, width), plan.basis_limit)
    if capacity < min(3 * block, width):
        raise MemoryLimitError(
            f"This share of the variance takes more than {block // 2} components, which do not "
            "fit in memory. Raise memory_limit, or ask for a smaller fraction."
        )
    return capacity
