"""Solvers: each turns a centred matrix into a spectrum, and states what that takes."""

from fastpca._solvers.arpack import Arpack
from fastpca._solvers.base import Solver
from fastpca._solvers.covariance import Covariance
from fastpca._solvers.full import Full
from fastpca._solvers.gram import Gram
from fastpca._solvers.randomized import Randomized

SOLVERS: dict[str, Solver] = {
    solver.name: solver for solver in (Covariance(), Gram(), Full(), Randomized(), Arpack())
}
