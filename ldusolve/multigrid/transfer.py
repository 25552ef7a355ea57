"""The sums that lead from one level to the next, and back."""

import numpy as np

from ..program.engine import Engine
from ..storage.slices import Placed
from ..storage.summation import Prolongation, Summation
from .aggregation import Aggregates
from .galerkin import plan_product


class Transfer:
    """`P`, `Pᵀ` and `PᵀAP`, where `P` gives each fine cell its parent's value."""

    def __init__(
        self, engine: Engine, fine: Placed, coarse: Placed, aggregates: Aggregates
    ) -> None:
        gathers = fine.layout.halo.is_split and not coarse.layout.halo.is_split
        n, count = fine.layout.n_rows, coarse.layout.n_rows
        plan = plan_product(fine, coarse, aggregates, engine)
        self.prolongation = Prolongation(engine, aggregates.parents, n, count)
        self.restriction = Summation(engine, aggregates.members, n, np.float32, shared=gathers)
        self.product = Summation(engine, plan, fine.layout.n_values, np.float32, shared=gathers)
