"""Multigrid on `WA`, for a matrix whose rows were scaled unevenly.

Restriction adds rows up, so they must be in the same units. A floating region only keeps its
balance once they are weighed with its left null vector.
"""

import numpy as np

from ..matrix.ldu import LduMatrix, epsilon_of, on_topology
from ..matrix.snapshot import RowScanner, Snapshot
from ..matrix.topology import Coefficients
from ..program.operands import Vector
from ..program.operator import Operator
from ..program.recorder import Recorder
from ..runtime.inputs import EPSILON, Floats
from ..storage.stored import StoredMatrix, store
from .amg import Multigrid
from .preconditioner import Preconditioner


class WeightedMultigrid(Preconditioner):
    """`W` is the snapshot's `row_weights`. It weighs each residual before the cycle.

    If it `is_transposed`, the snapshot is of `Aᵀ`. It then weighs the answer of a cycle on `(WA)ᵀ`.
    """

    is_multilevel = True

    def __init__(self, inner: Multigrid, *, is_transposed: bool = False) -> None:
        """`inner` has a stored matrix of its own, which this loads."""
        super().__init__(stored := inner.stored, inner.demands)
        self.dtype, self.varies, self.inner = inner.dtype, inner.varies, inner
        self._scanner = RowScanner(stored.topology, self.engine.team)
        self._is_transposed = is_transposed
        self._lender: WeightedMultigrid | None = None  # of the weights
        self._row_weights: Floats = np.empty(0)
        self._weights = self.engine.vector_for(stored.matrix)
        self._weighted = None if is_transposed else self.engine.vector_for(stored.matrix)

    def refresh(self, snapshot: Snapshot) -> bool:
        given, coefficients = snapshot.row_weights, snapshot.coefficients
        self._row_weights = (self._lender or self)._row_weights if given is None else given
        self._scanner.unknowns = snapshot.unknowns
        rows = coefficients.transposed() if self._is_transposed else coefficients
        WA = weigh_rows(snapshot.matrix, rows, self._row_weights)
        weighted = self._scanner.scan(WA, invertible=False)
        weighted = weighted.transposed() if self._is_transposed else weighted
        self.stored.load(weighted, weighted.scale)
        self.engine.write(self._weights, self._row_weights, scale=weighted.scale / snapshot.scale)
        has_changed = self.inner.refresh(weighted)
        self.has_columns = self.inner.has_columns
        return has_changed

    def apply(self, k: Recorder, y: Vector, x: Vector) -> None:
        _Weighted(self.inner, self._weights, self._weighted).apply(k, y, x)

    def steady(self) -> Operator:
        return _Weighted(self.inner.steady(), self._weights, self._weighted)

    def transposed(self, stored: StoredMatrix) -> Preconditioner:
        inner = self.inner.transposed(store(stored.engine, self.stored.read(EPSILON)))
        (twin := WeightedMultigrid(inner, is_transposed=True))._lender = self
        return twin

    def observe(self, iterations: int, reduction: float) -> None:
        self.inner.observe(iterations, reduction)

    @property
    def is_stale(self) -> bool:
        return self.inner.is_stale

    def renewal_horizon(self, reduction: float) -> float:
        return self.inner.renewal_horizon(reduction)

    def describe(self) -> list[str]:
        return ["On rows that are weighed to like scales", *self.inner.describe()]


class _Weighted(Operator):
    """It weighs the source into `weighted`, or without that the answer."""

    def __init__(self, cycle: Operator, weights: Vector, weighted: Vector | None) -> None:
        super().__init__(cycle.engine)
        self._cycle, self._weights, self._weighted = cycle, weights, weighted

    def apply(self, k: Recorder, y: Vector, x: Vector) -> None:
        if self._weighted is None:
            self._cycle.apply(k, y, x)
            k.assign(y, y, weight=self._weights)
        else:
            k.assign(self._weighted, x, weight=self._weights)
            self._cycle.apply(k, y, self._weighted)


def weigh_rows(A: LduMatrix, coefficients: Coefficients, own_weights: Floats) -> LduMatrix:
    topology, (diag, upper, lower) = A.topology, coefficients
    own = own_weights.reshape(-1, A.block_size, 1) if A.block_size > 1 else own_weights
    weights = topology.halo.extend(own)
    sides = weights[topology.owner] * upper, weights[topology.neighbour] * lower
    topology.unfold(*sides)
    return on_topology(topology, own * diag, *sides, 2 * epsilon_of(A))
