"""Multigrid as a preconditioner. It keeps its aggregates until they have gone stale."""

import math

import numpy as np

from ..matrix.skew import Transport
from ..matrix.snapshot import Snapshot
from ..multigrid.cycle import Cycle, Shape
from ..multigrid.hierarchy import Hierarchy
from ..multigrid.level import Level
from ..multigrid.recipe import Recipe, recipe_for, smoothed_recipe
from ..program.operands import Vector
from ..program.operator import Operator
from ..program.recorder import Recorder
from ..storage.stored import NarrowCopy, StoredMatrix
from .preconditioner import Demands, Preconditioner

_TOLERATED = 1.15  # times the iterations that a fresh hierarchy took for each digit
_RECORDING_COST = 50_000  # cells, an iteration on which takes as long as any set-up's Python
_WEAKENED = 0.5  # of the rows: once dominant, they may have no aggregate, which they now need
_USUAL_PACE = 2.0  # iterations for each e-fold fall of the residual, until one has been observed
_MILDER = Transport.CONVECTION, Transport.MIXED  # a cycle for the first serves the second too


class Multigrid(Preconditioner):
    """A cycle on the stored matrix in float32."""

    is_multilevel = True

    def __init__(self, stored: StoredMatrix, demands: Demands) -> None:
        super().__init__(stored, demands)
        self.dtype, self.varies, self._narrow = np.float32, not demands.linear, NarrowCopy(stored)
        self._cycle: Cycle | None = None
        self._transport, self._weak_share = Transport.DIFFUSION, 0.0
        self._shapes, self._summary = (Shape.V, Shape.V), ""
        self._updates = 0  # since the aggregates were made
        self._fresh_pace: float | None = None
        self._surplus = 0.0

    @property
    def cycle(self) -> Cycle:
        assert self._cycle
        return self._cycle

    def apply(self, k: Recorder, y: Vector, x: Vector) -> None:
        self.cycle.apply(k, y, x)

    def steady(self) -> Operator:
        return self.cycle.steady()

    def refresh(self, snapshot: Snapshot) -> bool:
        self._narrow.load(snapshot)
        if is_new := self._cycle is None or self.is_outdated(snapshot):
            hierarchy = self._build(snapshot)
            self._cycle = Cycle(
                hierarchy, *((Shape.V, Shape.V) if self.demands.linear else self._shapes)
            )
            self._updates, self._fresh_pace, self._surplus = 0, None, 0.0
            self.has_columns = hierarchy.coarsening.has_columns
        else:
            self._updates += 1
            self.cycle.hierarchy.refresh()
        return is_new

    def is_outdated(self, snapshot: Snapshot) -> bool:
        """Whether `refresh` would make new aggregates for it."""
        made_for, transport = self._transport, snapshot.transport
        suits = transport is made_for or (made_for, transport) == _MILDER
        return not suits or snapshot.weak_share >= self._weak_share + _WEAKENED or self.is_stale

    def _build(self, snapshot: Snapshot) -> Hierarchy:
        self._transport, self._weak_share = snapshot.transport, snapshot.weak_share
        coarsening, smoothing, self._shapes, self._summary = self._recipe(snapshot)
        coarse = list(coarsening.levels(finest := self._finest(), self.stored, snapshot))
        hierarchy = Hierarchy(finest, coarse, coarsening, smoothing)
        hierarchy.refresh(is_filled=coarsening.fills_levels)
        return hierarchy

    def _recipe(self, snapshot: Snapshot) -> Recipe:
        return recipe_for(snapshot)

    def _finest(self) -> Level:
        return Level(self.engine, self._narrow.matrix, self.stored.matrix)

    @property
    def _set_up_cost(self) -> float:
        """In iterations."""
        cells = max(self.stored.topology.halo.total, 1) / self.engine.ranks.size
        return self.cycle.hierarchy.coarsening.costs[self.engine.queues] + _RECORDING_COST / cells

    @property
    def is_stale(self) -> bool:
        return self._surplus >= self._set_up_cost

    def renewal_horizon(self, reduction: float) -> float:
        """Twice what a fresh solve would take, since that throws the method's directions away."""
        fresh = (self._fresh_pace or _USUAL_PACE) * math.log(max(reduction, 1.1))
        return 2 * fresh + self._set_up_cost if self._updates else math.inf

    def observe(self, iterations: int, reduction: float) -> None:
        gain = math.log(max(reduction, 1.1))
        if self._fresh_pace is None:
            self._fresh_pace = iterations / gain
        # The last iteration may have been a whole one too many.
        surplus = iterations - 1 - _TOLERATED * self._fresh_pace * gain
        self._surplus = max(0.0, self._surplus + surplus)

    def transposed(self, stored: StoredMatrix) -> "Multigrid":
        return _Transposed(stored, self)

    def describe(self) -> list[str]:
        return [self._summary, *self.cycle.hierarchy.describe()]


class SmoothedMultigrid(Multigrid):
    def _recipe(self, snapshot: Snapshot) -> Recipe:
        return smoothed_recipe("plain aggregation was too slow")


class SturdyMultigrid(Multigrid):
    def _recipe(self, snapshot: Snapshot) -> Recipe:
        return smoothed_recipe("a V-cycle with six sweeps, since two were too slow", is_sturdy=True)


class _Transposed(Multigrid):
    """It has the original's aggregates, for as long as that keeps them."""

    def __init__(self, stored: StoredMatrix, original: Multigrid) -> None:
        super().__init__(stored, original.demands)
        self._original = original
        self._followed: Cycle | None = None

    @property
    def is_stale(self) -> bool:
        return self._followed is not self._original.cycle

    def is_outdated(self, snapshot: Snapshot) -> bool:
        return self.is_stale

    def refresh(self, snapshot: Snapshot) -> bool:
        is_new = super().refresh(snapshot)
        self._updates = self._original._updates
        return is_new

    def _build(self, snapshot: Snapshot) -> Hierarchy:
        self._followed, self._transport = self._original.cycle, self._original._transport
        self._shapes = self._original._shapes
        hierarchy = self._followed.hierarchy.transposed(self._finest(), exactly=self.demands.linear)
        hierarchy.refresh()
        return hierarchy
