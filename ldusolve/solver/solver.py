"""The solver that users hold."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from ..backends import Backend, resolve
from ..matrix.distributed import DistributedMatrix, part_of, ranks_of
from ..matrix.ldu import LduMatrix, MatrixLike
from ..runtime import inputs
from ..runtime.inputs import Floats
from .driver import drive
from .solution import ConvergenceError, Solution
from .stopping import Criteria
from .workspace import Options, Workspace


class Solver:
    """Sets up once for a matrix, then solves and follows its coefficients through time.

    It takes a snapshot of `A`, so the caller may refill shared arrays and call `update`.
    With a `DistributedMatrix`, every call but `close` is collective.

    >>> from ldusolve import gallery
    >>> A, b, _ = gallery.poisson((8, 8, 8))
    >>> with Solver(A) as solver:
    ...     print(solver.solve(b, rtol=1e-10).status)
    converged
    """

    def __init__(
        self,
        A: MatrixLike | DistributedMatrix,
        *,
        method: str = "auto",
        preconditioner: str = "auto",
        backend: str | Backend = "auto",
        restart: int = 30,
    ) -> None:
        self._ranks, self._backend, self._busy = ranks_of(A), backend, threading.Lock()
        self._workspace: Workspace | None = None
        with self._ranks.together():
            options = Options(method, preconditioner, restart)
            self._ranks.require_same(method=method, preconditioner=preconditioner, restart=restart)
            self._set_up(part_of(A), options)

    def _set_up(self, A: LduMatrix, options: Options) -> None:
        workspace = Workspace(A, options, resolve(self._backend, A.topology.halo))
        self._ranks.largest()  # no rank takes it unless all have one
        self._workspace = workspace

    def solve(
        self,
        b: ArrayLike,
        x0: ArrayLike | None = None,
        *,
        rtol: float = 1e-8,
        atol: float = 0.0,
        norm: str = "l2",
        min_iter: int = 0,
        max_iter: int = 1000,
        callback: Callable[[int, float], object] | None = None,
        check: bool = True,
        out: Floats | None = None,
    ) -> Solution:
        """Solve `Ax = b` until `residual <= max(atol, rtol * initial_residual)`.

        Without success, `check` raises `ConvergenceError`. `out` receives `x`, and may be `x0`.
        """
        with self._ranks.together(), self._claim():
            workspace = self._open_workspace()
            criteria = Criteria(rtol, atol, norm, min_iter, max_iter, callback)
            self._ranks.require_same(
                rtol=rtol, atol=atol, norm=norm, min_iter=min_iter, max_iter=max_iter, check=check
            )
            if not workspace.is_whole:
                raise ValueError("the last update was interrupted; call update again")
            n = workspace.equation.x.size
            b, x0 = inputs.floats("b", b, n), None if x0 is None else inputs.floats("x0", x0, n)
            if self._ranks.any(x0 is not None) and x0 is None:
                x0 = np.zeros(n)
            solution = drive(workspace, criteria, b, x0, _output(out, n))
        if check and not solution.success:
            raise ConvergenceError(solution)
        return solution

    def update(self, A: MatrixLike | DistributedMatrix) -> None:
        """Take the next matrix. An equal pattern keeps the set-up, and another gets a new one."""
        with self._ranks.together(), self._claim():
            workspace = self._open_workspace()
            if ranks_of(A) is not self._ranks:
                raise ValueError("A must lie on the same ranks as the solver's first matrix")
            if workspace.fits(part := part_of(A)):
                workspace.refresh(part)
            else:
                self._set_up(part, workspace.options)

    def close(self) -> None:
        """Free the solver's memory, on the device too."""
        self._workspace = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        if (workspace := self._workspace) is None:
            return "Solver, closed"
        title = (
            f"Solver for {workspace.equation.halo.total:,} cells: {workspace.method.name} with"
            f" {workspace.set_up.name} on {workspace.backend}"
        )
        return "\n".join([title, *workspace.preconditioner.describe()])

    def _claim(self) -> threading.Lock:
        if self._busy.locked():
            raise RuntimeError(
                "the solver is in use: it serves one call, and one thread, at a time"
            )
        return self._busy

    def _open_workspace(self) -> Workspace:
        if self._workspace is None:
            raise ValueError("the solver is closed")
        return self._workspace


def solve(
    A: MatrixLike | DistributedMatrix,
    b: ArrayLike,
    x0: ArrayLike | None = None,
    *,
    method: str = "auto",
    preconditioner: str = "auto",
    backend: str | Backend = "auto",
    restart: int = 30,
    rtol: float = 1e-8,
    atol: float = 0.0,
    norm: str = "l2",
    min_iter: int = 0,
    max_iter: int = 1000,
    callback: Callable[[int, float], object] | None = None,
    check: bool = True,
    out: Floats | None = None,
) -> Solution:
    """Make a `Solver` and solve once."""
    with Solver(
        A, method=method, preconditioner=preconditioner, backend=backend, restart=restart
    ) as solver:
        return solver.solve(
            b, x0, rtol=rtol, atol=atol, norm=norm, min_iter=min_iter, max_iter=max_iter,
            callback=callback, check=check, out=out,
        )  # fmt: skip


def _output(out: Floats | None, size: int) -> Floats:
    if out is None:
        return np.empty(size)
    inputs.require_output(out, size)
    return out
