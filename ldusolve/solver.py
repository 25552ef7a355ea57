"""The solver that users hold."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from . import inputs
from .backends import Backend, resolve
from .driver import drive
from .inputs import Floats
from .matrix import MatrixLike, as_matrix
from .solution import ConvergenceError, Solution
from .stopping import Rule
from .workspace import Options, Workspace


class Solver:
    """Sets up once for a matrix, then solves and follows its coefficients through time.

    It takes a snapshot of `A`, so the caller may refill shared arrays and call `update`.

    >>> from ldusolve import gallery
    >>> A, b, _ = gallery.poisson((8, 8, 8))
    >>> with Solver(A) as solver:
    ...     print(solver.solve(b, rtol=1e-10).status)
    converged
    """

    def __init__(
        self,
        A: MatrixLike,
        *,
        method: str = "auto",
        preconditioner: str = "auto",
        backend: str | Backend = "auto",
        restart: int = 30,
    ) -> None:
        options = Options(method, preconditioner, restart)
        A = as_matrix(A)
        self._backend, self._busy = backend, threading.Lock()
        self._workspace: Workspace | None = Workspace(A, options, resolve(backend, A.n_cells))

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
        rule = Rule(rtol, atol, norm, min_iter, max_iter, callback)
        with self._using() as workspace:
            if not workspace.is_whole:
                raise ValueError("the last update was interrupted; call update again")
            n = workspace.equation.x.size
            b, x0 = inputs.floats("b", b, n), None if x0 is None else inputs.floats("x0", x0, n)
            solution = drive(workspace, rule, b, x0, _output(out, n))
        if check and not solution.success:
            raise ConvergenceError(solution)
        return solution

    def update(self, A: MatrixLike) -> None:
        """Take the next matrix. An equal pattern keeps the set-up, and another gets a new one."""
        A = as_matrix(A)
        with self._using() as workspace:
            if workspace.fits(A):
                workspace.refresh(A)
            else:
                backend = resolve(self._backend, A.n_cells)
                self._workspace = Workspace(A, workspace.options, backend)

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
            f"Solver for {workspace.equation.x.size:,} cells: {workspace.method} with"
            f" {workspace.preconditioner_name} on {workspace.backend}"
        )
        return "\n".join([title, *workspace.preconditioner.describe()])

    @contextmanager
    def _using(self) -> Iterator[Workspace]:
        if self._workspace is None:
            raise ValueError("the solver is closed")
        if self._busy.locked():
            raise RuntimeError(
                "the solver is in use: it serves one call, and one thread, at a time"
            )
        with self._busy:
            yield self._workspace


def solve(
    A: MatrixLike,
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
    fits = isinstance(out, np.ndarray) and out.dtype == np.float64 and out.shape == (size,)
    if not (fits and out.flags.writeable):
        raise ValueError(f"out must be a writable float64 array of shape ({size},)")
    return out
