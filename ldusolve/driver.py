"""One solve: passes of a Krylov method, each judged by the true residual in float64.

A pass solves for a correction to `x`, from a residual scaled to order one. Usually one
pass is enough. Further ones are iterative refinement: they restart a method that broke
down, and carry a float32 engine to a float64 answer.
"""

import math

import numpy as np

from .inputs import EPSILON, Floats
from .krylov.monitor import Course, Ending
from .solution import Solution, Status
from .stopping import Evidence, Rule, Size
from .workspace import Workspace

_DEPTH = 0.75  # the share of a type's digits that one pass is trusted to gain
_PROGRESS = 0.7  # a pass must bring a residual below this share of its best
_STRIKES = 3  # passes in a row without progress, after which a method is given up
_RIGOUR = 0.03  # by which a pass aims lower, after one that reached its aim in vain
_SETBACK = 1e3  # by which an unfinished pass may raise the residual and still be kept

_ADVICE = {
    Status.MAX_ITERATIONS: "Raise max_iter, or choose a stronger preconditioner.",
    Status.STAGNATED: "Restarts made no progress: the matrix may be singular or indefinite.",
    Status.BREAKDOWN: "The method broke down or diverged, and restarts did not help.",
    Status.ROUNDOFF: "The tolerance is below round-off, and x is as good as {type} allows.",
}


class Driver:
    def __init__(self, workspace: Workspace, rule: Rule) -> None:
        self._workspace, self._equation, self._rule = workspace, workspace.equation, rule
        self._method = workspace.method
        self._max_iter = max(rule.max_iter, rule.min_iter)
        self._history: list[float] = []
        self._remarks = [workspace.preconditioner.remark]
        self._roundoff_type = "float64"

    def solve(self, b: Floats, x0: Floats | None, out: Floats) -> Solution:
        penalty = self._equation.penalty
        if penalty is None:
            status = self._solve(b, x0)
            self._equation.read_x(out)
        else:
            sources = b[penalty.rows]  # `out` may be b
            status = self._solve(penalty.cap(b), x0)
            self._equation.read_x(out)
            penalty.uncap(out, sources)
        solution = self._solution(status, out)
        if solution.iterations and solution.final_residual and status is not Status.INCONSISTENT:
            reduction = solution.initial_residual / solution.final_residual
            self._workspace.preconditioner.observe(solution.iterations, reduction)
        return solution

    def _solve(self, b: Floats, x0: Floats | None) -> Status:
        equation, rule, regions = self._equation, self._rule, self._equation.regions
        b_is_zero = equation.pose(b, x0, needs_mean=rule.norm == "openfoam")
        self._evidence = first = equation.examine()
        if not first.is_finite:
            raise ValueError(
                "b − A x0 overflows float64: the scales of A, b and x0 are too far apart"
            )
        # What a residual in the equation's units is divided by, to be in the caller's.
        self._unit = equation.b_scale
        if rule.norm == "openfoam":
            self._unit = first.norm_factor + 1e-20 * equation.b_scale
        self._tolerance = max(float(rule.atol) * self._unit, float(rule.rtol) * self._residual)
        self._offset_bound = first.bound if regions else 0.0
        self._history.append(self._residual / self._unit)

        if b_is_zero:
            equation.load_x(
                regions.spread(regions.means(x0)) if regions and x0 is not None else None
            )
            self._evidence = equation.examine()
            return Status.CONVERGED if self._residual <= self._tolerance else Status.ROUNDOFF
        if regions is None:
            return self._refine(self._tolerance)
        return self._solve_floating(b)

    def _solve_floating(self, b: Floats) -> Status:
        equation, regions = self._equation, self._equation.regions
        assert regions
        means = regions.means(b)
        scaled = np.abs(means) * equation.b_scale
        imbalance = self._size(
            Size.of(np.sum(regions.sizes * scaled**2), np.sum(regions.sizes * scaled))
        )
        if imbalance <= self._tolerance or self._at_roundoff():
            return self._refine(max(0.0, self._tolerance - imbalance))

        equation.load_b(b - regions.spread(means))
        self._evidence = equation.examine()
        status, balanced = self._refine(self._tolerance), self._residual
        equation.load_b(b)
        self._evidence = equation.examine()
        solved = status in (Status.CONVERGED, Status.ROUNDOFF)
        if solved and (
            self._at_roundoff() or (status is Status.ROUNDOFF and imbalance <= balanced)
        ):
            return Status.ROUNDOFF
        worst = np.argmax(regions.sizes * scaled)
        self._remarks.append(
            f"The source has an imbalance of {means[worst] * regions.sizes[worst]:.6g}"
            f" ({means[worst]:.6g} a cell) in the floating region of {regions.sizes[worst]:,.0f}"
            f" cells around cell {np.argmax(regions.labels == worst)}. Balance it, or fix a value"
            f" there.{' x solves the balanced system.' if solved else ''}"
        )
        return Status.INCONSISTENT if solved else status

    def _refine(self, aim: float) -> Status:
        """Run passes until there is a verdict. `aim` is the tolerance for what can be reduced."""
        best, strikes = self._measures(self._evidence), 0
        while (status := self._verdict(aim)) is None:
            ending, kept = self._run_pass(aim, strikes, best)
            measures = self._measures(self._evidence)
            improved = any(new < _PROGRESS * old for new, old in zip(measures, best, strict=True))
            best = min(best[0], measures[0]), min(best[1], measures[1])
            strikes = 0 if improved else strikes + 1
            if ending is Ending.REACHED and self._own_residual <= aim:
                aim *= _RIGOUR
            if strikes >= _STRIKES or not kept:
                failure = Status.BREAKDOWN if ending is Ending.BREAKDOWN else Status.STAGNATED
                return self._verdict(aim, exhausted=True) or failure
        return status

    def _verdict(self, aim: float, *, exhausted: bool = False) -> Status | None:
        done, at_roundoff = len(self._history) - 1, self._at_roundoff()
        reducible = self._size(self._evidence.reducible)
        may_stop = exhausted or done >= self._rule.min_iter or at_roundoff or reducible == 0
        if self._residual <= self._tolerance:
            return Status.CONVERGED if may_stop else None
        if at_roundoff:
            return Status.ROUNDOFF
        # Rounded to float32, a floating region leaves a mean residual that no x removes.
        equation = self._equation
        settled = equation.regions and may_stop and (reducible <= aim or exhausted)
        if settled and self._evidence.at_roundoff(self._offset_bound, equation.epsilon):
            self._roundoff_type = "the float32 input"
            return Status.ROUNDOFF
        if done >= self._max_iter:
            return Status.MAX_ITERATIONS
        return Status.STAGNATED if reducible == 0 else None

    def _run_pass(self, aim: float, strikes: int, best: tuple[float, float]) -> tuple[Ending, bool]:
        """Returns how the pass ended, and whether its result became `x`."""
        equation, evidence, done = self._equation, self._evidence, len(self._history) - 1
        stretch = 2.0 ** min(-math.frexp(evidence.reducible.l1 / equation.x.size)[1], 1000)
        initial = self._size(evidence.reducible) * stretch
        floor = initial * self._depth() * _RIGOUR**strikes

        def log(residuals: list[float]) -> None:
            for residual in residuals[len(self._history) - 1 - done :]:
                self._log(residual / stretch)

        course = Course(
            norm=self._rule.norm,
            initial=initial,
            target=max(aim * stretch, floor),
            floor=floor,
            least=self._rule.min_iter - done,
            most=self._max_iter - done,
            patience=math.inf,
            report=log if self._rule.callback else None,
        )
        equation.stretch_residual(stretch)
        ending = self._workspace.correct(self._method, course)
        log(course.residuals[:-1])
        self._own_residual = course.residuals[-1] / stretch

        trial = equation.try_correction()
        near = any(
            new < _SETBACK * old for new, old in zip(self._measures(trial), best, strict=True)
        )
        kept = trial.is_finite and (near or ending is Ending.REACHED)
        if kept:
            equation.accept()
        self._evidence = trial if kept else equation.examine()
        self._log(self._residual)
        return ending, kept

    def _depth(self) -> float:
        """The least share of its residual that a pass should try to leave."""
        epsilon = float(np.finfo(self._workspace.engine.dtype).eps)
        if self._equation.regions:
            epsilon = max(epsilon, self._equation.epsilon)
        evidence = self._evidence
        to_roundoff = EPSILON * evidence.bound / evidence.error if evidence.error else 0.0
        return max(epsilon**_DEPTH, 0.1 * min(to_roundoff, 0.1))

    def _size(self, size: Size) -> float:
        return size.in_norm(self._rule.norm)

    @property
    def _residual(self) -> float:
        return self._size(self._evidence.residual)

    def _measures(self, evidence: Evidence) -> tuple[float, float]:
        return self._size(evidence.reducible), evidence.error

    def _at_roundoff(self) -> bool:
        return self._evidence.at_roundoff(self._offset_bound)

    def _log(self, residual: float) -> None:
        self._history.append(residual / self._unit)
        if self._rule.callback:
            self._rule.callback(len(self._history) - 1, self._history[-1])

    def _solution(self, status: Status, x: Floats) -> Solution:
        iterations, final = len(self._history) - 1, self._residual / self._unit
        if iterations:
            self._history[-1] = final
        summary = (
            f"{status}: the residual is {final:.3g} after {iterations} iterations, from"
            f" {self._history[0]:.3g}, with a tolerance of {self._tolerance / self._unit:.3g}."
        )
        advice = _ADVICE.get(status, "").format(type=self._roundoff_type)
        return Solution(
            x=x,
            status=status,
            message=" ".join(filter(None, [summary, advice, *self._remarks])),
            iterations=iterations,
            initial_residual=self._history[0],
            final_residual=final,
            history=np.array(self._history),
            method=self._method,
            preconditioner=self._workspace.preconditioner_name,
            backend=self._workspace.backend.name,
        )
