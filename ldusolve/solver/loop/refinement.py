"""The loop of a solve: take the true residual, ask the stopping test, and else run a pass.

A pass is one run of a Krylov method, for a correction to `x`. Usually one is enough. Further
ones are iterative refinement: they restart a method that broke down, and carry a float32 engine
to a float64 answer. When passes stop helping, the loop renews the set-up or climbs the ladder.

The loop yields each pass for its caller to run, who can so run those of several columns together.
"""

import math
from collections.abc import Generator
from enum import Enum, auto
from functools import partial
from typing import TypeAlias, TypeVar

import numpy as np

from ...krylov.monitor import Ending, IterationControl
from ...matrix.snapshot import Regularity
from ...runtime.inputs import EPSILON
from ...runtime.log import logger
from ..auto.ladder import Finding
from ..auto.strategy import Strategy
from ..solution import Status
from ..system.equation import Equation
from ..system.residual import TrueResidual
from ..system.scaling import Scaling
from .progress import Progress, Residuals
from .stopping import StoppingTest, backward_error

_TRUSTED_DIGITS = 0.75  # the share of a type's digits that one pass is trusted to gain
_TIGHTENING = 0.03  # by which a pass aims lower, where the last one's aim was not enough

T = TypeVar("T")


class Pause(Enum):
    """Where a solve lets other columns catch up."""

    WAIT = auto()  # it has queued a true residual, and one wait can serve them all
    CLIMB = auto()  # it is about to change the rung


# Yields a pause, or a pass to run, and then hears how that ended.
Passes: TypeAlias = Generator[IterationControl | Pause, Ending, T]


class Refinement:
    """Improves the equation's `x`, whose true residual is always `self.true`.

    `_goal` is the residual that the solve needs, and `_target` the next pass's aim, at or below it.
    `_deadline` is the iteration at which the rung has had its share.
    """

    def __init__(
        self, strategy: Strategy, equation: Equation, test: StoppingTest, first: TrueResidual
    ) -> None:
        self.strategy, self.equation, self.test, self.true = strategy, equation, test, first
        self.history = [test.reported(test.norm(first.norms))]
        self.remarks = list(strategy.ladder.passed_over)
        self._criteria, self._goal = test.criteria, test.tolerance
        self._saved: float | None = None  # the residual of an earlier x, while that is the best
        self._begin_rung()

    @property
    def iterations(self) -> int:
        return len(self.history) - 1

    def run(self, goal: float) -> Passes[Status]:
        """Iterate until the solve has a status. `goal` is for the reducible residual."""
        if goal != self._goal or self.true is not self._start:
            self._goal = goal
            self._begin_rung()
        while not (status := self.status()):
            if self._has_failed:
                self._return_to_best()
                yield Pause.CLIMB
                self._change_rung()
            else:
                yield from self._run_pass()
        # At `max_iter`, OpenFOAM's methods give their last iterate.
        is_last = status is Status.MAX_ITERATIONS and self._rung.method != "gmres"
        if status not in (Status.CONVERGED, Status.ROUNDOFF) and not is_last:
            self._return_to_best()
        self._saved = None
        return status

    def status(self) -> Status | None:
        """How the solve ends with the present `x`, or None if it goes on."""
        test, true, progress = self.test, self.true, self.progress
        reducible, has_failed = test.norm(true.reducible), self._has_failed
        may_stop = self.iterations >= self._criteria.min_iter or has_failed or not reducible
        is_refined = test.regularity is Regularity.REGULAR and progress.idle_passes > 0
        if success := test.success(true, is_refined=is_refined):
            return success if may_stop or test.at_roundoff(true) else None
        # A floating region given in float32 floats only to that rounding, which no pass removes.
        is_done = self.equation.regions and may_stop and (reducible <= self._target or has_failed)
        if is_done and (success := test.success(true, epsilon=self.equation.epsilon)):
            return success
        if self.iterations >= self._criteria.most_iterations:
            return Status.STAGNATED if progress.is_at_limit else Status.MAX_ITERATIONS
        if not reducible or (has_failed and not self._has_fallback):
            has_broken = reducible and progress.ending is Ending.BREAKDOWN
            return Status.BREAKDOWN if has_broken else Status.STAGNATED
        return None

    def try_guess(self) -> None:
        """Take the equation's `correction` before the first pass, unless it makes things worse."""
        trial = self.equation.try_correction(1.0)
        self._take(trial, trial.is_finite and self.progress.is_below(self._residuals(trial), 1))

    # Rungs

    def _begin_rung(self) -> None:
        strategy, done = self.strategy, self.iterations
        self._rung, self._moves, self._target = strategy.ladder.rung, strategy.moves, self._goal
        self._start, self.progress = self.true, Progress(self._residuals(self.true))
        self.test.regularity = strategy.regularity
        residual = self.test.norm(self.true.reducible)
        reduction = residual / max(self._goal, EPSILON * residual) if residual else 1.0
        self._renewal = strategy.preconditioner.renewal_horizon(reduction)
        horizon = min(self._rung.horizon(done, self._criteria.most_iterations), self._renewal)
        self._deadline = done + horizon  # for all its passes

    @property
    def _has_fallback(self) -> bool:
        has_moved = self._moves != self.strategy.moves  # for another column
        return has_moved or self._renewal < math.inf or self.strategy.has_fallback

    @property
    def _has_failed(self) -> bool:
        return self.progress.has_failed(has_fallback=self._has_fallback)

    def _change_rung(self) -> None:
        """An earlier matrix's aggregates are renewed first. Another column may have done so."""
        strategy, failed = self.strategy, self._rung
        if self._moves == strategy.moves:
            strategy.renew() if self._renewal < math.inf else strategy.climb()
        self._begin_rung()
        if (rung := self._rung) == failed:
            remark = f"{failed} was slow after {self.iterations} iterations, and was set up anew."
        else:
            is_alike = rung.preconditioner == failed.preconditioner and rung.method != failed.method
            old, new = (failed.method, rung.method) if is_alike else (failed, rung)
            remark = f"{old} failed after {self.iterations} iterations, so {new} went on."
        self.remarks += [*strategy.ladder.passed_over, remark]
        logger.info(remark)

    def _return_to_best(self) -> None:
        if self._saved is not None:
            self.equation.restore_x()
            self.true, self._saved = self.equation.true_residual(), None

    # Passes

    def _run_pass(self) -> Passes[None]:
        done, progress = self.iterations, self.progress
        if progress.ending:
            logger.info(
                "%s restarts after %d iterations, from a true residual of %.3g: %s",
                self._rung.method, done, self.history[-1], progress.ending.value,
            )  # fmt: skip
        scale = Scaling.of_pass(self.true.reducible.l1, self.equation.halo.total)

        def log(residuals: list[float]) -> None:
            for residual in residuals[self.iterations - done :]:
                self._log(residual / scale, scale)

        control = self._control(scale)
        if self._criteria.callback or self._criteria.watch:
            control.report = log
        if self._can_queue_trial:
            control.queue_trial = partial(self.equation.queue_trial, 1 / scale)
        self.equation.scale_residual(scale)
        ending = yield control
        log(control.residuals[:-1])
        # Another pass can then only mean that the method's residual had drifted from the true one.
        if ending is Ending.REACHED and control.residuals[-1] / scale <= self._target:
            self._target *= _TIGHTENING
        if ending is Ending.BREAKDOWN and self._rung.definite:
            self.strategy.ladder.findings |= Finding.INDEFINITE

        if not control.has_trial:
            self.equation.queue_trial(1 / scale, None)
            yield Pause.WAIT
        trial = self.equation.trial()
        self._take(
            trial, kept := trial.is_finite and progress.keeps(self._residuals(trial), ending)
        )
        self._log(self.test.norm(self.true.norms))
        ending = Ending.SLOW if self.iterations >= self._deadline else ending
        progress.record(self._residuals(self.true), ending, kept=kept)

    @property
    def _can_queue_trial(self) -> bool:
        """Whether one wait can serve the iterations and the trial's true residual."""
        equation, strategy = self.equation, self.strategy
        is_own = equation is strategy.equation and equation.engine is strategy.preconditioner.engine
        is_watched = self._criteria.watch is not None
        return is_own and equation.engine.queues and not (equation.halo.is_split or is_watched)

    def _control(self, scale: float) -> IterationControl:
        """What the next pass must do, on a residual that is multiplied by `scale`."""
        test, criteria, done = self.test, self._criteria, self.iterations
        residual, horizon = test.norm(self.true.reducible), max(self._deadline - done, 1)
        if test.meets_tolerance(self.true) and (shortfall := test.shortfall(self.true)) > 1:
            self._target = min(self._target, residual / (2 * shortfall))
        floor = residual * self._attainable() * _TIGHTENING**self.progress.idle_passes
        return IterationControl(
            norm=criteria.norm,
            initial=scale * residual,
            target=scale * max(self._target, floor),
            floor=scale * floor,
            least=criteria.min_iter - done,
            most=math.ceil(min(criteria.most_iterations - done, horizon)),
            patience=self._rung.patience,
            horizon=horizon,
            definite=self._rung.definite,
            direct=self.strategy.has_inverse and not self.progress.has_idled,
            stepwise=criteria.watch is not None,
        )

    def _attainable(self) -> float:
        """The least share of its residual that a pass should try to leave."""
        epsilon = float(np.finfo(self.strategy.preconditioner.engine.dtype).eps)
        if self.equation.regions:
            epsilon = max(epsilon, self.equation.epsilon)
        to_roundoff = EPSILON / (backward_error(self.true) or math.inf)
        # A later pass that went below round-off would only chase the residual's own noise.
        margin = 1.0 if self.iterations else 0.1
        return max(math.pow(epsilon, _TRUSTED_DIGITS), margin * min(to_roundoff, 0.1))

    def _take(self, trial: TrueResidual, keeps: bool) -> None:
        """Make the trial `x`, or drop it. The best `x` so far is saved before a worse one."""
        if keeps:
            present, following = self.test.norm(self.true.norms), self.test.norm(trial.norms)
            if self._saved is None and following > present:
                self.equation.save_x()
                self._saved = present
            elif self._saved is not None and following <= self._saved:
                self._saved = None
            self.equation.accept_correction()
        self.true = trial if keeps else self.equation.true_residual()

    def _residuals(self, true: TrueResidual) -> Residuals:
        return self.test.norm(true.reducible), self.test.equilibrated(true)

    def _log(self, residual: float, pass_scale: float | None = None) -> None:
        """`pass_scale` is that of a pass under way, whose correction is not yet in `x`."""
        self.history.append(self.test.reported(residual))
        if self._criteria.callback:
            self._criteria.callback(self.iterations, self.history[-1])
        if self._criteria.watch:
            x = self.equation.engine.read(self.equation.x)
            if pass_scale:
                x += self.strategy.correction_so_far() / pass_scale
            self._criteria.watch(x / self.equation.scaling.of_x)
