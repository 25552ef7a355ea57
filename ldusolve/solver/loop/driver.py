"""One solve, from the caller's arrays to a `Solution`."""

from typing import cast

import numpy as np

from ...krylov.monitor import Ending, IterationControl
from ...runtime.inputs import Floats
from ..auto.workspace import Workspace
from ..solution import SUCCESSES, Solution, Status
from ..system.equation import Equation, Norms, ResidualNorms
from ..system.recycling import Recycler
from ..system.regions import Regions
from .refinement import Passes, Refinement
from .stopping import Criteria, Decision, StoppingTest

_FAILURES = Status.STAGNATED, Status.BREAKDOWN


def drive(
    workspace: Workspace, criteria: Criteria, b: Floats, x0: Floats | None, out: Floats
) -> Solution:
    require_whole(workspace.is_whole)
    passes = solving(workspace, workspace.equation, criteria, b, x0, out)
    step = advance(passes)
    while not isinstance(step, Solution):
        step = advance(passes, workspace.run_method(step) if step else None)
    return step


def advance(
    passes: Passes[Solution], ending: Ending | None = None
) -> IterationControl | Solution | None:
    """Tell a solve how its pass ended. Returns what it yields next, or its solution."""
    try:
        return passes.send(ending) if ending else next(passes)
    except StopIteration as end:
        return cast(Solution, end.value)


def solving(
    workspace: Workspace, equation: Equation, criteria: Criteria, b: Floats, x0: Floats | None,
    out: Floats,
) -> Passes[Solution]:  # fmt: skip
    regions = equation.regions
    if workspace.ladder.has_given_up:
        workspace.move_to(range(len(workspace.ladder.rungs)))
    first = equation.load(b, x0, needs_mean=criteria.norm == "openfoam")
    test = StoppingTest(criteria, equation, first)
    if equation.scaling.loses_b and test.tolerance < Norms.UNDERFLOW:
        raise ValueError("b is lost in float64 beside A x0, which is far larger: start from zero")
    refinement = Refinement(workspace, equation, test, first)
    recycler = _recycle(workspace.recycler if criteria.recycles else None, refinement)
    start = test.norm(refinement.true.residual)

    if equation.b_is_zero:
        equation.load_x(regions.spread(regions.means(x0)) if regions and x0 is not None else None)
        refinement.true = equation.true_residual()
        decision = test.decide_zero_source(refinement.true)
    elif regions:
        decision = yield from _solve_floating(refinement, regions, b)
    else:
        decision = yield from refinement.run(test.tolerance)

    equation.read_x(out)
    solution = _solution(refinement, decision, out)
    workspace.ladder.has_given_up = bool(workspace.ladder.height) and decision.status in _FAILURES
    if recycler and solution.iterations:
        recycler.remember()
    if solution.iterations and solution.final_residual and decision is not Decision.UNBALANCED:
        final = test.norm(refinement.true.residual)
        workspace.preconditioner.observe(solution.iterations, start / final)
        if workspace.recycler and criteria.recycles:
            reduction = test.norm(first.residual) / final
            workspace.recycler.observe(solution.iterations, reduction, start / final)
    return solution


def require_whole(is_whole: bool) -> None:
    if not is_whole:
        raise ValueError("the last update was interrupted; call update again")


def _recycle(recycler: Recycler | None, refinement: Refinement) -> Recycler | None:
    """Improve a guess that needs it. Returns the recycler, if it takes part in this solve."""
    if not (recycler and recycler.is_active and refinement.needs_a_pass):
        return None
    recycler.begin()
    if recycler.propose():
        refinement.try_guess()
    return recycler


def _solve_floating(refinement: Refinement, regions: Regions, b: Floats) -> Passes[Decision]:
    """No `x` removes a source's imbalance. If that alone is too much, solve without it."""
    equation, test = refinement.equation, refinement.test
    excess = regions.imbalance(b)
    sums = regions.sums(np.abs(scaled := excess * equation.scaling.of_b))
    norms = Norms.of(regions.sums(scaled**2).sum(), sums.sum())
    imbalance, is_idle = test.norm(norms), test.at_roundoff(refinement.true)
    # Uneven rows would gather it in the largest of them.
    leftover = imbalance * (1 if regions.rows is None else regions.sizes.max() ** 0.5)
    if is_idle or (leftover <= test.tolerance and not _hides(equation, test, scaled, norms)):
        return (yield from refinement.run(max(0.0, test.tolerance - leftover)))

    equation.load_b(b - excess)
    refinement.true = equation.true_residual()
    balanced = yield from refinement.run(max(test.tolerance - imbalance, 0) or test.tolerance)
    left = refinement.true
    equation.load_b(b)
    refinement.true = equation.true_residual()

    decision = test.decide_unbalanced(balanced, left, refinement.true, imbalance)
    if decision.status not in SUCCESSES:
        worst = int(np.argmax(sums))
        total, size = regions.sums(excess)[worst], regions.sizes[worst]
        refinement.remarks.append(
            f"The source has an imbalance of {total:.6g}"
            f" ({total / size:.6g} a cell) in the floating region of {size:,.0f}"
            f" cells around cell {regions.first_cell(worst)}. Balance it, or fix a value there."
            + " x solves the balanced system."
            * (decision is Decision.UNBALANCED)
        )
    return decision


def _hides(equation: Equation, test: StoppingTest, imbalance: Floats, norms: Norms) -> bool:
    """Whether an imbalance within the tolerance is large for its own rows."""

    def matters(error: float) -> bool:
        return test.hidden(ResidualNorms(norms, norms, 0, error, 0, 0)) > 0.5

    rows = equation.regions and equation.regions.rows
    if not isinstance(rows, np.ndarray):
        return matters(norms.l2 / equation.hazards.least)
    scaled = imbalance / np.maximum(rows, equation.hazards.least)
    return matters(float(np.sqrt(equation.halo.ranks.total(np.array([scaled @ scaled]))[0])))


def _solution(refinement: Refinement, decision: Decision, x: Floats) -> Solution:
    assert decision.status
    workspace, test, history = refinement.workspace, refinement.test, refinement.history
    final = test.reported(test.norm(refinement.true.residual))
    if refinement.iterations:
        history[-1] = final
    summary = (
        f"{decision.status}: the residual is {final:.3g} after {refinement.iterations} iterations,"
        f" from {history[0]:.3g}, with a tolerance of {test.reported(test.tolerance):.3g}."
    )
    remarks = test.remark(decision, refinement.true), workspace.preconditioner.remark
    sentences = summary, decision.explanation, *remarks, *refinement.remarks
    return Solution(
        x=x,
        status=decision.status,
        message=" ".join(filter(None, sentences)),
        iterations=refinement.iterations,
        initial_residual=history[0],
        final_residual=final,
        history=np.array(history),
        method=workspace.ladder.rung.method,
        preconditioner=workspace.set_up.name,
        backend=workspace.backend.name,
    )
