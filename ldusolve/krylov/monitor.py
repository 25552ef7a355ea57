"""Follows an iteration that runs on an engine, and ends it."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum

import numpy as np

from ..program.columns import Columns
from ..program.engine import Engine, Program
from ..program.recorder import Recorder, Scalar
from ..runtime.inputs import Floats

DIVERGENCE = 1e12  # the growth of the residual at which an iteration is given up

_WINDOW = 64  # iterations between checks for a stall; no batch crosses one
_BATCH_SECONDS = 0.2  # so that Ctrl-C is heard soon
_TARGET, _CEILING, _HALTED, _COUNT, _LOG = range(5)


class Ending(Enum):
    """Why a pass ended."""

    REACHED = "the pass had gone as far as it was meant to"
    LIMIT = "it ran out of iterations"
    BREAKDOWN = "the method broke down or diverged"
    STALLED = "the residual had stopped falling"
    SLOW = "the residual fell too slowly"


@dataclass
class IterationControl:
    """What one run of a method must do, and the residuals that it has had so far."""

    norm: str
    initial: float
    target: float
    floor: float  # ends the run even before `least` iterations
    least: int
    most: int
    patience: float  # iterations that may pass without a new best residual
    stepwise: bool  # even an engine that queues must report after each iteration
    horizon: float = math.inf  # iterations within which its rate must promise the target
    definite: bool = False  # whether CG breaks down at a sign of an indefinite matrix
    direct: bool = False  # the preconditioner is the inverse, so one plain step is the pass
    report: Callable[[list[float]], None] | None = None  # is given `residuals` as they grow
    # Queues the true residual behind a batch, to run only if the halt flag that it is given is set.
    queue_trial: Callable[[int], None] | None = None
    has_trial: bool = False
    residuals: list[float] = field(default_factory=list)

    @property
    def present_target(self) -> float:
        """The target for the next iteration."""
        return self.target if len(self.residuals) + 1 >= self.least else self.floor

    def extend(self, residuals: list[float]) -> Ending | None:
        """Take the next residuals, and say whether the run is over."""
        for residual in residuals:
            target = self.present_target
            self.residuals.append(residual)
            if residual <= target:
                return Ending.REACHED
            if not residual < DIVERGENCE * self.initial:
                return Ending.BREAKDOWN
        done = len(self.residuals)
        if done >= self.most:
            return Ending.LIMIT
        if done > self.patience and done % _WINDOW == 0:
            best = np.argmin([self.initial, *self.residuals])
            if done - best > self.patience:
                return Ending.STALLED
        if done % _WINDOW == 0 and self._is_slow():
            return Ending.SLOW
        if self.report:
            self.report(self.residuals)
        return None

    def _is_slow(self) -> bool:
        """By the rate of its second half. Methods often speed up, so an early rate counts less."""
        if self.horizon == math.inf:
            return False
        done, logs = len(self.residuals), np.log(self.residuals)
        earlier, later = logs[: done // 2].min(), logs.min()
        if self.definite:  # CG's error falls at every step, even while its residual rises
            earlier, later = (logs[end - done // 4 : end].mean() for end in (done // 2, done))
        rate = (earlier - later) / (done / 2)
        allowed = self.horizon * min(max(1, 0.4 * self.horizon / done), 4) - done
        allowed = max(allowed, 2 * (self.horizon - done) * self.definite)
        return bool(later - math.log(self.target) > rate * allowed)


def _opening(control: IterationControl) -> list[float]:
    """The state in which a batch of iterations begins."""
    return [control.present_target, DIVERGENCE * control.initial, 0, 0]


class Monitor:
    """The residuals and the stopping test stay on the engine.

    So an engine that queues can be given several iterations for each readback. Those past
    the end do nothing, and the count stays exact.
    """

    def __init__(self, engine: Engine, n_cells: int) -> None:
        self._engine = engine
        self._state = engine.variables(_LOG + 1 + _WINDOW)
        self._rate = 0.0  # the fall of the residual's logarithm in an iteration, last time
        # For an iteration: a guess, until one has been timed.
        self._seconds = _BATCH_SECONDS / 4 if engine.queues else 1e-7 * (n_cells + 1)

    def count(self, k: Recorder) -> None:
        """Begin an iteration."""
        k.store(self._state[_COUNT], k.load(self._state[_COUNT]) + k.one)

    def check(self, k: Recorder, residual: Scalar) -> None:
        """Log the iteration's residual, and halt at the target or on divergence."""
        k.put(self._state[_LOG], k.load(self._state[_COUNT]), residual)
        self.halt_if(k, residual, k.load(self._state[_TARGET]))
        self.halt_if(k, k.load(self._state[_CEILING]), residual)

    def halt_if(self, k: Recorder, low: Scalar, high: Scalar) -> None:
        k.halt_if(low, high, flag=self._state[_HALTED])

    def iterate(self, step: Program, control: IterationControl) -> Ending:
        """Repeat `step`, which calls `count` and then `check`, until the control ends the pass."""
        engine, ending = self._engine, None
        while ending is None:
            started = time.perf_counter()
            engine.set(self._state, _opening(control))
            engine.run(step, self._batch([control]))
            if control.queue_trial:
                control.queue_trial(self._state[_HALTED])
            state = engine.get(self._state)
            control.has_trial = bool(control.queue_trial and state[_HALTED])
            self._seconds = (time.perf_counter() - started) / int(state[_COUNT])
            ending = self._hear(control, state)
        return ending

    def iterate_columns(
        self, columns: Columns, step: Program, controls: dict[int, IterationControl]
    ) -> dict[int, Ending]:
        """The same for several columns, each of which stops by itself."""
        endings: dict[int, Ending] = {}
        while going := {column: each for column, each in controls.items() if column not in endings}:
            started = time.perf_counter()
            for column, control in going.items():
                columns.set(self._state, column, _opening(control))
            columns.run(step, list(going), self._batch(list(going.values())))
            states = columns.get(self._state)
            self._seconds = (time.perf_counter() - started) / states[list(going), _COUNT].max()
            for column, control in going.items():
                if ending := self._hear(control, states[column]):
                    endings[column] = ending
        return endings

    def _hear(self, control: IterationControl, state: Floats) -> Ending | None:
        ending = control.extend(state[_LOG + 1 : _LOG + 1 + int(state[_COUNT])].tolist())
        if state[_HALTED] and ending in (None, Ending.STALLED, Ending.SLOW):
            ending = Ending.BREAKDOWN
        if ending is Ending.REACHED and control.residuals[-1] > 0:
            self._rate = math.log(control.initial / control.residuals[-1]) / len(control.residuals)
        return ending

    def _batch(self, controls: list[IterationControl]) -> int:
        """How many iterations to run before the next readback. It never changes a result."""
        room = min(map(self._room, controls))
        if self._engine.queues:
            room = min(room, max(map(self._expected, controls)))
        return max(1, min(room, int(_BATCH_SECONDS / self._seconds)))

    def _room(self, control: IterationControl) -> int:
        if control.stepwise or (control.report and not self._engine.queues):
            return 1
        done = len(control.residuals)
        room = min(control.most - done, _WINDOW - done % _WINDOW)
        return min(room, control.least - done - 1) if done + 1 < control.least else room

    def _expected(self, control: IterationControl) -> int:
        """A guess at the iterations to go, from the recent rate or from the last solve's."""
        recent = [control.initial, *control.residuals][-9:]
        rate = (
            math.log(recent[0] / recent[-1]) / (len(recent) - 1) if len(recent) > 2 else self._rate
        )
        if rate <= 0:
            return max(8, len(control.residuals))
        guess = math.ceil(math.log(recent[-1] / control.target) / rate)
        return min(guess, max(8, len(control.residuals))) if control.residuals else guess
