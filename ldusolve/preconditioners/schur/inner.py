"""An approximate inverse of one block: a cycle, or Jacobi's if that needs no coarse levels."""

import math

import numpy as np

from ...matrix.ldu import LduMatrix
from ...matrix.snapshot import RowScanner, Snapshot
from ...matrix.unknowns import Unknowns
from ...program.engine import Engine
from ...program.operands import Vector
from ...program.operator import Operator
from ...program.recorder import Recorder
from ...runtime.inputs import Floats
from ...storage.stored import store
from ..amg import Multigrid
from ..preconditioner import Demands


class Inner(Operator):
    """It serves the blocks of one pattern."""

    def __init__(self, engine: Engine, A: LduMatrix, unknowns: Unknowns, demands: Demands) -> None:
        super().__init__(engine)
        self._demands, self._scanner = demands, RowScanner(A.topology, engine.team)
        self._scanner.unknowns = unknowns
        self._weights, self._scaled = (engine.vector_on(A.topology.halo) for _ in range(2))
        self.multigrid: Multigrid | None = None

    def scan(self, A: LduMatrix) -> Snapshot:
        return self._scanner.scan(A, invertible=False)

    def take_diagonal(self, diag: Floats) -> bool:
        """Returns whether `apply` changed, like the next."""
        self.engine.write(self._weights, reciprocal(diag))
        had, self.multigrid = self.multigrid, None
        return had is not None

    def take(self, snapshot: Snapshot) -> bool:
        if is_new := not (self.multigrid and self.multigrid.stored.fits(snapshot.matrix)):
            self.multigrid = Multigrid(store(self.engine, snapshot.matrix), self._demands)
        assert self.multigrid
        self.multigrid.stored.load(snapshot, snapshot.scale)
        # Half of the scale on either side keeps the cycle's vectors within float32.
        self.engine.write(self._weights, np.full(self._weights.size, math.sqrt(snapshot.scale)))
        has_changed = self.multigrid.refresh(snapshot) or is_new
        self.multigrid.stored.drop_arrangement()
        return has_changed

    def apply(self, k: Recorder, y: Vector, x: Vector) -> None:
        k.assign(self._scaled if self.multigrid else y, x, weight=self._weights)
        if self.multigrid:
            self.multigrid.apply(k, y, self._scaled)
            k.assign(y, y, weight=self._weights)

    def describe(self) -> list[str]:
        return [
            f"  {line}" for line in (self.multigrid.describe() if self.multigrid else ["Jacobi"])
        ]


def reciprocal(values: Floats) -> Floats:
    """Zero stays zero."""
    return np.divide(1, values, np.zeros(len(values)), where=abs(values) > 1e-300)
