"""No preconditioner, and Jacobi's."""

from ..matrix.snapshot import Snapshot
from ..program.operands import Vector
from ..program.operations import Weigh
from ..program.recorder import Recorder
from ..storage.stored import StoredMatrix
from .preconditioner import Demands, Preconditioner


class Identity(Preconditioner):
    needs_diagonal = False

    def refresh(self, snapshot: Snapshot) -> bool:
        return False

    def apply(self, k: Recorder, y: Vector, x: Vector) -> None:
        k.assign(y, x)


class Jacobi(Preconditioner):
    """Divides by the diagonal."""

    def __init__(self, stored: StoredMatrix, demands: Demands) -> None:
        super().__init__(stored, demands)
        self._inverse = self.engine.vector(stored.matrix.size)
        self._invert = self.engine.compile([Weigh(self._inverse, stored.matrix)])

    def refresh(self, snapshot: Snapshot) -> bool:
        self.engine.run(self._invert)
        return False

    def apply(self, k: Recorder, y: Vector, x: Vector) -> None:
        k.assign(y, x, weight=self._inverse)
