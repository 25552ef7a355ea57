"""Restarted flexible GMRES (Saad, 1993), with modified Gram-Schmidt.

The basis stays on the engine. Each iteration sends one Hessenberg column to the host, which
rotates it in float64.
"""

import math
from collections.abc import Callable, Hashable

from ..program.engine import Program
from ..program.operands import Vector
from ..program.recorder import Recorder
from .method import NORMS, Method
from .monitor import Ending, IterationControl

_RUN = 8  # basis vectors in one program, which serves all later iterations
_PROGRESS = 0.999  # a cycle that leaves more of its residual than this has stalled


class Gmres(Method):
    """Basis vectors are made as they are needed, so a quick solve takes little memory.

    If `M` has weights, it minimises the weighted residual.
    """

    def allocate(self) -> None:
        self.v, self.z = self.workspace(2)  # the newest basis vector, and M⁻¹v
        self.basis: list[Vector] = []
        self.directions: list[Vector] = []
        self.column = self.engine.variables(self.restart + 1)
        self.factors, self.norm = self.engine.variables(self.restart + 1), self.engine.variables(1)
        self._programs: dict[Hashable, Program] = {}
        self._take_weights()

    def _take_weights(self) -> None:
        self._weights = self.M.weights
        self._plain = self.workspace(1)[0] if self._weights else self.v  # `v` without them

    def forget_programs(self) -> None:
        self._programs.pop(("_precondition",), None)
        if self._weights is not self.M.weights:
            self._programs.clear()
            self._take_weights()

    def solve(self, control: IterationControl) -> Ending:
        self._run(self._start)
        last = math.inf
        while True:
            self._run(self._restart)
            beta = float(self.engine.get(self.norm)[0])
            if beta > _PROGRESS * last:
                return Ending.STALLED
            if ending := self._cycle(control, last := beta):
                return ending

    def _cycle(self, control: IterationControl, beta: float) -> Ending | None:
        engine, problem, ending = self.engine, _LeastSquares(beta), None
        while problem.size < self.restart and not ending:
            self._run(self._precondition)
            self._run(self._multiply, j := problem.size)
            for first in range(0, j + 1, _RUN):
                self._run(self._orthogonalise, first, min(j, first + _RUN), j < first + _RUN)
            column = engine.get(self.column)[: problem.size + 2].tolist()
            engine.set(self.factors, problem.add(column))
            self._run(self._follow_residual, control.norm)
            is_known = control.norm == "l2" and not self._weights
            residual = problem.residual if is_known else engine.get(self.norm)[0]
            ending = control.extend([float(residual)]) or (None if column[-1] else Ending.BREAKDOWN)
        engine.set(self.factors, problem.solve())
        for first in range(0, problem.size, 2):
            self._run(self._advance, first, min(2, problem.size - first))
        return ending

    def _run(self, algorithm: Callable[..., None], *args: object) -> None:
        key = algorithm.__name__, *args
        if key not in self._programs:
            self._programs[key] = self.engine.record(lambda k: algorithm(k, *args))
        self.engine.run(self._programs[key])

    def _start(self, k: Recorder) -> None:
        k.clear(self.x)

    def _restart(self, k: Recorder) -> None:
        k.assign(self.v, self.r, self._weights)
        k.store(self.norm[0], beta := k.norm_l2(self.v))
        k.assign(self.v, (k.one / beta) * self.v)
        if self._weights:
            k.assign(self._plain, self.v, self.M.sizes)

    def _precondition(self, k: Recorder) -> None:
        self.M.apply(k, self.z, self._plain)

    def _multiply(self, k: Recorder, j: int) -> None:
        """Keep `v` and `z` as the j-th of their kind, and begin the next `v` as `Az`."""
        for kept, newest in (self.basis, self.v), (self.directions, self.z):
            kept += self.workspace(j + 1 - len(kept))
            k.assign(kept[j], newest)
        v = self.v
        self.A.apply(k, v, self.z)
        if self._weights:
            k.assign(v, v, self._weights)
        k.store(self.column[0], k.dot(v, self.basis[0]))

    def _orthogonalise(self, k: Recorder, first: int, j: int, ends: bool) -> None:
        """Take those basis vectors out of `v`, and the j-th too if that `ends` the basis."""
        v = self.v
        for i in range(first, j + ends):
            k.assign(v, v - k.load(self.column[i]) * self.basis[i])
            if i < j:
                k.store(self.column[i + 1], k.dot(v, self.basis[i + 1]))
        if not ends:
            return
        h = k.norm_l2(v)
        k.store(self.column[j + 1], h)
        k.assign(v, (k.one / h) * v)
        if self._weights:
            k.assign(self._plain, v, self.M.sizes)

    def _follow_residual(self, k: Recorder, norm: str) -> None:
        """The residual vector gives the norms other than l2, and the next cycle's start."""
        k.assign(self.r, k.load(self.factors[0]) * self.r + k.load(self.factors[1]) * self._plain)
        k.store(self.norm[0], NORMS[norm](k, self.r))

    def _advance(self, k: Recorder, first: int, count: int) -> None:
        steps = (k.load(self.factors[j]) * self.directions[j] for j in range(first, first + count))
        k.assign(self.x, sum(steps, 1.0 * self.x))


class _LeastSquares:
    """Minimises `‖βe₁ − Hy‖₂` by Givens rotations, as H grows a column at a time."""

    def __init__(self, beta: float) -> None:
        self._columns: list[list[float]] = []
        self._rotations: list[tuple[float, float]] = []
        self._right = [beta]

    @property
    def size(self) -> int:
        return len(self._columns)

    @property
    def residual(self) -> float:
        return abs(self._right[-1])

    def add(self, column: list[float]) -> tuple[float, float]:
        """Returns the factors of the old residual and of the new basis vector in the new one."""
        h = column.copy()
        for i, (c, s) in enumerate(self._rotations):
            h[i], h[i + 1] = c * h[i] + s * h[i + 1], c * h[i + 1] - s * h[i]
        length = math.hypot(h[-2], h[-1])
        c, s = (h[-2] / length, h[-1] / length) if length else (0.0, 1.0)
        self._columns.append([*h[:-2], length])
        self._rotations.append((c, s))
        self._right[-1:] = c * self._right[-1], -s * self._right[-1]
        return s * s, c * self._right[-1]

    def solve(self) -> list[float]:
        y = self._right[:-1]
        for j, column in reversed(list(enumerate(self._columns))):
            y[j] = y[j] / column[j] if column[j] else 0.0
            for i in range(j):
                y[i] -= column[i] * y[j]
        return y
