"""The sums that lead from one level to the next, and back."""

from copy import copy
from functools import partial

import numpy as np

from ..program.engine import Engine
from ..program.operands import Combination, Matrix, Vector
from ..program.recorder import Recorder
from ..storage.slices import Placed
from ..storage.summation import Prolongation, Summation
from .aggregation import Aggregates
from .galerkin import plan_product
from .level import Level, Transfer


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

    def project(self, k: Recorder, coarse: Matrix, fine: Level) -> None:
        self.product.apply(k, coarse.values, fine.matrix.values)


class OneField(PiecewiseConstant):
    """It corrects that field alone, as a constrained pressure residual method does.

    The coarse level still solves for all, but what it finds for a carried field is far off.
    """

    def __init__(
        self, engine: Engine, fine: Placed, coarse: Placed, aggregates: Aggregates, field: int
    ) -> None:
        super().__init__(engine, fine, coarse, aggregates)
        n, size = coarse.layout.n_rows, coarse.layout.block_size
        self._mask, self._is_transposed = engine.vector(n * size, np.float32), False
        engine.write(self._mask, np.tile(np.eye(size)[field], n))

    def transposed(self) -> Transfer:
        twin = copy(self)
        twin._is_transposed = not self._is_transposed
        return twin

    def restrict(
        self, k: Recorder, out: Vector, fine: Vector, weight: Vector | None = None,
        weighted: Vector | None = None,
    ) -> None:  # fmt: skip
        super().restrict(k, out, fine, weight, weighted)
        if self._is_transposed:
            k.assign(out, out, weight=self._mask)

    def prolong(self, k: Recorder, fine: Vector, coarse: Combination) -> None:
        for term in () if self._is_transposed else coarse.terms:
            k.assign(term.vector, term.vector, weight=self._mask)
        super().prolong(k, fine, coarse)
