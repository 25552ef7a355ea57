"""One solve, with a solver of its own."""

from __future__ import annotations

from collections.abc import Callable

from numpy.typing import ArrayLike

from ..backends import Backend
from ..matrix.matrix_free import LinearOperator
from ..runtime.inputs import Scalars
from ..runtime.names import BackendName, MethodName, NormName, PreconditionerName
from .solution import Solution
from .solver import Assembled, Solver


def solve(
    A: Assembled | LinearOperator,
    b: ArrayLike,
    x0: ArrayLike | None = None,
    *,
    method: MethodName = "auto",
    preconditioner: PreconditionerName | LinearOperator = "auto",
    backend: BackendName | Backend = "auto",
    restart: int | None = None,
    approximation: Assembled | None = None,
    block_size: int | None = None,
    fields: ArrayLike | None = None,
    near_null: ArrayLike | None = None,
    rtol: float = 1e-8,
    atol: float = 0.0,
    norm: NormName = "l2",
    min_iter: int = 0,
    max_iter: int = 1000,
    callback: Callable[[int, float], object] | None = None,
    check: bool = True,
    out: Scalars | None = None,
    transpose: bool = False,
) -> Solution:
    """Solve `Ax = b` once. For several solves, a `Solver` keeps its set-up.

    A solve has converged when `residual <= max(atol, rtol * initial_residual)`, where both are
    true residuals: `b − Ax`, recomputed in float64, without any penalty rows. Under "l2" it also
    goes on until the equilibrated residual is small too. If rounding keeps it from that, it
    succeeds as `roundoff`. `Status` lists the other endings.

    Args:
        A: An `LduMatrix`, a square SciPy sparse matrix or `LinearOperator`, or an
            `mpi.DistributedMatrix`.
        b: The right-hand side, with a value for each unknown. `x` is complex if it or `A` is.
        x0: The first guess. By default, zero.
        method: "cg" for a symmetric matrix, "bicgstab" or "gmres" for any. "auto" chooses, and
            goes on with GMRES if its choice fails.
        preconditioner: "none", "jacobi", "dic" or "dilu" (on the CPU only), "amg", "schur", "ilu"
            or "lu". "auto" chooses, and climbs as far as "lu" if its choice fails. Or your own
            `LinearOperator`, which approximates the inverse of `A`.
        backend: "serial", "parallel", "gpu", "gpu-f32", or one from `get_backend`. "auto" is
            never a GPU.
        restart: GMRES's iterations between restarts, at most 500: 30, or 120 with "schur".
        approximation: A matrix to build the preconditioner from, in the place of `A`.
        block_size: The unknowns of each cell, which lie together. By default, it is found.
        fields: For each unknown, an integer that names its field, such as a component of the
            velocity. By default, they are found.
        near_null: A column for each vector that `A` nearly annihilates, such as `rigid_body_modes`.
        rtol: The tolerance, relative to the residual of `x0`.
        atol: The absolute tolerance.
        norm: "l2" is `‖b − Ax‖₂`. "openfoam" is `Σ|b − Ax|` over OpenFOAM's norm factor, with
            which `atol` and `rtol` are its `tolerance` and `relTol`.
        min_iter: The fewest iterations, unless round-off comes first. It beats `max_iter`.
        max_iter: The most iterations.
        callback: Called as `callback(iteration, residual)`, for each iteration from 1 on.
        check: Whether a solve without success raises, or returns its `Solution`.
        out: A writable vector of the type of `x`, which receives it. It may be `x0`.
        transpose: Whether to solve `Aᵀx = b` instead.

    Returns:
        A `Solution`, with `x`, its status, its residuals and what ran.

    Raises:
        ConvergenceError: With `check`, the solve did not succeed. It carries `.solution`.
        ValueError: An argument is bad. The message names it, and the first bad index.
        BackendError: The backend cannot run here, or cannot hold the problem.

    >>> import ldusolve as ldu
    >>> A = ldu.LduMatrix([0, 1], [1, 2], diag=[2, 2, 2], upper=[-1, -1])
    >>> solution = ldu.solve(A, [1, 0, 1])
    >>> print(solution.status, solution.x.round(6))
    converged [1. 1. 1.]
    """
    with Solver(
        A, method=method, preconditioner=preconditioner, backend=backend, restart=restart,
        approximation=approximation, block_size=block_size, fields=fields, near_null=near_null,
    ) as solver:  # fmt: skip
        return solver.solve(
            b, x0, rtol=rtol, atol=atol, norm=norm, min_iter=min_iter, max_iter=max_iter,
            callback=callback, check=check, out=out, transpose=transpose,
        )  # fmt: skip
