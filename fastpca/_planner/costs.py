from fastpca._solvers.base import FIRST_GUESS  # noqa: F401
