"""The multigrid cycle: smoothing before and after a coarse correction."""

import numpy as np

from ..program.operations import Combination, Vector
from ..program.recorder import Recorder
from .hierarchy import Hierarchy
from .schedule import krylov_depths, overcorrection
from .smoother import Smoother


class Cycle:
    """A K-cycle on the upper levels and a V-cycle below, or if `linear` a V-cycle throughout."""

    def __init__(self, hierarchy: Hierarchy, *, symmetric: bool, linear: bool) -> None:
        self.hierarchy, engine, levels = hierarchy, hierarchy.engine, hierarchy.levels
        self._smoother = Smoother(symmetric=symmetric)
        self._factor = overcorrection(symmetric=symmetric)
        sizes = [level.n_cells for level in levels]
        depths = [] if linear else krylov_depths(sizes, symmetric=symmetric, queues=engine.queues)
        self._krylov_vectors = {
            depth: [engine.vector_for(levels[depth].matrix, np.float32) for _ in range(2)]
            for depth in depths
        }

    def apply(self, k: Recorder, z: Vector, r: Vector) -> None:
        self._smoother.start(k, self.hierarchy.levels[0], r)
        self._visit(k, 0, z, r)

    def _visit(self, k: Recorder, depth: int, out: Vector, b: Vector) -> None:
        level = self.hierarchy.levels[depth]
        x, spare = self._smoother.before(k, level, b)
        if depth < len(self.hierarchy.coarse):
            below = self.hierarchy.coarse[depth]
            k.residual(spare, level.matrix, x, b)
            below.transfer.restriction.apply(k, below.b, spare, below.weight, below.x)
            below.transfer.prolongation.apply(k, x, self._correction(k, depth + 1))
        self._smoother.after(k, level, out, x, spare, b)

    def _correction(self, k: Recorder, depth: int) -> Combination:
        level, direct = self.hierarchy.coarse[depth - 1], self.hierarchy.direct
        if direct and level is self.hierarchy.coarse[-1]:
            direct.apply(k, level.correction, level.b)
        elif depth in self._krylov_vectors:
            return self._two_krylov_steps(k, depth)
        else:
            self._visit(k, depth, level.correction, level.b)
        return self._factor * level.correction

    def _two_krylov_steps(self, k: Recorder, depth: int) -> Combination:
        """The K-cycle (Notay and Vassilevski, 2008): the Galerkin answer among two cycles.

        The second works on `b − Ac`, not on the best multiple of `c`'s residual. That spans the
        same plane, and lets all sums wait for the end.
        """
        level, (d, r) = self.hierarchy.coarse[depth - 1], self._krylov_vectors[depth]
        A, b, c, w = level.matrix, level.b, level.correction, level.spare

        self._visit(k, depth, c, b)
        cb = k.dot(c, b)
        k.residual(r, A, c, b)
        cAc = cb - k.dot(c, r)

        self._smoother.start(k, level, r)
        self._visit(k, depth, d, r)
        db, dr = k.dot(d, b), k.dot(d, r)
        k.apply(w, A, d)
        cAd, dAd, dAc = k.dot(c, w), k.dot(d, w), db - dr

        alpha, overlap = cb / cAc, cAd / cAc
        beta = (db - alpha * dAc) / (dAd - overlap * dAc)
        return (alpha - overlap * beta) * c + beta * d
