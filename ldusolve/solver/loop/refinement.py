"""The loop of a solve: run a pass, take the true residual, and ask the stopping test.

A pass is one run of a Krylov method, for a correction to `x`. Usually one is enough. Further
ones are iterative refinement: they restart a method that broke down, and carry a float32 engine
to a float64 answer.

The loop yields each pass for its caller to run, who can so run those of several columns together.
"""

import math
from collections.abc import Generator
from typing import TypeAlias, TypeVar

import numpy as np

from ...krylov.monitor import Ending, IterationControl
from ...runtime.log import logger
from ..auto.ladder import Rung
from ..auto.workspace import Workspace
from ..solution import SUCCESSES
from ..system.equation import Equation, ResidualNorms
from ..system.scaling import Scaling
from .stopping import Decision, Pass, StoppingTest, idle_passes

_TRUSTED_DIGITS = 0.75  # the share of a type's digits that one pass is trusted to gain
_TIGHTENING = 0.03  # by which a pass aims lower, where the last one's aim was not enough
_PROGRESS = 0.7  # a pass has progressed if it leaves less than this share of the best residual
_SETBACK = 1e3  # by which an unfinished pass may raise the residual and still be kept

T = TypeVar("T")
# Yields a pass to run, and hears how it ended. Or yields None, before it changes the ladder's rung.
Passes: TypeAlias = Generator[IterationControl | None, Ending, T]


class Refinement:
    """Improves the equation's `x`, whose true residual is always `self.true`."""

    def __init__(
        self, workspace: Workspace, equation: Equation, test: StoppingTest, first: ResidualNorms
    ) -> None:
        self.workspace, self.test, self.true = workspace, test, first
        self.history = [test.reported(test.norm(first.residual))]
        self.remarks = list(workspace.ladder.passed_over)
        self.equation, self._criteria = equation, test.criteria
        self._best = self._measures(first)
        self._saved: float | None = None  # the residual of an earlier x, while that is the best

    @property
    def iterations(self) -> int:
        return len(self.history) - 1

    @property
    def needs_a_pass(self) -> bool:
        """Whether the caller's guess leaves anything to do."""
        test = self.test
        decision = test.decide(self.true, 0, [], test.tolerance, has_fallback=False)
        return decision is Decision.ITERATE and not self.equation.b_is_zero

    def run(self, target: float) -> Passes[Decision]:
        """Iterate until the test gives a status. `target` is for the reducible residual."""
        self._begin_rung(target)
        is_indefinite = False
        while True:
            rung = self.workspace.ladder.rung
            is_indefinite |= rung.definite and rung.method == "cg" and self._broke_down
            above = self.workspace.ladder.above(is_indefinite=is_indefinite)
            decision = self.test.decide(
                self.true, self.iterations, self._passes, target, has_fallback=bool(above)
            )
            if decision.status:
                # At `max_iter`, OpenFOAM's methods give their last iterate.
                is_cut_short = decision is Decision.OUT_OF_ITERATIONS and rung.method != "gmres"
                self._end_rung(goes_back=decision.status not in SUCCESSES and not is_cut_short)
                return decision
            if decision is Decision.FALL_BACK:
                self._end_rung(goes_back=True)
                yield None
                self._climb(rung, above)
                self._begin_rung(target)
                continue
            if self._passes:
                logger.info(
                    "%s restarts after %d iterations, from a true residual of %.3g: %s",
                    rung.method, self.iterations, self.history[-1], self._passes[-1].ending.value,
                )  # fmt: skip
            scale = Scaling.of_pass(self.true.reducible.l1, self.equation.halo.total)
            ending = yield from self._run_pass(scale)
            self._passes.append(self._take_correction(ending, scale))

    def try_guess(self) -> None:
        """Take the equation's `correction` before the first pass, unless it makes things worse."""
        trial = self.equation.try_correction(1.0)
        self._keep_or_drop(trial, trial.is_finite and self._is_below(trial, 1.0))

    @property
    def _broke_down(self) -> bool:
        return bool(self._passes) and self._passes[-1].ending is Ending.BREAKDOWN

    def _begin_rung(self, target: float) -> None:
        self._target, self._best = target, self._measures(self.true)
        self._passes: list[Pass] = []
        horizon = self.workspace.ladder.rung.horizon(
            self.iterations, self._criteria.most_iterations
        )
        self._deadline = self.iterations + horizon  # for all its passes
        self.test.is_regular = self.workspace.preconditioner.is_regular

    def _end_rung(self, *, goes_back: bool) -> None:
        """Go back to the best `x`, if asked to."""
        if goes_back and self._saved is not None:
            self.equation.restore_x()
            self.true = self.equation.true_residual()
        self._saved = None

    def _climb(self, failed: Rung, heights: list[int]) -> None:
        workspace = self.workspace
        workspace.move_to(heights)
        self.remarks += workspace.ladder.passed_over
        rung = workspace.ladder.rung
        is_alike = rung.preconditioner == failed.preconditioner
        old, new = (failed.method, rung.method) if is_alike else (failed, rung)
        self.remarks.append(f"{old} failed after {self.iterations} iterations, so {new} went on.")
        logger.info(self.remarks[-1])

    def _run_pass(self, scale: float) -> Passes[Ending]:
        """Leave a correction in the equation, and log the method's residuals but its last.

        A pass that reaches the target lowers it for the next.
        """
        criteria, done, rung = self._criteria, self.iterations, self.workspace.ladder.rung
        initial = self.test.norm(self.true.reducible) * scale
        floor = initial * self._attainable() * _TIGHTENING ** idle_passes(self._passes)
        is_met = self.test.norm(self.true.residual) <= self.test.tolerance
        if is_met and (hidden := self.test.hidden(self.true)) > 1:
            aim = initial / scale / (2 * hidden)
            self._target = min(self._target, aim)

        def log(residuals: list[float]) -> None:
            for residual in residuals[self.iterations - done :]:
                self._log(residual / scale, scale)

        control = IterationControl(
            norm=criteria.norm,
            initial=initial,
            target=max(self._target * scale, floor),
            floor=floor,
            least=criteria.min_iter - done,
            most=criteria.most_iterations - done,
            patience=rung.patience,
            horizon=max(self._deadline - done, 1),
            definite=rung.definite,
            direct=bool(self.test.is_regular) and all(each.progressed for each in self._passes),
            report=log if criteria.callback or criteria.watch else None,
            stepwise=criteria.watch is not None,
        )
        self.equation.scale_residual(scale)
        ending = yield control
        log(control.residuals[:-1])
        # Another pass can then only mean that the method's residual had drifted from the true one.
        if ending is Ending.REACHED and control.residuals[-1] / scale <= self._target:
            self._target *= _TIGHTENING
        return ending

    def _attainable(self) -> float:
        """The least share of its residual that a pass should try to leave."""
        epsilon = float(np.finfo(self.workspace.preconditioner.engine.dtype).eps)
        if self.equation.regions:
            epsilon = max(epsilon, self.equation.epsilon)
        to_roundoff = 1 / (self.test.noise(self.true) or math.inf)
        # A later pass that went below round-off would only chase the residual's own noise.
        margin = 1.0 if self.iterations else 0.1
        return max(math.pow(epsilon, _TRUSTED_DIGITS), margin * min(to_roundoff, 0.1))

    def _take_correction(self, ending: Ending, scale: float) -> Pass:
        """Take the true residual of the corrected `x`, and keep that `x` unless it is far worse."""
        trial = self.equation.try_correction(1 / scale)
        kept = trial.is_finite and (ending is Ending.REACHED or self._is_below(trial, _SETBACK))
        self._keep_or_drop(trial, kept)
        self._log(self.test.norm(self.true.residual))

        progressed = self._is_below(self.true, _PROGRESS)
        self._best = tuple(map(min, self._best, self._measures(self.true)))
        return Pass(Ending.SLOW if self.iterations > self._deadline else ending, kept, progressed)

    def _keep_or_drop(self, trial: ResidualNorms, keeps: bool) -> None:
        if keeps:
            present, following = self.test.norm(self.true.residual), self.test.norm(trial.residual)
            if self._saved is None and following > present:
                self.equation.save_x()
                self._saved = present
            elif self._saved is not None and following <= self._saved:
                self._saved = None
            self.equation.accept_correction()
        self.true = trial if keeps else self.equation.true_residual()

    def _measures(self, true: ResidualNorms) -> tuple[float, ...]:
        """The residual as it is, and under the test's scalings. Progress in any of them counts."""
        return (
            self.test.norm(true.reducible),
            true.error,
            true.shares * self.equation.hazards.is_lopsided,
        )

    def _is_below(self, true: ResidualNorms, factor: float) -> bool:
        pairs = zip(self._measures(true), self._best, strict=True)
        return any(measure < factor * best for measure, best in pairs)

    def _log(self, residual: float, pass_scale: float | None = None) -> None:
        """`pass_scale` is that of a pass under way, whose correction is not yet in `x`."""
        self.history.append(self.test.reported(residual))
        if self._criteria.callback:
            self._criteria.callback(self.iterations, self.history[-1])
        if self._criteria.watch:
            x = self.equation.engine.read(self.equation.x)
            if pass_scale:
                x += self.workspace.correction_so_far() / pass_scale
            self._criteria.watch(x / self.equation.scaling.of_x)
