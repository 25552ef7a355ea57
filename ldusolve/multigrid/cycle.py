"""The multigrid cycle: smoothing before and after a coarse correction."""

import numpy as np

from ..program.operations import Combination, Vector
from ..program.recorder import Recorder
from .hierarchy import Hierarchy
from .schedule import doubled_depths, overcorrection
from .smoother import Smoother


class Cycle:
    """It visits the upper coarse levels twice and the others once, or if `linear` all once."""

    def __init__(
        self, hierarchy: Hierarchy, *, symmetric: bool, convective: bool, linear: bool
    ) -> None:
        self.hierarchy, engine, levels = hierarchy, hierarchy.engine, hierarchy.levels
        self._smoother = Smoother(symmetric=symmetric)
        self.symmetric, self.convective = symmetric, convective
        sizes = [(level.n_cells, level.n_entries) for level in levels]
        depths = [] if linear else doubled_depths(sizes, symmetric=symmetric, queues=engine.queues)
        self._second_vectors = {
            depth: [engine.vector_for(levels[depth].matrix, np.float32) for _ in range(2)]
            for depth in depths
        }

    def on(self, hierarchy: Hierarchy, *, linear: bool) -> "Cycle":
        """The same kind of cycle on other levels."""
        return Cycle(hierarchy, symmetric=self.symmetric, convective=self.convective, linear=linear)

    def apply(self, k: Recorder, z: Vector, r: Vector, *, steady: bool) -> None:
        """A K-cycle. But if `steady` and unsymmetric a W-cycle, which is linear.

        In closed streamlines, a K-cycle varies enough to throw BiCGStab off.
        """
        self._smoother.start(k, self.hierarchy.levels[0], r)
        self._visit(k, 0, z, r, steady and not self.symmetric)

    def _visit(self, k: Recorder, depth: int, out: Vector, b: Vector, is_w: bool) -> None:
        level, smoother = self.hierarchy.levels[depth], self._smoother
        x, spare = smoother.before(k, level, b)
        turns = 2 if is_w and depth in self._second_vectors else 1
        for turn in range(turns if depth < len(self.hierarchy.coarse) else 0):
            if turn:
                x, spare = smoother.between(k, level, x, spare, b)
            below = self.hierarchy.coarse[depth]
            k.residual(spare, level.matrix, x, b)
            k.passes_on()
            below.transfer.restriction.apply(k, below.b, spare, below.weight, below.x)
            below.transfer.prolongation.apply(k, x, self._correction(k, depth + 1, is_w))
            k.passes_on()
        smoother.after(k, level, out, x, spare, b)

    def _correction(self, k: Recorder, depth: int, is_w: bool) -> Combination:
        level, direct = self.hierarchy.coarse[depth - 1], self.hierarchy.direct
        is_doubled = depth in self._second_vectors
        if direct and level is self.hierarchy.coarse[-1]:
            direct.apply(k, level.correction, level.b)
            is_doubled = False
        elif is_doubled and not is_w:
            return self._two_krylov_steps(k, depth)
        else:
            self._visit(k, depth, level.correction, level.b, is_w)
        kind = {"symmetric": self.symmetric, "convective": self.convective}
        return overcorrection(depth, doubled=is_doubled, **kind) * level.correction

    def _two_krylov_steps(self, k: Recorder, depth: int) -> Combination:
        """The K-cycle (Notay and Vassilevski, 2008): the Galerkin answer among two cycles.

        The second works on `b − Ac`, not on the best multiple of `c`'s residual. That spans the
        same plane, and lets all sums wait for the end.
        """
        level, (d, r) = self.hierarchy.coarse[depth - 1], self._second_vectors[depth]
        A, b, c, w = level.matrix, level.b, level.correction, level.spare

        self._visit(k, depth, c, b, is_w=False)
        cb = k.dot(c, b)
        k.residual(r, A, c, b)
        cAc = cb - k.dot(c, r)

        self._smoother.start(k, level, r)
        self._visit(k, depth, d, r, is_w=False)
        db, dr = k.dot(d, b), k.dot(d, r)
        k.apply(w, A, d)
        cAd, dAd, dAc = k.dot(c, w), k.dot(d, w), db - dr

        alpha, overlap = cb / cAc, cAd / cAc
        beta = (db - alpha * dAc) / (dAd - overlap * dAc)
        return (alpha - overlap * beta) * c + beta * d
