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
from .amg import Multigrid, TransposedMultigrid
from .preconditioner import Demands, Preconditioner


class WeightedMultigrid(Multigrid):
    """It holds `WA` beside the stored `A`, and weighs each residual before the cycle."""

    def __init__(self, stored: StoredMatrix, demands: Demands, A: LduMatrix) -> None:
        super().__init__(store(stored.engine, A), demands)
        self._scanner = RowScanner(stored.topology, self.engine.team)
        self._row_weights: Floats = np.empty(0)
        self._weights, self._weighted = (self.engine.vector_for(stored.matrix) for _ in range(2))

    def _weigh(self, snapshot: Snapshot, coefficients: Coefficients) -> Snapshot:
        self._scanner.unknowns = snapshot.unknowns
        weighted = weigh_rows(snapshot.matrix, coefficients, self._row_weights)
        return self._scanner.scan(weighted, invertible=False)

    def refresh(self, snapshot: Snapshot) -> bool:
        assert snapshot.row_weights is not None
        self._row_weights = snapshot.row_weights
        weighted = self._weigh(snapshot, snapshot.coefficients)
        self.stored.load(weighted, weighted.scale)
        self.engine.write(self._weights, self._row_weights, scale=weighted.scale / snapshot.scale)
        return super().refresh(weighted)

    def apply(self, k: Recorder, y: Vector, x: Vector) -> None:
        _Weighted(self.cycle, self._weights, self._weighted).apply(k, y, x)

    def steady(self) -> Operator:
        return _Weighted(self.cycle.steady(), self._weights, self._weighted)

    def transposed(self, stored: StoredMatrix) -> Preconditioner:
        return _Transposed(store(stored.engine, self.stored.read(EPSILON)), self)


class _Transposed(TransposedMultigrid):
    """A cycle on `(WA)ᵀ`, whose answer is then weighed."""

    def __init__(self, stored: StoredMatrix, original: WeightedMultigrid) -> None:
        super().__init__(stored, original)
        self._source, self._weights = original, self.engine.vector_for(stored.matrix)

    def refresh(self, snapshot: Snapshot) -> bool:
        weighted = self._source._weigh(snapshot, snapshot.coefficients.transposed()).transposed()
        self.stored.load(weighted, weighted.scale)
        scale = weighted.scale / snapshot.scale
        self.engine.write(self._weights, self._source._row_weights, scale=scale)
        return super().refresh(weighted)

    def apply(self, k: Recorder, y: Vector, x: Vector) -> None:
        _Weighted(self.cycle, self._weights, None).apply(k, y, x)

    def steady(self) -> Operator:
        return _Weighted(self.cycle.steady(), self._weights, None)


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
