"""The multigrid cycle: smoothing before and after a coarse correction."""

from copy import copy
from enum import Enum, auto

from ..program.operands import Combination, Vector
from ..program.operator import Operator
from ..program.recorder import Recorder
from .hierarchy import Hierarchy


class Shape(Enum):
    """How a cycle visits the levels that its coarsening doubles."""

    V = auto()  # once, like the others
    W = auto()  # twice
    K = auto()  # in two Krylov steps, which makes it nonlinear


class Cycle(Operator):
    def __init__(self, hierarchy: Hierarchy, shape: Shape, steady_shape: Shape) -> None:
        """`steady_shape` is for a method that is not flexible."""
        super().__init__(hierarchy.engine)
        self.hierarchy, levels = hierarchy, hierarchy.levels
        self._shape, self._steady_shape, self.varies = shape, steady_shape, shape is Shape.K
        depths = [] if shape is Shape.V else hierarchy.coarsening.doubled_depths(levels)
        self._second_vectors = {
            depth: [levels[depth].vector() for _ in range(2)] for depth in depths
        }

    def steady(self) -> Operator:
        cycle = copy(self)
        cycle._shape, cycle.varies = self._steady_shape, self._steady_shape is Shape.K
        return cycle

    def apply(self, k: Recorder, y: Vector, x: Vector) -> None:
        self.hierarchy.smoothers[0].start(k, x)
        self._visit(k, 0, y, x)

    def _visit(self, k: Recorder, depth: int, out: Vector, b: Vector) -> None:
        level, smoothers = self.hierarchy.levels[depth], self.hierarchy.smoothers
        x, spare = smoothers[depth].before(k, b)
        turns = 2 if self._shape is Shape.W and depth in self._second_vectors else 1
        for turn in range(turns if depth < len(self.hierarchy.coarse) else 0):
            if turn:
                x, spare = smoothers[depth].between(k, (x, spare), b)
            below = self.hierarchy.coarse[depth]
            k.residual(spare, level.matrix, x, b)
            k.passes_on()
            smoothers[depth + 1].restrict(k, below.transfer, below.b, spare)
            below.transfer.prolong(k, x, self._correction(k, depth + 1))
            k.passes_on()
        smoothers[depth].after(k, out, (x, spare), b)

    def _correction(self, k: Recorder, depth: int) -> Combination:
        level, direct = self.hierarchy.coarse[depth - 1], self.hierarchy.direct
        is_doubled = depth in self._second_vectors
        if direct and level is self.hierarchy.coarse[-1]:
            direct.apply(k, level.correction, level.b)
            is_doubled = False
        elif is_doubled and self._shape is Shape.K:
            return self._two_krylov_steps(k, depth)
        else:
            self._visit(k, depth, level.correction, level.b)
        factor = self.hierarchy.coarsening.overcorrection(depth, doubled=is_doubled)
        return factor * level.correction

    def _two_krylov_steps(self, k: Recorder, depth: int) -> Combination:
        """The K-cycle (Notay and Vassilevski, 2008): the Galerkin answer among two cycles.

        The second works on `b − Ac`, not on the best multiple of `c`'s residual. That spans the
        same plane, and lets all sums wait for the end.
        """
        level, (d, r) = self.hierarchy.coarse[depth - 1], self._second_vectors[depth]
        A, b, c, w = level.matrix, level.b, level.correction, level.spare

        self._visit(k, depth, c, b)
        cb = k.dot(c, b)
        k.residual(r, A, c, b)
        cAc = cb - k.dot(c, r)

        self.hierarchy.smoothers[depth].start(k, r)
        self._visit(k, depth, d, r)
        db, dr = k.dot(d, b), k.dot(d, r)
        k.apply(w, A, d)
        cAd, dAd, dAc = k.dot(c, w), k.dot(d, w), db - dr

        alpha, overlap = cb / cAc, cAd / cAc
        beta = (db - alpha * dAc) / (dAd - overlap * dAc)
        return (alpha - overlap * beta) * c + beta * d
