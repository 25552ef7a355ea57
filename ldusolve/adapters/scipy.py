"""`cg`, `bicgstab` and `gmres` with the signatures and the results of SciPy's.

They keep SciPy's rule, which is weaker than `Solver`'s: the plain residual alone decides, and a
good `x0` can meet it without a step.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import scipy.linalg
import scipy.sparse
import scipy.sparse.linalg
from numpy.typing import ArrayLike

from ..backends import Backend
from ..runtime import inputs
from ..runtime.inputs import Floats
from ..runtime.names import BackendName, PreconditionerName
from ..solver.auto.options import MAX_RESTART, Options
from ..solver.complex import (
    for_values,
    has_complex_values,
    in_turn,
    real_operands,
    real_options,
    with_complex_values,
)
from ..solver.hints import Hints
from ..solver.local import Local
from ..solver.loop.criteria import Criteria
from ..solver.loop.driver import Task, Unwrapping
from ..solver.solution import Solution, Status

__all__ = ["bicgstab", "cg", "gmres"]

_BREAKDOWN = -10


class _Problem:
    def __init__(
        self, A: Any, b: ArrayLike, x0: Any, rtol: float, atol: float, M: Any, options: Options,
        backend: str | Backend,
    ) -> None:  # fmt: skip
        if isinstance(A, np.ndarray):
            A = scipy.sparse.csr_array(A)
        given = Hints(None, options.preconditioner if M is None else "none").apply(A)
        if np.iscomplexobj(b) or np.iscomplexobj(x0):  # so that one iteration has both parts of x
            given = with_complex_values(given)
        operands, self._is_complex = real_operands(given, None), has_complex_values(given)
        self.size = operands.A.shape[0] // (1 + self._is_complex)
        self.b = inputs.scalars("b", b, self.size)
        inputs.require_finite("b", self.b)
        inputs.require_tolerance("rtol", rtol)
        inputs.require_tolerance("atol", atol)
        self.norm = float(scipy.linalg.norm(self.b))

        if M is not None:
            M = scipy.sparse.linalg.aslinearoperator(M)
            options = Options.of(options.method, M, options.restart, name="M")
        operands.require_fit(options := real_options(options, given))
        if isinstance(x0, str):
            inputs.require_choice("x0", x0, ["Mb"])
            x0 = self.b if M is None else M.matvec(self.b)
        self.x = None if x0 is None or not self.norm else inputs.scalars("x0", x0, self.size)
        self._workspace = Local(operands, options, backend)
        penalty = self._workspace.equation.penalty  # such rows are not in the residual either
        scale = self.norm
        if penalty:
            scale = scipy.linalg.norm(np.delete(self.b, penalty.rows // (1 + self._is_complex)))
        self.criteria = Criteria(0.0, max(atol, rtol * float(scale)), "l2", 0, 0, None, plain=True)

    def limit(self, maxiter: int | None) -> int:
        maxiter = 10 * self.size if maxiter is None else maxiter
        inputs.require_count("maxiter", maxiter)
        return maxiter

    def advance(self, iterations: int, **hooks: Any) -> Solution:
        criteria = replace(self.criteria, max_iter=iterations, **hooks)
        solve = in_turn(self._workspace.drive)
        drive, dtype = for_values(solve, complex_matrix=self._is_complex, complex_vectors=False)
        with Unwrapping():
            (solution,) = drive([Task(criteria, self.b, self.x, np.empty(self.size, dtype))])
        self.x = inputs.frozen(solution.x)
        return solution


def _result(solution: Solution, count: int) -> tuple[Floats, int]:
    failure = _BREAKDOWN if solution.status is Status.BREAKDOWN else max(count, 1)
    return solution.x, 0 if solution.success else failure


def _recurrence(method: str) -> Callable[..., tuple[Floats, int]]:
    def solve(
        A: Any,
        b: ArrayLike,
        x0: ArrayLike | None = None,
        *,
        rtol: float = 1e-5,
        atol: float = 0.0,
        maxiter: int | None = None,
        M: Any = None,
        callback: Callable[[Floats], object] | None = None,
        preconditioner: PreconditionerName = "auto",
        backend: BackendName | Backend = "auto",
    ) -> tuple[Floats, int]:
        """As `scipy.sparse.linalg.{method}`, until `‖b − Ax‖₂ <= max(rtol ‖b‖₂, atol)`.

        Args:
            A: A sparse or dense matrix, an `LduMatrix` or a `LinearOperator`.
            b: The right-hand side.
            x0: The first guess, or "Mb". By default, zero.
            rtol: The tolerance, relative to `b`.
            atol: The absolute tolerance.
            maxiter: The most iterations. By default, ten for each cell.
            callback: Called with `x` after each iteration.
            M: Your own preconditioner.
            preconditioner: Ours, as in `Solver`, if there is no `M`.
            backend: As in `Solver`.

        Returns:
            `(x, info)`, with an `info` of 0 on success, −10 on a breakdown, and else the count.

        Raises:
            ValueError: An argument is bad.

        >>> from ldusolve.adapters.scipy import {method}
        >>> x, info = {method}(np.array([[2.0, -1.0], [-1.0, 2.0]]), [1, 1])
        >>> x.round(4), info
        (array([1., 1.]), 0)
        """
        problem = _Problem(A, b, x0, rtol, atol, M, Options(method, preconditioner, 1), backend)
        solution = problem.advance(problem.limit(maxiter), watch=callback)
        return _result(solution, solution.iterations)

    solve.__name__ = solve.__qualname__ = method
    solve.__doc__ = solve.__doc__ and solve.__doc__.format(method=method)
    return solve


cg, bicgstab = _recurrence("cg"), _recurrence("bicgstab")


def gmres(
    A: Any,
    b: ArrayLike,
    x0: ArrayLike | None = None,
    *,
    rtol: float = 1e-5,
    atol: float = 0.0,
    restart: int | None = None,
    maxiter: int | None = None,
    M: Any = None,
    callback: Callable[[Any], object] | None = None,
    callback_type: Literal["x", "pr_norm", "legacy"] | None = None,
    preconditioner: PreconditionerName = "auto",
    backend: BackendName | Backend = "auto",
) -> tuple[Floats, int]:
    """As `scipy.sparse.linalg.gmres`, until `‖b − Ax‖₂ <= max(rtol ‖b‖₂, atol)`.

    Args:
        A: A sparse or dense matrix, an `LduMatrix` or a `LinearOperator`.
        b: The right-hand side.
        x0: The first guess, or "Mb". By default, zero.
        rtol: The tolerance, relative to `b`.
        atol: The absolute tolerance.
        restart: Iterations in a cycle: 20 by default, and at most 500.
        maxiter: The most cycles, or iterations with a "legacy" callback.
        callback: Called as `callback_type` says.
        callback_type: "x" gives it `x` after each cycle. "pr_norm" and "legacy" give it the
            relative residual after each iteration, as `M` acts from the right.
        M: Your own preconditioner.
        preconditioner: Ours, as in `Solver`, if there is no `M`.
        backend: As in `Solver`.

    Returns:
        `(x, info)`, with an `info` of 0 on success, −10 on a breakdown, and else that count.

    Raises:
        ValueError: An argument is bad.

    >>> from ldusolve.adapters.scipy import gmres
    >>> x, info = gmres(np.array([[2.0, -1.0], [-1.0, 2.0]]), [1, 1])
    >>> x.round(4), info
    (array([1., 1.]), 0)
    """
    kind = "legacy" if callback_type is None else callback_type
    inputs.require_choice("callback_type", kind, ("x", "pr_norm", "legacy"))
    restart = 20 if restart is None else restart
    inputs.require_count("restart", restart, least=1)
    restart = min(restart, MAX_RESTART)
    problem = _Problem(A, b, x0, rtol, atol, M, Options("gmres", preconditioner, restart), backend)
    maxiter = problem.limit(maxiter)

    if callback and kind == "x":
        cycles = 0
        while (solution := problem.advance(restart if cycles < maxiter else 0)).iterations:
            callback(solution.x.copy())
            cycles += 1
            if solution.status is not Status.MAX_ITERATIONS:
                break
        return _result(solution, cycles)

    cycle = 1 if callback and kind == "legacy" else restart
    report = (lambda _, residual: callback(residual / problem.norm)) if callback else None
    solution = problem.advance(maxiter * cycle, callback=report)
    return _result(solution, -(-solution.iterations // cycle))
