"""The multigrid cycle: damped Jacobi before and after a coarse correction."""

from ..program.operations import Combination, Vector
from ..program.recorder import Recorder
from .hierarchy import Hierarchy

_OVERCORRECTION = 1.5  # a constant on each aggregate has too much energy, so its step falls short
_LEAST_COARSENING = 3.3  # between levels that are visited twice, which bounds the work
_SLOW_COARSENING = 4.5  # less is the mark of two dimensions, stretched cells or convection
_LARGE, _SMALL = 5000, 400  # cells
_SHARE = 0.1  # of the fine cells, which the visits of a large level may add up to
_HIDING = 200_000  # fine cells whose streaming hides a GPU's waits in one visit of the small levels


def _krylov_depths(sizes: list[int], *, symmetric: bool, queues: bool) -> list[int]:
    """The levels that get two Krylov steps: the first, large ones, and hard ones of some size.

    Each doubles the visits below it, which on a GPU cost by the dispatch and not by the cell.
    """
    depths: list[int] = []
    above = sizes[0]
    for depth, size in enumerate(sizes):
        visits = 2 ** (len(depths) + 1)
        is_cheap = visits * max(size / _SHARE, _HIDING * queues) <= sizes[0]
        is_large = size >= _LARGE and is_cheap
        is_slow = depth > 0 and len(depths) < 2 and sizes[0] < _SLOW_COARSENING * sizes[1]
        is_hard = size >= _SMALL and (is_slow or not symmetric)
        if above >= _LEAST_COARSENING * size and (not depths or is_large or is_hard):
            depths.append(depth)
            above = size
    return depths


class Cycle:
    """A K-cycle on the upper levels and a V-cycle below, or if `linear` a V-cycle throughout.

    An unsymmetric matrix gets two sweeps, and no overcorrection.
    """

    def __init__(self, hierarchy: Hierarchy, *, symmetric: bool, linear: bool) -> None:
        self.hierarchy = hierarchy
        self._sweeps, self._factor = (1, _OVERCORRECTION) if symmetric else (2, 1.0)
        sizes = [level.n_cells for level in hierarchy.levels]
        depths = _krylov_depths(sizes, symmetric=symmetric, queues=hierarchy.engine.queues)
        self._krylov_depths = [] if linear else depths

    def apply(self, k: Recorder, z: Vector, r: Vector) -> None:
        self._restart(k, 0, r)
        self._visit(k, 0, z, r)

    def _restart(self, k: Recorder, depth: int, b: Vector) -> None:
        """The first sweep, from zero. On the way down, the restriction makes it instead."""
        level = self.hierarchy.levels[depth]
        k.assign(level["x"], b, weight=level["weight"])

    def _visit(self, k: Recorder, depth: int, out: Vector, b: Vector) -> None:
        levels, transfers = self.hierarchy.levels, self.hierarchy.transfers
        level = levels[depth]
        A, weight, x, spare = level.matrix, level["weight"], level["x"], level["spare"]
        for _ in range(self._sweeps - 1):
            k.relax(spare, A, x, b, weight)
            x, spare = spare, x
        if depth < len(transfers):
            transfer, coarse = transfers[depth], levels[depth + 1]
            k.residual(spare, A, x, b)
            transfer.restriction.apply(k, coarse["b"], spare, coarse["weight"], coarse["x"])
            transfer.prolongation.apply(k, x, self._correction(k, depth + 1))
        for _ in range(self._sweeps - 1):
            k.relax(spare, A, x, b, weight)
            x, spare = spare, x
        k.relax(out, A, x, b, weight)

    def _correction(self, k: Recorder, depth: int) -> Combination:
        level, direct = self.hierarchy.levels[depth], self.hierarchy.direct
        if direct and level is self.hierarchy.levels[-1]:
            direct.apply(k, level["c"], level["b"])
        elif depth in self._krylov_depths:
            return self._two_krylov_steps(k, depth)
        else:
            self._visit(k, depth, level["c"], level["b"])
        return self._factor * level["c"]

    def _two_krylov_steps(self, k: Recorder, depth: int) -> Combination:
        """The K-cycle (Notay and Vassilevski, 2008): the Galerkin answer among two cycles.

        The second works on `b − Ac`, not on the best multiple of `c`'s residual. That spans the
        same plane, and lets all sums wait for the end.
        """
        level = self.hierarchy.levels[depth]
        A, b, c, d, r, w = level.matrix, *(level[name] for name in ("b", "c", "d", "r", "spare"))

        self._visit(k, depth, c, b)
        cb = k.dot(c, b)
        k.residual(r, A, c, b)
        cAc = cb - k.dot(c, r)

        self._restart(k, depth, r)
        self._visit(k, depth, d, r)
        db, dr = k.dot(d, b), k.dot(d, r)
        k.apply(w, A, d)
        cAd, dAd, dAc = k.dot(c, w), k.dot(d, w), db - dr

        alpha, overlap = cb / cAc, cAd / cAc
        beta = (db - alpha * dAc) / (dAd - overlap * dAc)
        return (alpha - overlap * beta) * c + beta * d
