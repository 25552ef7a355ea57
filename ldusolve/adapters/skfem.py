"""A linear solver for scikit-fem."""

from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike

from ..backends import Backend
from ..matrix.ldu import MatrixLike
from ..runtime.inputs import Floats
from ._kept import KeptSolver

__all__ = ["solver"]


def solver(
    *,
    method: str = "auto",
    preconditioner: str = "auto",
    backend: str | Backend = "auto",
    rtol: float = 1e-10,
    **options: Any,
) -> Callable[..., Floats]:
    """For `skfem.solve(..., solver=solver())`. Other options are those of `Solver.solve`.

    It keeps its set-up from one call to the next. A failed solve raises `ConvergenceError`.
    """
    kept = KeptSolver(method, preconditioner, backend)

    def solve(A: MatrixLike, b: ArrayLike, **overrides: Any) -> Floats:
        return kept.given(A).solve(b, check=True, **{"rtol": rtol, **options, **overrides}).x

    return solve
