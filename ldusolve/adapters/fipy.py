"""A linear solver for FiPy."""

from typing import Any

import numpy as np
from fipy.solvers.convergence import Convergence, Divergence
from fipy.solvers.scipy.scipySolver import ScipySolver

from ..backends import Backend
from ..runtime import inputs
from ..runtime.inputs import Floats
from ..solver.solution import Status
from ._kept import KeptSolver

__all__ = ["LduSolver"]

_SUITE = "ldusolve"
_CRITERIA = "default", "initial", "RHS", "matrix", "unscaled"
_CODES = {status: code for code, status in enumerate(Status)}

# FiPy finds an outcome's class in a registry, which a class joins by being defined.
for _status, _code in _CODES.items():
    _base = Convergence if _status in (Status.CONVERGED, Status.ROUNDOFF) else Divergence
    type(
        _status.name, (_base,), {"suite": _SUITE, "status_code": _code, "status_name": str(_status)}
    )


class LduSolver(ScipySolver):  # type: ignore[misc]
    """For `eq.solve(var, solver=LduSolver())` and `sweep`. It keeps its set-up between steps.

    By default `tolerance` is relative to the initial residual. FiPy's own default, ‖b‖, lets a
    small change on a large value pass unsolved. As in FiPy, a failure is a `DivergenceWarning`.
    """

    def __init__(
        self,
        *,
        tolerance: float = 1e-8,
        absolute_tolerance: float = 0.0,
        criterion: str = "initial",
        iterations: int = 1000,
        method: str = "auto",
        preconditioner: str = "auto",
        backend: str | Backend = "auto",
    ) -> None:
        inputs.require_choice("criterion", criterion, _CRITERIA)
        criterion = "initial" if criterion == "default" else criterion
        super().__init__(tolerance, absolute_tolerance, criterion, iterations)
        self._kept = KeptSolver(method, preconditioner, backend)

    def _solve_(self, L: Any, x: Floats, b: Floats) -> Floats:
        rtol, atol = self.tolerance, self.absolute_tolerance
        if self.criterion != "initial":
            norms = {
                "RHS": self._rhsNorm,
                "matrix": self._matrixNorm,
                "unscaled": self._unscaledNorm,
            }
            rtol, atol = 0.0, max(atol, rtol * float(norms[self.criterion](L, x, b)))
        solution = self._kept.given(L).solve(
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
