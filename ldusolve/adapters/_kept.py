"""A solver for hosts that bring a matrix to every solve."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..backends import Backend
from ..matrix.ldu import MatrixLike
from ..matrix.matrix_free import LinearOperator
from ..mpi import DistributedMatrix
from ..runtime.names import BackendName, MethodName, PreconditionerName
from ..solver.solver import Solver
from ..solver.workspace import Workspace


class _AdaptiveSolver(Solver):
    _recycles_adaptively = True


def penalty_rows(solver: Solver | None) -> NDArray[np.intp]:
    workspace = solver and solver._workspace
    penalty = workspace.equation.penalty if isinstance(workspace, Workspace) else None
    parts = 1 + bool(solver and solver._is_complex)
    return np.unique(penalty.rows // parts) if penalty else np.empty(0, np.intp)


class KeptSolver:
    """Sets up for the first matrix, and updates for each later one."""

    def __init__(
        self,
        method: MethodName,
        preconditioner: PreconditionerName | LinearOperator,
        backend: BackendName | Backend,
        *,
        recycle: int = 0,
        adaptive: bool = False,
        **hints: Any,
    ) -> None:
        """If `adaptive`, it recycles only while that pays."""
        self._set_up = partial(
            _AdaptiveSolver if adaptive else Solver,
            method=method, preconditioner=preconditioner, backend=backend, recycle=recycle,
            **hints,
        )  # fmt: skip
        self._solver: Solver | None = None
        self._layout: tuple[int, int] | None = None

    @property
    def penalty_rows(self) -> NDArray[np.intp]:
        """Those of the last matrix, which the residual leaves out."""
        return penalty_rows(self._solver)

    def given(self, A: MatrixLike | DistributedMatrix, n_fields: int = 1) -> Solver:
        """Several fields lie one after another."""
        layout = (n_fields, getattr(A, "shape", (0,))[0] // n_fields) if n_fields > 1 else None
        if self._solver is None or layout != self._layout:
            set_up = (
                partial(self._set_up, fields=np.arange(n_fields).repeat(layout[1]))
                if layout
                else self._set_up
            )
            self._solver, self._layout = set_up(A), layout
        else:
            self._solver.update(A)
        return self._solver
