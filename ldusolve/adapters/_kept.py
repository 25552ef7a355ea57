"""A solver for hosts that bring a matrix to every solve."""

from ..backends import Backend
from ..matrix.ldu import MatrixLike
from ..mpi import DistributedMatrix
from ..runtime.names import BackendName, MethodName, PreconditionerName
from ..solver.solver import Solver


class KeptSolver:
    """Sets up for the first matrix, and updates for each later one."""

    def __init__(
        self, method: MethodName, preconditioner: PreconditionerName, backend: BackendName | Backend
    ) -> None:
        self._method, self._preconditioner, self._backend = method, preconditioner, backend
        self._solver: Solver | None = None

    def given(self, A: MatrixLike | DistributedMatrix) -> Solver:
        if self._solver is None:
            self._solver = Solver(
                A, method=self._method, preconditioner=self._preconditioner, backend=self._backend
            )
        else:
            self._solver.update(A)
        return self._solver
