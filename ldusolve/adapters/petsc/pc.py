"""The preconditioner."""

from typing import Any

import numpy as np
from petsc4py import PETSc

from ...operators.linear import PreconditionerOperator
from .context import Context
from .matrices import ranks_of


class PC(Context):
    """For `-pc_type python -pc_python_type ldusolve.adapters.petsc.PC`, in any of PETSc's methods.

    It is one fixed linear map, built from `Pmat`. It takes the options `-ldusolve_backend` and
    `-ldusolve_preconditioner`, and needs real scalars.
    """

    def setUp(self, pc: Any) -> None:
        """PETSc calls it whenever the matrix has changed."""
        with ranks_of(pc.comm).together():
            self._follow(pc.getOperators()[1])

    def apply(self, pc: Any, x: Any, y: Any) -> None:
        """`y = Mx`."""
        self._map(pc, self._held.matvec, x, y)

    def applyTranspose(self, pc: Any, x: Any, y: Any) -> None:
        """`y = Mᵀx`."""
        self._map(pc, self._held.rmatvec, x, y)

    def _map(self, pc: Any, function: Any, x: Any, y: Any) -> None:
        with ranks_of(pc.comm).together(), x.getBuffer(readonly=True) as given, y as result:
            result[:] = function(given)

    def _set_up(self, *matrices: Any, **hints: Any) -> Any:
        if np.issubdtype(PETSc.ScalarType, np.complexfloating):
            raise ValueError(
                "this PETSc has complex scalars, which ldusolve's PC and shells cannot take."
                " Use ldusolve.adapters.petsc.KSP on an assembled matrix"
            )
        return PreconditionerOperator(matrices[0], approximation=None, **self._options, **hints)

    def _describe(self) -> list[str]:
        return list(self._held._describe()) if self._held is not None else []
