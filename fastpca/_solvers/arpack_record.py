from fastpca._backends.rates import Rates
from fastpca._solvers.base import Footprint, Job, Operator, Solver
from fastpca._solvers.randomized import basis_footprint
from fastpca._values.plan import Plan
from fastpca._values.spectrum import Spectrum
from fastpca._values.types import Products


class Arpack(Solver):
    name, reason = "arpack", "it needs the least memory"
    iterative, routine = True, False

    def passes(self, job: Job) -> int:
        return 40 + 4 * job.kept

    def seconds(self, job: Job, rates: Rates, products: Products) -> float:
        return 2 * rates.reading(job.data, job.rows, self.passes(job))

    def basis_range(self, job: Job) -> tuple[int, int]:
        return (2 * job.kept + 20,) * 2

    def footprint(self, job: Job, height: int, basis: int) -> Footprint:
        return basis_footprint(job, job.kept, height, basis)

    def solve(self, matrix: Operator, plan: Plan) -> Spectrum:
        from fastpca._solvers.arpack import solve

        return solve(matrix, plan)
