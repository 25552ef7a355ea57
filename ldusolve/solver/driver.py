"""One solve, from the caller's arrays to a `Solution`."""

import numpy as np

from ..runtime.inputs import Floats
from .equation import Norms
from .recycling import Recycler
from .refinement import Refinement
from .regions import Regions
from .solution import Solution, Status
from .stopping import Criteria, Decision, StoppingTest
from .workspace import Workspace


def drive(
    workspace: Workspace, criteria: Criteria, b: Floats, x0: Floats | None, out: Floats
) -> Solution:
    require_whole(workspace.is_whole)
    equation = workspace.equation
    regions, penalty = equation.regions, equation.penalty
    if penalty:
        sources, b = b[penalty.rows], penalty.cap(b)
    first = equation.load(b, x0, needs_mean=criteria.norm == "openfoam")
    test = StoppingTest(criteria, equation, first)
    refinement = Refinement(workspace, test, first)
    recycler = _recycle(workspace.recycler, refinement)
    start = test.norm(refinement.true.residual)

    if equation.b_is_zero:
        equation.load_x(regions.spread(regions.means(x0)) if regions and x0 is not None else None)
        refinement.true = equation.true_residual()
        decision = test.decide_zero_source(refinement.true)
    elif regions:
        decision = _solve_floating(refinement, regions, b)
    else:
        decision = refinement.run(test.tolerance)

    equation.read_x(out)
    if penalty:
        penalty.uncap(out, sources)
    solution = _solution(refinement, decision, out)
    if recycler and solution.iterations:
        recycler.remember()
    if solution.iterations and solution.final_residual and decision is not Decision.UNBALANCED:
        final = test.norm(refinement.true.residual)
        workspace.observe(solution.iterations, test.norm(first.residual) / final, start / final)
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


def _solve_floating(refinement: Refinement, regions: Regions, b: Floats) -> Decision:
    """No `x` removes a region's mean source. If that alone is too much, solve without it."""
    equation, test = refinement.workspace.equation, refinement.test
    means = regions.means(b)
    scaled = np.abs(means) * equation.scaling.of_b
    sums = regions.sizes * scaled
    imbalance = test.norm(Norms.of(np.sum(regions.sizes * scaled**2), np.sum(sums)))
    if imbalance <= test.tolerance or test.at_roundoff(refinement.true):
        return refinement.run(max(0.0, test.tolerance - imbalance))

    equation.load_b(b - regions.spread(means))
    refinement.true = equation.true_residual()
    balanced, left = refinement.run(test.tolerance), refinement.true
    equation.load_b(b)
    refinement.true = equation.true_residual()

    decision = test.decide_unbalanced(balanced, left, refinement.true, imbalance)
    if decision.status is not Status.ROUNDOFF:
        worst = int(np.argmax(sums))
        refinement.remarks.append(
            f"The source has an imbalance of {means[worst] * regions.sizes[worst]:.6g}"
            f" ({means[worst]:.6g} a cell) in the floating region of {regions.sizes[worst]:,.0f}"
            f" cells around cell {regions.first_cell(worst)}. Balance it, or fix a value there."
            + " x solves the balanced system."
            * (decision is Decision.UNBALANCED)
        )
    return decision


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
    sentences = summary, decision.explanation, workspace.preconditioner.remark, *refinement.remarks
    return Solution(
        x=x,
        status=decision.status,
        message=" ".join(filter(None, sentences)),
        iterations=refinement.iterations,
        initial_residual=history[0],
        final_residual=final,
        history=np.array(history),
        method=refinement.attempt.method,
        preconditioner=workspace.set_up.name,
        backend=workspace.backend.name,
    )
