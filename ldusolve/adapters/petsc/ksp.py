"""The solver."""

import re
from typing import Any

import numpy as np
import scipy.linalg
from petsc4py import PETSc

from ...runtime.inputs import Floats, Scalars
from ...runtime.log import logger
from ...solver.solution import Status
from ...solver.solver import Solver
from .._kept import penalty_rows
from .arrays import is_assembled
from .context import Context
from .matrices import ranks_of
from .shell import Shell

_Reason = PETSc.KSP.ConvergedReason
_REASONS = {
    Status.CONVERGED: _Reason.CONVERGED_RTOL,
    Status.ROUNDOFF: _Reason.CONVERGED_HAPPY_BREAKDOWN,
    Status.MAX_ITERATIONS: _Reason.DIVERGED_MAX_IT,
}
_WORDS = {
    r"\bmax_iter\b": "-ksp_max_it",
    r"\brtol\b": "-ksp_rtol",
    r"\b(method|preconditioner)='(\w+)'": r"-ldusolve_\1 \2",
}


def _in_petscs_words(message: str) -> str:
    for ours, theirs in _WORDS.items():
        message = re.sub(ours, theirs, message)
    return message


class KSP(Context):
    """For `-ksp_type python -ksp_python_type ldusolve.adapters.petsc.KSP`.

    It keeps one `Solver`, and brings its own preconditioner. It takes the options
    `-ldusolve_backend`, `-ldusolve_method`, `-ldusolve_preconditioner` and `-ldusolve_recycle`.
    """

    def __init__(self) -> None:
        super().__init__()
        self._options |= {"method": "auto", "recycle": 0}
        self._least, self._is_from_guess, self._message = 0, False, ""
        self._shell: Shell | None = None

    def setFromOptions(self, holder: Any) -> None:
        """Also two of PETSc's own, which petsc4py does not pass on."""
        super().setFromOptions(holder)
        given = PETSc.Options(holder.getOptionsPrefix())
        self._least = given.getInt("ksp_min_it", self._least)
        self._is_from_guess = given.getBool(
            "ksp_converged_use_initial_residual_norm", self._is_from_guess
        )

    def setUp(self, ksp: Any) -> None:
        """PETSc would next make a preconditioner, which nothing applies."""
        ksp.getPC().setType("none")
        ksp.setNormType(PETSc.KSP.NormType.UNPRECONDITIONED)

    def reset(self, holder: Any) -> None:
        """Free the set-up."""
        super().reset(holder)
        self._shell = None

    def solve(self, ksp: Any, b: Any, x: Any) -> None:
        """Solve `Ax = b`. A failure is a diverged reason, and bad input an error on every rank."""
        self._solve(ksp, b, x, transpose=False)

    def solveTranspose(self, ksp: Any, b: Any, x: Any) -> None:
        """Solve `Aᵀx = b`."""
        self._solve(ksp, b, x, transpose=True)

    def _solve(self, ksp: Any, b: Any, x: Any, *, transpose: bool) -> None:
        A, P = ksp.getOperators()
        method = self._solve_assembled if is_assembled(A) else self._solve_shell
        reason, history = method(ksp, A, P, b, x, transpose)
        if reason == _Reason.CONVERGED_RTOL and history[-1] < ksp.atol:
            reason = _Reason.CONVERGED_ATOL
        if space := A.getTransposeNullSpace() if transpose else A.getNullSpace():
            space.remove(projected := x.copy())
            (A.multTranspose if transpose else A.mult)(x - projected, change := b.duplicate())
            if change.norm() <= history[-1]:  # a wrong null space must not spoil the answer
                projected.copy(x)
        for iteration, residual in enumerate(history.tolist()):
            ksp.its, ksp.norm = iteration, residual
            ksp.logConvergenceHistory(residual)
            ksp.monitor(iteration, residual)
        ksp.reason = reason
        if reason < 0 and ksp.comm.rank == 0:
            logger.warning("ldusolve: %s", self._message)

    def _solve_assembled(
        self, ksp: Any, A: Any, P: Any, b: Any, x: Any, transpose: bool
    ) -> tuple[int, Floats]:
        with ranks_of(ksp.comm).together():
            self._follow(*((A,) if P == A or not is_assembled(P) else (A, P)))
            with b.getBuffer(readonly=True) as source, x as answer:
                guess = answer.copy() if ksp.getInitialGuessNonzero() else None
                rtol, atol = self._tolerances(ksp, 0 if guess is None else self._norm(ksp, source))
                solution = self._held.solve(
                    source, guess, rtol=rtol, atol=atol, min_iter=self._least, max_iter=ksp.max_it,
                    check=False, transpose=transpose,
                )  # fmt: skip
                answer[:], self._message = solution.x, _in_petscs_words(solution.message)
        history = np.append(solution.history[:-1], solution.final_residual)
        return _REASONS.get(solution.status, _Reason.DIVERGED_BREAKDOWN), history

    def _tolerances(self, ksp: Any, norm: float) -> tuple[float, float]:
        """Ours, which are relative to the first residual. `norm` is that of `b`, or 0."""
        if norm and not self._is_from_guess:
            return 0.0, max(ksp.atol, ksp.rtol * norm)
        return ksp.rtol, ksp.atol

    def _norm(self, ksp: Any, b: Scalars) -> float:
        """PETSc's tolerance is relative to this. Penalty rows would swamp it."""
        own = np.delete(b, penalty_rows(self._held))
        norm = float(
            np.hypot.reduce(ranks_of(ksp.comm).gather(scipy.linalg.norm(own, check_finite=False)))
        )
        return norm if np.isfinite(norm) else 0.0

    def _solve_shell(
        self, ksp: Any, A: Any, P: Any, b: Any, x: Any, transpose: bool
    ) -> tuple[int, Floats]:
        shell = self._shell = self._shell or Shell(self._options)
        norm = shell.prepare(A, P, b, transpose=transpose)
        if not (norm and ksp.getInitialGuessNonzero()):
            x.set(0)
        reason, history = shell.run(ksp, b, x, *self._tolerances(ksp, norm), self._least)
        self._message = f"the residual is {history[-1]:.3g} after {len(history) - 1} iterations."
        self._message += " Try a looser tolerance, or a Pmat more like the shell." * (reason < 0)
        return reason, history

    def _set_up(self, *matrices: Any, **hints: Any) -> Solver:
        approximation = matrices[1] if matrices[1:] else None
        return Solver(matrices[0], approximation=approximation, **self._options, **hints)

    def _describe(self) -> list[str]:
        if self._shell:
            return ["Flexible GMRES on a shell, with", *self._shell._describe()]
        return [*repr(self._held).splitlines(), self._message] if self._held else []
