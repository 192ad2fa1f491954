"""A fit's plan. Model files store its fields, so none may go, and new ones need defaults."""

from dataclasses import dataclass

from fastpca._values.options import format_bytes
from fastpca._values.types import Products


@dataclass(frozen=True, repr=False)
class Plan:
    """How a fit is done, and why."""

    backend: str
    solver: str
    passes: int
    """Reads of the data: an estimate from `explain`, and a count after a fit."""
    peak_bytes: int
    """A bound on the memory that the fit allocates on the host."""
    reason: str
    kernels: str
    executor: str
    products: Products
    threads: int
    block_rows: int
    panel_columns: int = 0
    basis_limit: int = 0
    step_limit: int = 0

    def __repr__(self) -> str:
        spread = "Dask tasks" if self.executor == "dask" else f"{self.threads} thread(s)"
        return (
            f"backend  {self.backend} ({self.kernels} kernels, {spread})\n"
            f"solver   {self.solver} ({self.products} precision)\n"
            f"passes   {self.passes}, in blocks of {self.block_rows:,} rows\n"
            f"memory   at most {format_bytes(self.peak_bytes)}\n"
            f"reason   {self.reason}"
        )
