"""Passes of a Krylov method, each judged by the true residual in float64.

A pass solves for a correction to `x`, from a residual scaled to order one. Usually one pass
is enough. Further ones are iterative refinement: they restart a method that broke down, and
carry a float32 engine to a float64 answer.
"""

import math

import numpy as np

from ..krylov.monitor import Ending, IterationControl
from ..runtime.inputs import EPSILON, Floats
from .solution import Status
from .stopping import ResidualNorms, StoppingTest
from .workspace import Workspace

_DEPTH = 0.75  # the share of a type's digits that one pass is trusted to gain
_PROGRESS = 0.7  # a pass must bring a residual below this share of its best
_STRIKES = 3  # passes in a row without progress, after which a method is given up
_RIGOUR = 0.03  # by which a pass aims lower, after one that reached its aim in vain
_SETBACK = 1e3  # by which an unfinished pass may raise the residual and still be kept
_PATIENCE = 150  # iterations without a new best, after which `auto` gives BiCGStab up


class Refinement:
    def __init__(self, workspace: Workspace, judge: StoppingTest, evidence: ResidualNorms) -> None:
        self.workspace, self.judge = workspace, judge
        self.evidence = evidence  # of the equation's x
        self.method = workspace.method
        self.history = [judge.size(evidence.residual) / judge.unit]
        self.remarks: list[str] = []
        self._equation, self._rule = workspace.equation, judge.rule
        self._max_iter = max(judge.rule.max_iter, judge.rule.min_iter)

    @property
    def iterations(self) -> int:
        return len(self.history) - 1

    @property
    def _has_fallback(self) -> bool:
        return self.workspace.options.method == "auto" and self.method != "gmres"

    def run(self, aim: float) -> Status:
        """Improve `x` until there is a verdict. `aim` is the tolerance for what can be reduced."""
        status = self._persist(aim)
        failed = status in (Status.BREAKDOWN, Status.STAGNATED)
        if failed and self._has_fallback and self.iterations < self._max_iter:
            self.remarks.append(
                f"{self.method} failed after {self.iterations} iterations, so gmres went on."
            )
            self.method = "gmres"
            status = self._persist(aim)
        return status

    def _persist(self, aim: float) -> Status:
        best, strikes, in_vain = self._measures(self.evidence), 0, False
        while (status := self._verdict(aim)) is None:
            ending, own_residual = self._correct(aim, strikes)
            trial = self._equation.try_correction()
            kept = trial.is_finite and (
                ending is Ending.REACHED or self._below(trial, _SETBACK, best)
            )
            if kept:
                self._equation.accept()
            self.evidence = trial if kept else self._equation.examine()
            self._log(self.judge.size(self.evidence.residual))

            strikes = 0 if self._below(self.evidence, _PROGRESS, best) else strikes + 1
            best = np.minimum(best, self._measures(self.evidence))
            in_vain |= ending is Ending.REACHED and strikes > 0
            if ending is Ending.REACHED and own_residual <= aim:
                aim *= _RIGOUR
            if strikes >= _STRIKES or not kept or (ending is Ending.STALLED and self._has_fallback):
                failure = Status.BREAKDOWN if ending is Ending.BREAKDOWN else Status.STAGNATED
                status = self._verdict(aim, exhausted=True) or failure
                break
        # More iterations are no remedy once a finished pass has brought nothing.
        return Status.STAGNATED if in_vain and status is Status.MAX_ITERATIONS else status

    def _verdict(self, aim: float, *, exhausted: bool = False) -> Status | None:
        judge, evidence = self.judge, self.evidence
        at_roundoff, reducible = judge.at_roundoff(evidence), judge.size(evidence.reducible)
        may_stop = (
            exhausted or self.iterations >= self._rule.min_iter or at_roundoff or not reducible
        )
        if judge.is_met(evidence):
            return Status.CONVERGED if may_stop else None
        if at_roundoff:
            return Status.ROUNDOFF
        settled = self._equation.regions and may_stop and (reducible <= aim or exhausted)
        if settled and judge.at_roundoff(evidence, self._equation.epsilon):
            self.remarks.append("In float32, a floating region's rows do not sum to zero exactly.")
            return Status.ROUNDOFF
        if self.iterations >= self._max_iter:
            return Status.MAX_ITERATIONS
        return None if reducible else Status.STAGNATED

    def _correct(self, aim: float, strikes: int) -> tuple[Ending, float]:
        """Run one pass. Returns how it ended and its own last residual, which is not logged."""
        reducible, done = self.evidence.reducible, self.iterations
        stretch = self._equation.halo.total / max(reducible.l1, 1e-290)
        initial = self.judge.size(reducible) * stretch
        floor = initial * self._depth() * _RIGOUR**strikes

        def log(residuals: list[float]) -> None:
            for residual in residuals[self.iterations - done :]:
                self._log(residual / stretch, stretch)

        control = IterationControl(
            norm=self._rule.norm,
            initial=initial,
            target=max(aim * stretch, floor),
            floor=floor,
            least=self._rule.min_iter - done,
            most=self._max_iter - done,
            patience=_PATIENCE if self._has_fallback and self.method == "bicgstab" else math.inf,
            report=log if self._rule.callback or self._rule.watch else None,
            stepwise=self._rule.watch is not None,
        )
        self._equation.stretch_residual(stretch)
        ending = self.workspace.correct(self.method, control)
        log(control.residuals[:-1])
        return ending, control.residuals[-1] / stretch

    def _depth(self) -> float:
        """The least share of its residual that a pass should try to leave."""
        epsilon, evidence = float(np.finfo(self.workspace.engine.dtype).eps), self.evidence
        if self._equation.regions:
            epsilon = max(epsilon, self._equation.epsilon)
        to_roundoff = EPSILON * evidence.bound / evidence.error if evidence.error else 0.0
        # A later pass that went below round-off would only chase the residual's own noise.
        margin = 1.0 if self.iterations else 0.1
        return max(math.pow(epsilon, _DEPTH), margin * min(to_roundoff, 0.1))

    def _measures(self, evidence: ResidualNorms) -> Floats:
        """The residual as it is, and scaled by the diagonal. Progress in either counts."""
        return np.array([self.judge.size(evidence.reducible), evidence.error])

    def _below(self, evidence: ResidualNorms, factor: float, best: Floats) -> bool:
        return bool(np.any(self._measures(evidence) < factor * best))

    def _log(self, residual: float, stretch: float | None = None) -> None:
        """`stretch` is that of a pass under way, whose correction is not yet in `x`."""
        self.history.append(residual / self.judge.unit)
        if self._rule.callback:
            self._rule.callback(self.iterations, self.history[-1])
        if self._rule.watch:
            x = self._equation.engine.read(self._equation.x)
            if stretch:
                x += self.workspace.correction_so_far() / stretch
            self._rule.watch(x / self._equation.x_scale)
