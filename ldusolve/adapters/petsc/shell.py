"""A solve with a shell: only PETSc can multiply, so its flexible GMRES iterates."""

from typing import Any

import numpy as np
from petsc4py import PETSc

from ...runtime import inputs
from ...runtime.inputs import Floats
from .matrices import ranks_of
from .pc import PC

_Reason = PETSc.KSP.ConvergedReason
_RESTART = 100
_DRIFT = 2  # times the tolerance, that the true residual may be


class Shell(PC):
    """It solves `WAx = Wb`, where `W` brings penalty rows down to the rest."""

    def __init__(self, options: dict[str, Any]) -> None:
        super().__init__()
        self._options = {name: options[name] for name in self._options}
        self._weights: Any = None
        self._product: Any = None
        self._inverse: Any = None

    def prepare(self, A: Any, P: Any, b: Any, *, transpose: bool) -> float:
        """Returns the norm of `Wb`."""
        with (ranks := ranks_of(A.comm)).together():
            inputs.require_finite("b", b.array_r)
            self._follow(P)
        self._product = A.multTranspose if transpose else A.mult
        self._inverse = self._held.rmatvec if transpose else self._held.matvec
        self._weights, penalty = b.duplicate(), self._held._set_up.matrix.penalty
        rows, sizes = penalty.rows if penalty else [], abs(P.getDiagonal().array_r)
        others = np.delete(sizes, rows)
        total, count = ranks.total(np.array([others.sum(), len(others)], float))
        with self._weights as weights:
            weights[:], weights[rows] = 1, (total / count if total else 1) / sizes[rows]
        return float((self._weights * b).norm())

    def run(
        self, ksp: Any, b: Any, x: Any, rtol: float, atol: float, least: int
    ) -> tuple[int, Floats]:
        """Improve `x`. Returns the reason, and the residuals."""
        history = [(residual := self._residual(b, x)).norm()]
        tolerance = max(atol, rtol * history[0])

        def test(_: Any, iteration: int, norm: float) -> Any:
            history[iteration:] = [norm]
            is_met = norm <= tolerance and (iteration >= least or not norm)
            return _Reason.CONVERGED_RTOL if is_met else _Reason.ITERATING

        handle = _Calls(self)
        weighted = PETSc.Mat().createPython([b.getSizes()] * 2, handle, ksp.comm)
        (inner := PETSc.KSP().create(ksp.comm)).setType("fgmres")
        inner.setGMRESRestart(_RESTART)
        inner.setOperators(weighted)
        inner.pc.setType("python")
        inner.pc.setPythonContext(handle)
        inner.setTolerances(max_it=ksp.max_it)
        inner.setConvergenceTest(test)
        inner.solve(residual, change := x.duplicate())
        x.axpy(1, change)
        reason, history[-1] = inner.reason, self._residual(b, x).norm()
        inner.destroy()
        is_false = reason > 0 and not history[-1] <= _DRIFT * tolerance
        return _Reason.DIVERGED_BREAKDOWN if is_false else reason, np.array(history)

    def _residual(self, b: Any, x: Any) -> Any:
        self._product(x, product := b.duplicate())
        return self._weights * (b - product)


class _Calls:
    """What PETSc calls, apart from the set-up, which must outlive its objects."""

    def __init__(self, shell: Shell) -> None:
        self._shell = shell

    def mult(self, _: Any, x: Any, y: Any) -> None:
        self._shell._product(x, y)
        y.pointwiseMult(y, self._shell._weights)

    def apply(self, pc: Any, x: Any, y: Any) -> None:
        self._shell._map(pc, self._shell._inverse, x / self._shell._weights, y)
