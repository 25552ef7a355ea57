"""Multigrid for floating regions whose columns do not sum to zero, as where rows are per volume.

Restriction adds rows up, which only keeps a region's balance once they are weighed with its left
null vector. So the cycle runs on `WA`, which is symmetric if `A` came from a symmetric matrix.
"""

from ..matrix.ldu import LduMatrix, epsilon_of, on_topology
from ..matrix.snapshot import RowScanner, Snapshot
from ..matrix.topology import Coefficients
from ..program.operands import Vector
from ..program.operator import Operator
from ..program.recorder import Recorder
from ..runtime.inputs import Floats
from ..storage.stored import StoredMatrix, store
from .amg import Multigrid
from .preconditioner import Demands


class WeightedMultigrid(Multigrid):
    def __init__(self, stored: StoredMatrix, demands: Demands, A: LduMatrix) -> None:
        super().__init__(store(stored.engine, A), demands)
        self._scanner = RowScanner(stored.topology, self.engine.team)
        self._weights, self._weighted = (self.engine.vector_for(stored.matrix) for _ in range(2))

    def refresh(self, snapshot: Snapshot) -> bool:
        assert snapshot.row_weights is not None
        weighted = self._scanner.scan(
            weigh_rows(snapshot.matrix, snapshot.coefficients, snapshot.row_weights)
        )
        self.stored.load(weighted, weighted.scale)
        self.engine.write(
            self._weights, snapshot.row_weights, scale=weighted.scale / snapshot.scale
        )
        return super().refresh(weighted)

    def apply(self, k: Recorder, y: Vector, x: Vector) -> None:
        _Weighted(self.cycle, self._weights, self._weighted).apply(k, y, x)

    def steady(self) -> Operator:
        return _Weighted(self.cycle.steady(), self._weights, self._weighted)


class _Weighted(Operator):
    def __init__(self, cycle: Operator, weights: Vector, weighted: Vector) -> None:
        super().__init__(cycle.engine)
        self._cycle, self._weights, self._weighted = cycle, weights, weighted

    def apply(self, k: Recorder, y: Vector, x: Vector) -> None:
        k.assign(self._weighted, x, weight=self._weights)
        self._cycle.apply(k, y, self._weighted)


def weigh_rows(A: LduMatrix, coefficients: Coefficients, own_weights: Floats) -> LduMatrix:
    topology, (diag, upper, lower) = A.topology, coefficients
    weights = topology.halo.extend(own_weights)
    sides = weights[topology.owner] * upper, weights[topology.neighbour] * lower
    topology.unfold(*sides)
    return on_topology(topology, own_weights * diag, *sides, 2 * epsilon_of(A))
