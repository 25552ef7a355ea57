"""One solve, from the caller's arrays to a `Solution`, with its special cases."""

import numpy as np

from ..runtime.inputs import Floats
from .refinement import Refinement
from .regions import Regions
from .solution import Solution, Status
from .stopping import Criteria, Size, StoppingTest
from .workspace import Workspace

_ADVICE = {
    Status.MAX_ITERATIONS: "Raise max_iter, or choose a stronger preconditioner.",
    Status.STAGNATED: "Restarts made no progress: the matrix may be singular or indefinite.",
    Status.BREAKDOWN: "The method broke down or diverged, and restarts did not help.",
    Status.ROUNDOFF: "The tolerance is below round-off, and x is as good as rounding allows.",
}


def drive(
    workspace: Workspace, rule: Criteria, b: Floats, x0: Floats | None, out: Floats
) -> Solution:
    equation = workspace.equation
    regions, penalty = equation.regions, equation.penalty
    if penalty:
        sources, b = b[penalty.rows], penalty.cap(b)
    first = equation.pose(b, x0, needs_mean=rule.norm == "openfoam")
    if not first.is_finite:
        raise ValueError("b - A x0 overflows float64: the scales of A, b and x0 are too far apart")
    judge = StoppingTest(rule, first, equation.b_scale, floats=regions is not None)
    refinement = Refinement(workspace, judge, first)

    if equation.b_is_zero:
        equation.load_x(regions.spread(regions.means(x0)) if regions and x0 is not None else None)
        refinement.evidence = equation.examine()
        status = Status.CONVERGED if judge.is_met(refinement.evidence) else Status.ROUNDOFF
    elif regions:
        status = _solve_floating(refinement, regions, b)
    else:
        status = refinement.run(judge.tolerance)

    equation.read_x(out)
    if penalty:
        penalty.uncap(out, sources)
    solution = _conclude(refinement, status, out)
    if solution.iterations and solution.final_residual and status is not Status.INCONSISTENT:
        reduction = solution.initial_residual / solution.final_residual
        workspace.preconditioner.observe(solution.iterations, reduction)
    return solution


def _solve_floating(refinement: Refinement, regions: Regions, b: Floats) -> Status:
    """No `x` removes a region's mean source. If that alone is too much, solve without it."""
    equation, judge = refinement.workspace.equation, refinement.judge
    means = regions.means(b)
    scaled = np.abs(means) * equation.b_scale
    imbalance = judge.size(
        Size.of(np.sum(regions.sizes * scaled**2), np.sum(regions.sizes * scaled))
    )
    if imbalance <= judge.tolerance or judge.at_roundoff(refinement.evidence):
        return refinement.run(max(0.0, judge.tolerance - imbalance))

    equation.load_b(b - regions.spread(means))
    refinement.evidence = equation.examine()
    status = refinement.run(judge.tolerance)
    within_noise = status is Status.ROUNDOFF and imbalance <= judge.size(
        refinement.evidence.residual
    )
    equation.load_b(b)
    refinement.evidence = equation.examine()

    solved = status in (Status.CONVERGED, Status.ROUNDOFF)
    if solved and (within_noise or judge.at_roundoff(refinement.evidence)):
        return Status.ROUNDOFF
    worst = int(np.argmax(regions.sizes * scaled))
    refinement.remarks.append(
        f"The source has an imbalance of {means[worst] * regions.sizes[worst]:.6g}"
        f" ({means[worst]:.6g} a cell) in the floating region of {regions.sizes[worst]:,.0f}"
        f" cells around cell {regions.first_cell(worst)}. Balance it, or fix a value"
        f" there.{' x solves the balanced system.' if solved else ''}"
    )
    return Status.INCONSISTENT if solved else status


def _conclude(refinement: Refinement, status: Status, x: Floats) -> Solution:
    workspace, judge, history = refinement.workspace, refinement.judge, refinement.history
    final = judge.size(refinement.evidence.residual) / judge.unit
    if refinement.iterations:
        history[-1] = final
    summary = (
        f"{status}: the residual is {final:.3g} after {refinement.iterations} iterations, from"
        f" {history[0]:.3g}, with a tolerance of {judge.tolerance / judge.unit:.3g}."
    )
    sentences = summary, _ADVICE.get(status), workspace.preconditioner.remark, *refinement.remarks
    return Solution(
        x=x,
        status=status,
        message=" ".join(filter(None, sentences)),
        iterations=refinement.iterations,
        initial_residual=history[0],
        final_residual=final,
        history=np.array(history),
        method=refinement.method,
        preconditioner=workspace.preconditioner_name,
        backend=workspace.backend.name,
    )
