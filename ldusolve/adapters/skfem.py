"""A linear solver for scikit-fem."""

from collections.abc import Callable
from typing import Any

from numpy.typing import ArrayLike

from ..backends import Backend
from ..matrix.ldu import MatrixLike
from ..matrix.matrix_free import LinearOperator
from ..runtime.inputs import Floats
from ..runtime.names import BackendName, MethodName, PreconditionerName
from ._kept import KeptSolver

__all__ = ["solver"]


def solver(
    *,
    method: MethodName = "auto",
    preconditioner: PreconditionerName | LinearOperator = "auto",
    backend: BackendName | Backend = "auto",
    approximation: MatrixLike | None = None,
    block_size: int | None = None,
    fields: ArrayLike | None = None,
    near_null: ArrayLike | None = None,
    rtol: float = 1e-10,
    **options: Any,
) -> Callable[..., Floats]:
    """Make a solver for `skfem.solve(..., solver=...)`.

    Args:
        method: As in `Solver`.
        preconditioner: As in `Solver`.
        backend: As in `Solver`.
        approximation: As in `Solver`. It is set up once, and serves every call.
        block_size: As in `Solver`.
        fields: As in `Solver`.
        near_null: As in `Solver`.
        rtol: The tolerance, relative to the initial residual.
        options: Others of `Solver.solve`.

    Returns:
        A function of `A` and `b` that returns `x`, and keeps its set-up between calls.

    Raises:
        ConvergenceError: From that function, if a solve does not succeed.

    >>> from scipy.sparse import csr_array
    >>> solver()(csr_array([[2.0, -1.0], [-1.0, 2.0]]), [1, 1]).round(6)
    array([1., 1.])
    """
    kept = KeptSolver(
        method,
        preconditioner,
        backend,
        approximation=approximation,
        block_size=block_size,
        fields=fields,
        near_null=near_null,
    )

    def solve(A: MatrixLike, b: ArrayLike, **overrides: Any) -> Floats:
        return kept.given(A).solve(b, check=True, **{"rtol": rtol, **options, **overrides}).x

    return solve
