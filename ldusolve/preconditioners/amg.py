"""Multigrid as a preconditioner. It keeps its aggregates until they have gone stale."""

import math

import numpy as np

from ..matrix.snapshot import Snapshot
from ..multigrid.cycle import Cycle
from ..multigrid.hierarchy import build_hierarchy
from ..multigrid.level import Level
from ..program.operations import Vector
from ..program.recorder import Recorder
from ..storage.stored import NarrowCopy, StoredMatrix
from .preconditioner import Preconditioner

_TOLERATED = 1.15  # times the iterations that a fresh hierarchy took for each digit
_SET_UP_COST = {False: 10, True: 200}  # iterations beyond that which pay for one: CPU and GPU
_RECORDING_COST = 50_000  # cells, an iteration on which takes as long as any set-up's Python
_WEAKENED = 0.5  # of the rows: once dominant, they may have no aggregate, which they now need


class _Cycling(Preconditioner):
    """A cycle on the stored matrix in float32."""

    def __init__(self, stored: StoredMatrix, *, linear: bool = False) -> None:
        super().__init__(stored)
        self.dtype, self.varies, self._narrow = np.float32, not linear, NarrowCopy(stored)
        self._cycle: Cycle | None = None

    def apply(self, k: Recorder, z: Vector, r: Vector) -> None:
        self._record(k, z, r, steady=False)

    def apply_steadily(self, k: Recorder, z: Vector, r: Vector) -> None:
        self._record(k, z, r, steady=True)

    def _record(self, k: Recorder, z: Vector, r: Vector, *, steady: bool) -> None:
        assert self._cycle
        self._cycle.apply(k, z, r, steady=steady)


class Multigrid(_Cycling):
    def __init__(self, stored: StoredMatrix, *, linear: bool = False) -> None:
        super().__init__(stored, linear=linear)
        self._finest = Level(self.engine, self._narrow.matrix)
        self._weak_share = 0.0
        self._fresh_pace: float | None = None  # iterations for each e-fold fall of the residual
        self._surplus = 0.0

    def refresh(self, snapshot: Snapshot) -> bool:
        self._narrow.load(snapshot)
        symmetric, convective = snapshot.is_nearly_symmetric, snapshot.is_convective
        if (
            (cycle := self._cycle)
            and cycle.symmetric == symmetric
            and (cycle.convective or not convective)
            and snapshot.weak_share < self._weak_share + _WEAKENED
            and not self.is_stale
        ):
            cycle.hierarchy.refresh()
            return False
        hierarchy = build_hierarchy(self.stored, self._finest, symmetric=symmetric)
        hierarchy.refresh()
        self._cycle = Cycle(
            hierarchy, symmetric=symmetric, convective=convective, linear=not self.varies
        )
        self._weak_share, self._fresh_pace, self._surplus = snapshot.weak_share, None, 0.0
        return True

    @property
    def is_stale(self) -> bool:
        cells = max(self._finest.n_cells, 1) / self.engine.ranks.size
        return self._surplus >= _SET_UP_COST[self.engine.queues] + _RECORDING_COST / cells

    def observe(self, iterations: int, reduction: float) -> None:
        gain = math.log(max(reduction, 1.1))
        if self._fresh_pace is None:
            self._fresh_pace = iterations / gain
        # The last iteration may have been a whole one too many.
        surplus = iterations - 1 - _TOLERATED * self._fresh_pace * gain
        self._surplus = max(0.0, self._surplus + surplus)

    def transposed(self, stored: StoredMatrix) -> Preconditioner:
        return _Transposed(stored, self)

    def describe(self) -> list[str]:
        assert self._cycle
        return self._cycle.hierarchy.describe()


class BorrowedMultigrid(_Cycling):
    """It has another's aggregates, and is refreshed after that one."""

    def __init__(self, stored: StoredMatrix, lender: Multigrid) -> None:
        super().__init__(stored)
        self._lender = lender
        self._finest = Level(self.engine, self._narrow.matrix)
        self._followed: Cycle | None = None

    @property
    def is_stale(self) -> bool:
        return self._followed is not self._lender._cycle

    def refresh(self, snapshot: Snapshot) -> bool:
        self._narrow.load(snapshot)
        if is_new := self.is_stale:
            assert self._lender._cycle
            hierarchy = self._lender._cycle.hierarchy.lend(self._finest)
            self._cycle = self._lender._cycle.on(hierarchy, linear=False)
            self._followed = self._lender._cycle
        assert self._cycle
        self._cycle.hierarchy.refresh()
        return is_new


class _Transposed(_Cycling):
    """The transpose of a V-cycle is the one on `Aᵀ` with the same aggregates and weights."""

    def __init__(self, stored: StoredMatrix, original: Multigrid) -> None:
        super().__init__(stored, linear=True)
        self._original = original
        self._followed: Cycle | None = None

    def refresh(self, snapshot: Snapshot) -> bool:
        self._narrow.load(snapshot)
        original = self._original
        assert original._cycle
        if is_new := self._followed is not original._cycle:
            hierarchy = original._cycle.hierarchy.transposed(self._narrow.matrix)
            self._cycle = original._cycle.on(hierarchy, linear=True)
            self._followed = original._cycle
        assert self._cycle
        self._cycle.hierarchy.refresh()
        return is_new
