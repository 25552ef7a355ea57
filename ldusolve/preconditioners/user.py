"""A user's own preconditioner."""

from ..matrix.snapshot import Snapshot
from ..program.operations import Vector
from ..program.operator import HostFunction
from ..program.recorder import Recorder
from ..storage.stored import StoredMatrix
from .preconditioner import Preconditioner


class UserPreconditioner(Preconditioner):
    """Its operator approximates the inverse of the matrix at the scale that the user gave it."""

    needs_diagonal, is_symmetric = False, None
    varies = on_host = True

    _scale = 0.0

    def refresh(self, snapshot: Snapshot) -> bool:
        earlier, self._scale = self._scale, snapshot.scale
        return earlier != self._scale

    def apply(self, k: Recorder, y: Vector, x: Vector) -> None:
        operator, scale = self.demands.operator, self._scale
        assert operator
        HostFunction(self.engine, lambda r: operator(r) / scale).apply(k, y, x)

    def transposed(self, stored: StoredMatrix) -> Preconditioner:
        assert self.demands.operator
        return UserPreconditioner(stored, self.demands._replace(operator=self.demands.operator.T))
