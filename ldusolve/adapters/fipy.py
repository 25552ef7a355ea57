"""A linear solver for FiPy."""

from typing import Any, Literal, TypeAlias, get_args

import numpy as np
from fipy.solvers.convergence import Convergence, Divergence
from fipy.solvers.scipy.scipySolver import ScipySolver
from numpy.typing import NDArray

from ..backends import Backend
from ..runtime import inputs
from ..runtime.inputs import Floats
from ..runtime.names import BackendName, MethodName, PreconditionerName
from ..solver.solution import Status
from ._kept import KeptSolver

__all__ = ["LduSolver"]

_SUITE = "ldusolve"
_STIFF = 100  # times the median row: more than this does not count towards the norm of a matrix
_Criterion: TypeAlias = Literal["default", "initial", "RHS", "matrix", "unscaled"]
_CODES = {status: code for code, status in enumerate(Status)}

# FiPy finds an outcome's class in a registry, which a class joins by being defined.
for _status, _code in _CODES.items():
    _base = Convergence if _status in (Status.CONVERGED, Status.ROUNDOFF) else Divergence
    type(
        _status.name, (_base,), {"suite": _SUITE, "status_code": _code, "status_name": str(_status)}
    )


class LduSolver(ScipySolver):  # type: ignore[misc]
    """For FiPy's `eq.solve(var, solver=...)` and `sweep`. It keeps its set-up between steps.

    As in FiPy, a failed solve gives a `DivergenceWarning`.

    Args:
        tolerance: The tolerance, relative to what `criterion` names.
        absolute_tolerance: A residual that is always small enough.
        criterion: "initial" or "default" for the initial residual, or FiPy's "RHS", "matrix" or
            "unscaled". FiPy's own default, "RHS", lets a small change on a large value pass.
        iterations: The most iterations.
        method: As in `Solver`.
        preconditioner: As in `Solver`.
        backend: As in `Solver`.

    Raises:
        ValueError: An option is unknown, at the latest in the first solve.

    >>> import fipy
    >>> mesh = fipy.Grid1D(nx=4)
    >>> heat = fipy.CellVariable(mesh)
    >>> heat.constrain(1.0, mesh.facesLeft)
    >>> fipy.DiffusionTerm().solve(heat, solver=LduSolver())
    >>> heat.value.round(6)
    array([1., 1., 1., 1.])
    """

    def __init__(
        self,
        *,
        tolerance: float = 1e-8,
        absolute_tolerance: float = 0.0,
        criterion: _Criterion = "initial",
        iterations: int = 1000,
        method: MethodName = "auto",
        preconditioner: PreconditionerName = "auto",
        backend: BackendName | Backend = "auto",
    ) -> None:
        inputs.require_choice("criterion", criterion, get_args(_Criterion))
        criterion = "initial" if criterion == "default" else criterion
        super().__init__(tolerance, absolute_tolerance, criterion, iterations)
        self._kept = KeptSolver(method, preconditioner, backend)

    def _solve_(self, L: Any, x: Floats, b: Floats) -> Floats:
        n_cells = self.var.mesh.numberOfCells if hasattr(self, "var") else len(x)
        solver = self._kept.given(L, n_fields=len(x) // n_cells)
        rtol, atol = self.tolerance, self.absolute_tolerance
        if self.criterion != "initial":
            # Penalty rows would swamp these norms, and are not in the residual either.
            rows = np.delete(np.arange(len(x)), self._kept.penalty_rows)
            rtol, atol = 0.0, max(atol, rtol * self._scale(L, np.ravel(b), rows))
        solution = solver.solve(
            np.ravel(b), x, rtol=rtol, atol=atol, max_iter=self.iterations, check=False
        )
        self._setConvergence(
            suite=_SUITE,
            code=_CODES[solution.status],
            iterations=solution.iterations,
            residual=float(solution.final_residual),
            explanation=solution.message,
        )
        self.convergence.warn()
        return solution.x

    def _scale(self, L: Any, b: Floats, rows: NDArray[np.intp]) -> float:
        if self.criterion == "unscaled":
            return 1.0
        if self.criterion == "RHS":
            return float(np.linalg.norm(b[rows]))
        sizes = (abs(L) @ np.ones(len(b)))[rows]
        return float(min(sizes.max(), _STIFF * np.median(sizes))) if len(rows) else 0.0
