"""One solve, from the caller's arrays to a `Solution`."""

from contextlib import AbstractContextManager
from typing import NamedTuple, cast

import numpy as np

from ...krylov.monitor import Ending, IterationControl
from ...krylov.recycling import Recycler
from ...runtime.inputs import Floats
from ..auto.ladder import Standing
from ..auto.strategy import Strategy
from ..solution import SUCCESSES, Solution, Status
from ..system.equation import Equation
from ..system.residual import UNDERFLOW
from .advice import advice
from .criteria import Criteria
from .floating import solve_floating
from .refinement import Passes, Pause, Refinement
from .runaway import runaway_field
from .stopping import StoppingTest

INTERRUPTED = "the last update was interrupted; call update again"


class Task(NamedTuple):
    criteria: Criteria
    b: Floats
    x0: Floats | None
    out: Floats


def advance(
    passes: Passes[Solution], ending: Ending | None = None
) -> IterationControl | Pause | Solution:
    """Tell a solve how its pass ended. Returns what it yields next, or its solution."""
    try:
        return passes.send(ending) if ending else next(passes)
    except StopIteration as end:
        return cast(Solution, end.value)


class Unwrapping(AbstractContextManager[None]):
    """A solve is a generator, which wraps a `StopIteration` that a callback raises."""

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if isinstance(error, RuntimeError) and isinstance(error.__cause__, StopIteration):
            raise error.__cause__ from None


class Driver:
    def __init__(self, strategy: Strategy, backend: str) -> None:
        self.strategy, self._backend, options = strategy, backend, strategy.options
        self.is_loaded = False  # not during an update, which Ctrl-C may keep from ending
        self._recycler: Recycler | None = None
        if options.recycle:
            own, adaptive = strategy.equation, options.recycles_adaptively
            parts = own.operator(own.engine), own.x, own.r, own.correction, own.halo
            self._recycler = Recycler(*parts, options.recycle, adaptive=adaptive)

    def refresh(self) -> None:
        """The equation has a new matrix."""
        if self._recycler:
            self._recycler.refresh(symmetric=self.strategy.equation.is_symmetric)

    def prepare(self) -> None:
        """It comes before each solve, or each batch of them."""
        strategy = self.strategy
        if not self.is_loaded or (not strategy.is_ready and strategy.equation.halo.is_split):
            raise ValueError(INTERRUPTED)
        if not strategy.is_ready:  # Ctrl-C came while it climbed
            strategy.renew()
        if strategy.ladder.standing is Standing.EXHAUSTED:
            strategy.start_again()

    def solve(self, task: Task) -> Solution:
        self.prepare()
        step = advance(passes := self.passes(self.strategy.equation, task))
        while not isinstance(step, Solution):
            step = advance(
                passes, None if isinstance(step, Pause) else self.strategy.run_pass(step)
            )
        return step

    def passes(self, equation: Equation, task: Task) -> Passes[Solution]:
        """A solve in this equation, which is the strategy's own or a twin of that."""
        (criteria, b, x0, out), regions, strategy = task, equation.regions, self.strategy
        equation.load(b, x0, needs_mean=(needs_mean := criteria.norm == "openfoam"))
        yield Pause.WAIT
        first = equation.first_residual(b, x0, needs_mean=needs_mean)
        test = StoppingTest(criteria, equation, first)
        if equation.scaling.loses_b and test.tolerance < UNDERFLOW:
            raise ValueError(
                "b is lost in float64 beside A x0, which is far larger: start from zero"
            )
        refinement = Refinement(strategy, equation, test, first)
        recycler = self._recycler if criteria.recycles else None
        recycles = recycler and _recycle(recycler, refinement)
        start, moves = test.norm(refinement.true.norms), strategy.moves

        if equation.b_is_zero:  # x is written down, so what is left of its residual is rounding
            equation.load_x(regions.free_part(x0) if regions and x0 is not None else None)
            refinement.true = equation.true_residual()
            status = Status.CONVERGED if test.meets_tolerance(refinement.true) else Status.ROUNDOFF
        elif regions:
            status = yield from solve_floating(refinement, regions, b)
        else:
            status = yield from refinement.run(test.tolerance)

        if status in SUCCESSES and (field := runaway_field(refinement, status, x0)) is not None:
            status = Status.STAGNATED
            if test.norm(refinement.true.norms) > test.norm(first.norms):
                equation.load_x(x0)
                refinement.true = equation.true_residual()
            refinement.remarks.append(
                f"Field {field} has grown along a null vector, so its source has no solution."
                " Balance that, or fix a value of the field."
            )
        equation.read_x(out)
        solution = self._solution(refinement, status, out)
        if not solution.iterations:
            return solution
        is_stuck = status in (Status.STAGNATED, Status.BREAKDOWN)
        strategy.ladder.record(success=solution.success, is_stuck=is_stuck)
        if recycler and recycles:
            recycler.remember()
        final = test.norm(refinement.true.norms)
        if (
            solution.final_residual
            and status is not Status.INCONSISTENT
            and moves == strategy.moves
        ):
            strategy.preconditioner.observe(solution.iterations, start / final)
            if recycler:
                recycler.observe(solution.iterations, test.norm(first.norms) / final, start / final)
        return solution

    def _solution(self, refinement: Refinement, status: Status, x: Floats) -> Solution:
        strategy, test, history = self.strategy, refinement.test, refinement.history
        final = test.reported(test.norm(refinement.true.norms))
        if refinement.iterations:
            history[-1] = final
        summary = (
            f"{status}: the residual is {final:.3g} after {refinement.iterations} iterations,"
            f" from {history[0]:.3g}, with a tolerance of {test.reported(test.tolerance):.3g}."
        )
        remarks = strategy.preconditioner.remark, *refinement.remarks
        return Solution(
            x=x,
            status=status,
            message=" ".join(filter(None, [summary, *advice(status, refinement), *remarks])),
            iterations=refinement.iterations,
            initial_residual=history[0],
            final_residual=final,
            history=np.array(history),
            method=strategy.ladder.rung.method,
            preconditioner=strategy.set_up.name.split()[-1],
            backend=self._backend,
        )


def _recycle(recycler: Recycler, refinement: Refinement) -> bool:
    """Improve a guess that needs it. Returns whether the recycler takes part in this solve."""
    if not recycler.is_active or refinement.equation.b_is_zero or refinement.status():
        return False
    recycler.begin()
    if recycler.propose():
        refinement.try_guess()
    return True
