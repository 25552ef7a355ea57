"""The multigrid cycle: damped Jacobi before and after a coarse correction."""

from ...backends.operations import Combination, Vector
from ...backends.recorder import Recorder
from .hierarchy import Hierarchy

_OVERCORRECTION = 1.5  # a constant on each aggregate has too much energy, so its step falls short
_LEAST_COARSENING = 3.3  # between levels that are visited twice, which bounds the work
_SLOW_COARSENING = 5.5  # less is the mark of stretched cells or convection
_LARGE, _SMALL = 10_000, 400  # cells


def _krylov_depths(sizes: list[int]) -> list[int]:
    """The levels that get two Krylov steps: the first, large ones, and hard ones of some size."""
    depths: list[int] = []
    above = sizes[0]
    for depth, size in enumerate(sizes):
        hard = above < _SLOW_COARSENING * size and size >= _SMALL
        if above >= _LEAST_COARSENING * size and (not depths or size >= _LARGE or hard):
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
        self._krylov_depths = [] if linear else _krylov_depths(sizes)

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
        """The K-cycle (Notay and Vassilevski, 2008): the Galerkin answer among two cycles."""
        level = self.hierarchy.levels[depth]
        A, b, c, d, v, w = level.matrix, *(level[name] for name in ("b", "c", "d", "v", "spare"))

        self._visit(k, depth, c, b)
        gain = k.dot(c, b)
        k.apply(v, A, c)
        energy = k.dot(c, v)
        alpha = gain / energy
        k.assign(b, b - alpha * v)

        self._restart(k, depth, b)
        self._visit(k, depth, d, b)
        gain, coupling = k.dot(d, b), k.dot(d, v)
        k.apply(w, A, d)
        overlap, energy = k.dot(c, w) / energy, k.dot(d, w)
        beta = gain / (energy - overlap * coupling)
        return (alpha - overlap * beta) * c + beta * d
