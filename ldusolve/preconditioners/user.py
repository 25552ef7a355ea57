"""A user's own preconditioner."""

from ..matrix.penalty import Penalty
from ..matrix.snapshot import Snapshot
from ..program.operands import Vector
from ..program.operator import HostFunction
from ..program.recorder import Recorder
from ..runtime.inputs import Floats
from ..storage.stored import StoredMatrix
from .preconditioner import Demands, Preconditioner


class _Function:
    scale: float
    penalty: Penalty | None

    def __init__(self, demands: Demands) -> None:
        assert demands.operator
        self._operator = demands.operator

    def __call__(self, r: Floats) -> Floats:
        if self.penalty:  # the engine's rows are capped, and the user's are not
            r[self.penalty.rows] /= self.penalty.factors
        return self._operator(r) / self.scale


class UserPreconditioner(Preconditioner):
    """Its operator approximates the inverse of the matrix at the scale that the user gave it."""

    needs_diagonal, is_symmetric = False, None
    varies = on_host = True

    def __init__(self, stored: StoredMatrix, demands: Demands) -> None:
        super().__init__(stored, demands)
        self._function = _Function(demands)

    def refresh(self, snapshot: Snapshot) -> bool:
        self._function.scale, self._function.penalty = snapshot.scale, snapshot.penalty
        return False

    def apply(self, k: Recorder, y: Vector, x: Vector) -> None:
        HostFunction(self.engine, self._function).apply(k, y, x)

    def transposed(self, stored: StoredMatrix) -> Preconditioner:
        assert self.demands.operator
        return UserPreconditioner(stored, self.demands._replace(operator=self.demands.operator.T))
