"""The solver that users hold."""

from __future__ import annotations

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NoReturn, Self, TypeAlias

import numpy as np
from numpy.typing import ArrayLike

from ..backends import Backend
from ..matrix.distributed import DistributedMatrix, ranks_of
from ..matrix.ldu import MatrixLike
from ..matrix.matrix_free import LinearOperator, is_operator
from ..matrix.unknowns import Unknowns
from ..runtime import inputs
from ..runtime.arrays import block
from ..runtime.inputs import Floats, Scalars
from ..runtime.names import BackendName, MethodName, NormName, PreconditionerName
from .auto.options import Options
from .columns.many import solve_columns
from .complex import (
    Drive,
    Given,
    for_values,
    has_complex_values,
    in_turn,
    real_operands,
    real_options,
)
from .hints import Hints
from .local import Local
from .loop.criteria import Criteria
from .loop.driver import Task, Unwrapping
from .merged import Merged, merge
from .solution import ConvergenceError, Solution
from .workspace import Operands

Assembled: TypeAlias = MatrixLike | DistributedMatrix


class Solver:
    """Sets up once for a matrix, then solves and follows its coefficients through time.

    It takes a snapshot of `A`, so the caller may refill shared arrays and call `update`. It serves
    one thread at a time. With a `DistributedMatrix`, every call but `close` is collective.

    A solve has converged when `residual <= max(atol, rtol * initial_residual)`, where both are
    true residuals: `b − Ax`, recomputed in float64, without any penalty rows. Under "l2" it also
    goes on until the equilibrated residual is small too. If rounding keeps it from that, it
    succeeds as `roundoff`. `Status` lists the other endings.

    Args:
        A: An `LduMatrix`, a square SciPy sparse matrix or `LinearOperator`, or an
            `mpi.DistributedMatrix`. All but the last may be complex.
        method: "cg" for a symmetric matrix, "bicgstab" or "gmres" for any. "auto" chooses, and
            goes on with GMRES if its choice fails.
        preconditioner: "none", "jacobi", "dic" or "dilu" (on the CPU only), "amg", "schur", "ilu"
            or "lu". "auto" chooses, and climbs as far as "lu" if its choice fails. Or your own
            `LinearOperator`, which approximates the inverse of `A`.
        backend: "serial", "parallel", "gpu", "gpu-f32", or one from `get_backend`. "auto" is
            never a GPU.
        restart: GMRES's iterations between restarts, at most 500: 30, or 120 with "schur".
        recycle: How many of the last solves' corrections improve the next guess, at most 32. Four
            suit most time steps. Residuals and tolerances stay those of the caller's `x0`.
        approximation: A matrix to build the preconditioner from, in the place of `A`.
        block_size: The unknowns of each cell, which lie together. By default, it is found.
        fields: For each unknown, an integer that names its field, such as a component of the
            velocity. By default, they are found.
        near_null: A column for each vector that `A` nearly annihilates, such as `rigid_body_modes`.

    Raises:
        ValueError: An option is unknown, or `A` has a value that is not finite, an empty row,
            or a zero diagonal that the preconditioner would divide by.
        BackendError: The backend cannot run here, or cannot hold the problem.

    >>> import ldusolve as ldu
    >>> A, b, _ = ldu.gallery.poisson((8, 8, 8))
    >>> with ldu.Solver(A) as solver:
    ...     print(solver.solve(b, rtol=1e-10).status)
    converged
    """

    _recycles_adaptively = False  # only while that pays

    def __init__(
        self,
        A: Assembled | LinearOperator,
        *,
        method: MethodName = "auto",
        preconditioner: PreconditionerName | LinearOperator = "auto",
        backend: BackendName | Backend = "auto",
        restart: int | None = None,
        recycle: int = 0,
        approximation: Assembled | None = None,
        block_size: int | None = None,
        fields: ArrayLike | None = None,
        near_null: ArrayLike | None = None,
    ) -> None:
        self._ranks, self._backend, self._lock = ranks_of(A), backend, threading.Lock()
        self._workspace: Local | Merged | None = None
        with self._ranks.together():
            adaptively = self._recycles_adaptively
            options = Options.of(method, preconditioner, restart, recycle, adaptively=adaptively)
            options = replace(options, unknowns=Unknowns.of(fields, near_null))
            if options.operator and self._ranks.size > 1:
                raise ValueError("a LinearOperator cannot precondition a matrix on several ranks")
            self._ranks.require_same(
                method=method, preconditioner=options.preconditioner, restart=restart,
                recycle=recycle, approximation=approximation is not None, block_size=block_size,
                **options.unknowns.shapes,
            )  # fmt: skip
            self._options = options
            self._hints = Hints(block_size, options.preconditioner, options.unknowns.fields)
            self._set_up(self._hints.apply(A), self._checked_approximation(approximation))

    def _checked_approximation(self, P: Assembled | None) -> Given | None:
        if is_operator(P) or isinstance(P, np.ndarray):
            raise ValueError(
                "approximation must be a sparse matrix. An inverse is a preconditioner"
            )
        if P is not None and ranks_of(P) is not self._ranks:
            raise ValueError("approximation must lie on the same ranks as A")
        return None if P is None else self._hints.apply(P, "approximation")

    def _set_up(self, A: Given, P: Given | None, operands: Operands | None = None) -> None:
        """`operands` are those two in their real form, if that has been made."""
        options, is_complex = real_options(self._options, A), has_complex_values(A)
        is_alone = P is None and (operands is None or operands.approximation is None)
        merged = merge(A, options, self._backend) if is_alone else None
        workspace = merged or Local(operands or real_operands(A, P), options, self._backend)
        self._ranks.largest()  # no rank takes it unless all have one
        self._workspace, self._is_complex = workspace, is_complex

    def solve(
        self,
        b: ArrayLike,
        x0: ArrayLike | None = None,
        *,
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
        """Solve `Ax = b`.

        A solve has converged when `residual <= max(atol, rtol * initial_residual)`, where both are
        true residuals: `b − Ax`, recomputed in float64, without any penalty rows. Under "l2" it
        also goes on until the equilibrated residual is small too. If rounding keeps it from
        that, it succeeds as `roundoff`. `Status` lists the other endings.

        Args:
            b: The right-hand side, with a value for each unknown. `x` is complex if it or `A` is.
            x0: The first guess. By default, zero.
            rtol: The tolerance, relative to the residual of `x0`.
            atol: The absolute tolerance.
            norm: "l2" is `‖b − Ax‖₂`. "openfoam" is `Σ|b − Ax|` over OpenFOAM's norm factor, with
                which `atol` and `rtol` are its `tolerance` and `relTol`.
            min_iter: The fewest iterations, unless round-off comes first. It beats `max_iter`.
            max_iter: The most iterations.
            callback: Called as `callback(iteration, residual)`, for each iteration from 1 on.
            check: Whether a solve without success raises, or returns its `Solution`.
            out: A writable float64 or complex128 vector that receives `x`. It may be `x0`.
            transpose: Whether to solve `Aᵀx = b` instead, with the same aggregates.

        Returns:
            A `Solution`, with `x`, its status, its residuals and what ran.

        Raises:
            ConvergenceError: With `check`, the solve did not succeed. It carries `.solution`.
            ValueError: An argument is bad. The message names it, and the first bad index.
            BackendError: The backend cannot run here, or cannot hold the problem.

        >>> import ldusolve as ldu
        >>> A = ldu.LduMatrix([0, 1], [1, 2], diag=[2, 2, 2], upper=[-1, -1])
        >>> ldu.Solver(A).solve([1, 0, 1], rtol=1e-10).x.round(6)
        array([1., 1., 1.])
        """
        with self._ranks.together(), Unwrapping(), self._free_lock():
            workspace = self._open_workspace()
            criteria = Criteria(
                rtol, atol, norm, min_iter, max_iter, callback, None, transpose, not transpose
            )
            self._agree(criteria, check=check)
            n = workspace.n_cells // (1 + self._is_complex)
            b, x0 = inputs.scalars("b", b, n), None if x0 is None else inputs.scalars("x0", x0, n)
            if self._ranks.any(x0 is not None) and x0 is None:
                x0 = np.zeros(n)
            drive, dtype = self._for_values(in_turn(workspace.drive), b, x0)
            (solution,) = drive([Task(criteria, b, x0, inputs.output(out, n, dtype=dtype))])
        if check and not solution.success:
            raise ConvergenceError(solution)
        return solution

    def solve_many(
        self,
        B: ArrayLike,
        X0: ArrayLike | None = None,
        *,
        rtol: float = 1e-8,
        atol: float = 0.0,
        norm: NormName = "l2",
        min_iter: int = 0,
        max_iter: int = 1000,
        callback: Callable[[int, Floats], object] | None = None,
        check: bool = True,
        out: Scalars | None = None,
        transpose: bool = False,
    ) -> list[Solution]:
        """Solve `Ax = b` for each column of `B`, as `solve` would, but several at a time.

        Args:
            B: The right-hand sides, with a row for each unknown and a column for each solve.
            X0: The first guesses, in that shape. By default, zero.
            rtol: The tolerance, relative to each column's own initial residual.
            atol: The absolute tolerance.
            norm: As in `solve`.
            min_iter: The fewest iterations of each column.
            max_iter: The most iterations of each column.
            callback: Called as `callback(iteration, residuals)` once every column has come that
                far. One that has ended gives its final residual.
            check: Whether a column without success raises, once all have been solved.
            out: A writable float64 or complex128 array of `B`'s shape that receives the answers. It
                may overlap `B` or `X0`.
            transpose: Whether to solve with `Aᵀ` instead.

        Returns:
            A `Solution` for each column.

        Raises:
            ConvergenceError: With `check`, a column did not succeed. It carries the first such.
            ValueError: An argument is bad. The message names it, and the first bad index.
            BackendError: The backend cannot run here, or cannot hold the problem.

        >>> import ldusolve as ldu
        >>> A = ldu.LduMatrix([0], [1], diag=[2, 2], upper=[-1])
        >>> [each.x.round(6).tolist() for each in ldu.Solver(A).solve_many([[1, 3], [1, 0]])]
        [[1.0, 1.0], [2.0, 1.0]]
        """
        with self._ranks.together(), Unwrapping(), self._free_lock():
            workspace = self._open_workspace()
            criteria = Criteria(rtol, atol, norm, min_iter, max_iter, None, None, transpose, False)
            inputs.require_callback(callback)
            B = block("B", B, workspace.team, workspace.n_cells // (1 + self._is_complex))
            X0 = None if X0 is None else block("X0", X0, workspace.team, *B.shape)
            self._agree(criteria, check=check, columns=B.shape[1])
            if self._ranks.any(X0 is not None) and X0 is None:
                X0 = np.zeros(B.shape)
            drive, dtype = self._for_values(
                partial(workspace.drive_many, transpose=transpose), B, X0
            )
            out = inputs.output(out, *B.shape, dtype=dtype)
            solutions = solve_columns(drive, criteria, B, X0, out, callback)
        for column, solution in enumerate(solutions):
            if check and not solution.success:
                message = f"column {column}: {solution.message}"
                raise ConvergenceError(replace(solution, message=message))
        return solutions

    def _for_values(self, drive: Drive, *given: Scalars | None) -> tuple[Drive, type[np.number]]:
        """What solves for these right-hand sides and guesses, and the type of `x`."""
        is_complex = self._ranks.any(
            any(each is not None and each.dtype.kind == "c" for each in given)
        )
        return for_values(drive, complex_matrix=self._is_complex, complex_vectors=is_complex)

    def _agree(self, criteria: Criteria, **more: object) -> None:
        names = "rtol", "atol", "norm", "min_iter", "max_iter", "transpose"
        self._ranks.require_same(**{name: getattr(criteria, name) for name in names}, **more)

    def update(self, A: Assembled | LinearOperator, approximation: Assembled | None = None) -> None:
        """Take the next matrix. An equal pattern keeps the set-up, and another gets a new one.

        Args:
            A: As for `Solver`.
            approximation: The next one. By default, a solver that has one keeps it and its set-up.

        Raises:
            ValueError: `A` is refused, as it would be by `Solver`. The old matrix then stays.
            BackendError: The backend cannot hold the new pattern.

        >>> import ldusolve as ldu
        >>> A = ldu.LduMatrix([0, 1], [1, 2], diag=[2, 2, 2], upper=[-1, -1])
        >>> solver = ldu.Solver(A)
        >>> solver.update(A.with_coefficients(2 * A.diag, 2 * A.upper))
        >>> solver.solve([1, 0, 1]).x.round(6)
        array([0.5, 0.5, 0.5])
        """
        with self._ranks.together(), Unwrapping(), self._free_lock():
            workspace = self._open_workspace()
            if ranks_of(A) is not self._ranks:
                raise ValueError("A must lie on the same ranks as the solver's first matrix")
            self._ranks.require_same(approximation=approximation is not None)
            given, P = self._hints.apply(A), self._checked_approximation(approximation)
            if isinstance(workspace, Merged):
                is_alike = has_complex_values(given) == self._is_complex
                if P is not None or not is_alike or not workspace.update(given):
                    self._set_up(given, P)
                return
            operands, is_alike = (
                real_operands(given, P),
                has_complex_values(given) == self._is_complex,
            )
            if is_alike and workspace.fits(operands):
                workspace.refresh(operands)
            elif P is not None or not workspace.has_approximation:
                self._set_up(given, P, operands)
            elif is_alike:
                self._set_up(given, P, operands._replace(approximation=workspace.approximation()))
            else:
                raise ValueError("A has changed between real and complex: pass a new approximation")

    def close(self) -> None:
        """Free the solver's memory, on the device too. Leaving a `with` block does the same.

        >>> import ldusolve as ldu
        >>> solver = ldu.Solver(ldu.gallery.poisson(4).matrix)
        >>> solver.close()
        >>> solver
        Solver, closed
        """
        self._workspace = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a Solver cannot be pickled or copied: it holds compiled kernels, and memory that may"
            " be on a GPU. Send the matrix instead, and make a Solver where it arrives"
        )

    def __repr__(self) -> str:
        return self._workspace.describe() if self._workspace else "Solver, closed"

    def _free_lock(self) -> threading.Lock:
        """The bare lock, since Ctrl-C could part any Python around it from its release."""
        if self._lock.locked():
            raise RuntimeError(
                "the solver is in use: it serves one call, and one thread, at a time"
            )
        return self._lock

    def _open_workspace(self) -> Local | Merged:
        if self._workspace is None:
            raise ValueError("the solver is closed")
        return self._workspace
