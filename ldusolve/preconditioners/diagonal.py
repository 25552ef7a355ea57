"""No preconditioner, and Jacobi's."""

from ..matrix.snapshot import Snapshot
from ..program.operations import Vector, Weigh
from ..program.recorder import Recorder
from ..storage.stored import StoredMatrix
from .preconditioner import Preconditioner


class Identity(Preconditioner):
    divides = False

    def refresh(self, snapshot: Snapshot) -> bool:
        return False

    def apply(self, k: Recorder, z: Vector, r: Vector) -> None:
        k.assign(z, r)


class Jacobi(Preconditioner):
    """`z = r / diag`."""

    def __init__(self, stored: StoredMatrix, *, linear: bool = False) -> None:
        super().__init__(stored)
        self._inverse = self.engine.vector(stored.matrix.size)
        self._invert = self.engine.compile([Weigh(self._inverse, stored.matrix)])

    def refresh(self, snapshot: Snapshot) -> bool:
        self.engine.run(self._invert)
        return False

    def apply(self, k: Recorder, z: Vector, r: Vector) -> None:
        k.assign(z, r, weight=self._inverse)
