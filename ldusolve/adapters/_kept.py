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
        workspace = self._solver and self._solver._workspace
        penalty = workspace.equation.penalty if isinstance(workspace, Workspace) else None
        return penalty.rows if penalty else np.empty(0, np.intp)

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
