"""Jacobi and DILU for a matrix with blocks, which both invert one block in each cell."""

from ..matrix.snapshot import Snapshot
from ..program.operands import Vector
from ..program.operations import Pivot, Sweep
from ..program.recorder import Recorder
from ..storage.stored import StoredMatrix
from .preconditioner import Demands, Preconditioner


class BlockDiagonalIncompleteLU(Preconditioner):
    """A GPU takes the cells by colours, which is weaker than their own order."""

    eliminates = True

    def __init__(self, stored: StoredMatrix, demands: Demands) -> None:
        super().__init__(stored, demands)
        engine, A = self.engine, stored.matrix
        self._inverses, self._work = engine.vector(A.size * A.block_size), engine.vector(A.size)
        self._factorise = engine.compile(
            [Pivot(self._inverses, A, self.eliminates, self.eliminates)]
        )

    def refresh(self, snapshot: Snapshot) -> bool:
        self.engine.run(self._factorise)
        return False

    def apply(self, k: Recorder, y: Vector, x: Vector) -> None:
        A = self.stored.matrix
        k.emit(Sweep(y, A, self._inverses, x, self._work, eliminates=self.eliminates))


class BlockJacobi(BlockDiagonalIncompleteLU):
    eliminates = False
