"""The sums that lead from one level to the next, and back."""

import numpy as np

from ..program.engine import Engine
from ..program.operations import Combination, Matrix, Vector
from ..program.recorder import Recorder
from ..storage.slices import Placed
from ..storage.summation import Prolongation, Summation
from .aggregation import Aggregates
from .galerkin import plan_product
from .level import Transfer


class PiecewiseConstant(Transfer):
    """`P` gives each fine cell its parent's value."""

    def __init__(
        self, engine: Engine, fine: Placed, coarse: Placed, aggregates: Aggregates
    ) -> None:
        gathers = fine.layout.halo.is_split and not coarse.layout.halo.is_split
        n, count = fine.layout.n_rows, coarse.layout.n_rows
        plan = plan_product(fine, coarse, aggregates, engine)
        self.prolongation = Prolongation(engine, aggregates.parents, n, count)
        self.restriction = Summation(engine, aggregates.members, n, np.float32, shared=gathers)
        self.product = Summation(engine, plan, fine.layout.n_values, np.float32, shared=gathers)

    def restrict(
        self, k: Recorder, out: Vector, fine: Vector, weight: Vector, weighted: Vector
    ) -> None:
        self.restriction.apply(k, out, fine, weight, weighted)

    def prolong(self, k: Recorder, fine: Vector, coarse: Combination) -> None:
        self.prolongation.apply(k, fine, coarse)

    def project(self, k: Recorder, coarse: Matrix, fine: Matrix) -> None:
        self.product.apply(k, coarse.values, fine.values)
