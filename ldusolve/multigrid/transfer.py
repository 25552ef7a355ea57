"""The sums that lead from one level to the next, and back."""

from functools import partial

import numpy as np

from ..program.engine import Engine
from ..program.operands import Combination, Matrix, Vector
from ..program.recorder import Recorder
from ..storage.slices import Placed
from ..storage.summation import Prolongation, Summation
from .aggregation import Aggregates
from .galerkin import plan_product
from .level import Transfer


class PiecewiseConstant(Transfer):
    """`P` gives each fine cell its parent's value, for each of its unknowns."""

    def __init__(
        self, engine: Engine, fine: Placed, coarse: Placed, aggregates: Aggregates
    ) -> None:
        gathers = fine.layout.halo.is_split and not coarse.layout.halo.is_split
        n, count, size = fine.layout.n_rows, coarse.layout.n_rows, fine.layout.block_size
        summation = partial(Summation, engine, dtype=np.float32, shared=gathers)
        plan = plan_product(fine, coarse, aggregates, engine)
        self.prolongation = Prolongation(engine, aggregates.parents, n, count, size)
        self.restriction = summation(aggregates.members, n, width=size)
        self.product = summation(plan, fine.layout.n_values, width=size**2)

    def restrict(
        self,
        k: Recorder,
        out: Vector,
        fine: Vector,
        weight: Vector | None = None,
        weighted: Vector | None = None,
    ) -> None:
        self.restriction.apply(k, out, fine, weight, weighted)

    def prolong(self, k: Recorder, fine: Vector, coarse: Combination) -> None:
        self.prolongation.apply(k, fine, coarse)

    def project(self, k: Recorder, coarse: Matrix, fine: Matrix) -> None:
        self.product.apply(k, coarse.values, fine.values)
