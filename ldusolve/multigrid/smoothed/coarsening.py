"""Builds the levels from the top down. The engine fills each, and the host reads it back."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ...matrix.compressed import Compressed
from ...matrix.fields import fields_of
from ...matrix.floating import floating_regions
from ...matrix.halo import Halo
from ...matrix.near_null import near_null_vectors
from ...matrix.snapshot import Snapshot
from ...program.engine import Engine
from ...program.operands import Vector
from ...runtime.inputs import NOWHERE, Floats, Indices
from ...storage.stored import StoredMatrix
from ..chebyshev import Chebyshev
from ..coarsest import DenseSolver, DirectSolver, inverse_of
from ..level import CoarseLevel, Coarsening, Level, Smoother
from .prolongator import Prolongator, prolongator
from .split import GatheringTransfer, SplitTransfer
from .strength import HostLevel, aggregate, measure
from .transfer import SmoothedTransfer

_STRONG = 0.3  # of a row's strongest link. Across stretched bricks, the strongest has a quarter
_DAMPING = 1.6  # of the step that smooths `P`, times the bound for the largest eigenvalue
_LEAST_COARSENING = 2.5  # in entries, between levels that are visited twice
_DOUBLED_ON_A_GPU = 2  # such levels, as small ones cost it by the dispatch
_COARSEST = 24, 320  # unknowns, between which the last level's inverse costs about an iteration
_GATHERED = 3000  # unknowns, on which a level's work takes about as long as its messages
_STALLED = 0.8  # coarsening ends where a level would keep this share of the cells
# Of the last level's diagonal: a pivot that is rounding, or what `P` in float32 has left of zero.
_NEGLIGIBLE = {False: 1e-14, True: 1e-8}


class SmoothedAggregation(Coarsening):
    """Its coarse levels have the engine's widest type, as rounding would lose a slender solid."""

    costs, has_columns, fills_levels = (20, 1000), False, True

    def __init__(self, degree: int) -> None:
        """`degree` is that of its smoothers."""
        self._degree, self._floats, self._enough = degree, False, 0
        self._probes: dict[object, Vector] = {}  # by layout, which a transposed level shares
        self._made: dict[Level, Chebyshev] = {}

    def smoother(self, level: Level) -> Smoother:
        made = self._made.pop(level, None)
        return made or Chebyshev(level, self._degree, self._probes[level.matrix.layout])

    def levels(
        self, finest: Level, stored: StoredMatrix, snapshot: Snapshot
    ) -> Iterator[CoarseLevel]:
        engine, halo, level = finest.engine, stored.topology.halo, finest
        (pattern, _, places), team = stored.placement(), engine.team
        rows = Compressed.of_square(pattern, places, halo.n_cells + halo.n_ghosts, team)
        B, size = near_null_vectors(snapshot), finest.matrix.block_size
        labels, _ = fields_of(snapshot)
        fields = labels if size == 1 else np.zeros(halo.n_cells, np.uint32)  # which part aggregates
        self._floats = floating_regions(snapshot, team) is not None
        self._enough = int(np.clip(np.cbrt(3 * finest.n_entries * size**2), *_COARSEST))
        while True:
            A = _on_host(level, rows, halo)
            strength = measure(A, min(size, A.size), fields, _STRONG, team)
            weights = self._smooth(level, strength.roots)
            if level is not finest and A.size * halo.total <= self._enough:
                return
            parents, count = aggregate(A, strength)
            if not 0 < sum(halo.ranks.gather(count)) <= _STALLED * halo.total:
                return
            P = prolongator(A, strength, parents, count, B, weights, team)
            del strength, weights
            transfer, B, fields = self._transfer(
                engine, A, P, _of_aggregates(fields, parents, count)
            )
            del A, P
            matrix = replace(engine.matrix(transfer.layout, engine.dtype), is_plain=True)
            engine.run(engine.record(partial(transfer.project, coarse=matrix, fine=level)))
            yield (level := CoarseLevel(engine, matrix, transfer))
            rows, halo = transfer.rows, transfer.halo

    def _smooth(self, level: Level, roots: Floats) -> Floats:
        """Make the level's smoother. Returns the weights of the step that smooths `P`."""
        engine, probe = level.engine, level.vector()
        engine.write(probe, roots.ravel() * np.random.default_rng(0).uniform(-1, 1, roots.size))
        self._probes[level.matrix.layout] = probe
        smoother = self._made[level] = Chebyshev(level, self._degree, probe)
        engine.run(engine.record(smoother.refresh))
        return engine.read(smoother.weights[0]) * (_DAMPING / smoother.factors[0])

    def _transfer(
        self, engine: Engine, A: HostLevel, P: Prolongator, fields: Indices
    ) -> tuple[SmoothedTransfer, Floats, Indices]:
        """With the coarse level's near-null vectors and fields."""
        if not A.halo.is_split:
            return SmoothedTransfer(engine, A, P), P.vectors, fields
        if P.halo.total * P.values.shape[1] > _GATHERED:
            return SplitTransfer(engine, A, P), P.vectors, fields
        vectors = np.concatenate(A.halo.ranks.gather(P.vectors))
        return GatheringTransfer(engine, A, P), vectors, np.concatenate(A.halo.ranks.gather(fields))

    def direct_solver(self, finest: Level, last: CoarseLevel) -> DirectSolver | None:
        transfer, size = last.transfer, last.matrix.block_size
        assert isinstance(transfer, SmoothedTransfer)
        if transfer.halo.is_split or last.matrix.size > _COARSEST[1]:
            return None
        rows, negligible = transfer.rows, _NEGLIGIBLE[self._floats]

        def invert(values: Floats) -> Floats:
            blocks = values.reshape(-1, size, size)[rows.places]
            ends = rows.row_of_entries, rows.columns
            return inverse_of(*ends, blocks, rows.n_rows, negligible, definite=True)

        return DenseSolver(last.engine, last.matrix, invert)

    def doubled_depths(self, levels: list[Level]) -> list[int]:
        entries = [level.n_entries * level.matrix.block_size**2 for level in levels]
        depths = [0]
        for depth, count in enumerate(entries[:-1]):
            if entries[depths[-1]] > _LEAST_COARSENING * count:
                depths.append(depth)
        return depths[1 : 1 + _DOUBLED_ON_A_GPU if levels[0].engine.queues else None]

    def overcorrection(self, depth: int, *, doubled: bool) -> float:
        return 1.0


def _on_host(level: Level, rows: Compressed, halo: Halo) -> HostLevel:
    matrix, size = level.precise, level.matrix.block_size
    values = np.asarray(level.engine.elements(matrix.values), np.float64)[: matrix.values.size]
    if matrix.holds_sums and rows.n_rows:
        blocks = values.reshape(-1, size**2)
        sums = np.add.reduceat(blocks[rows.places], rows.offsets[:-1].astype(np.intp))
        blocks[: rows.n_rows] = 2 * blocks[: rows.n_rows] - sums
    return HostLevel(rows, values, size, halo)


def _of_aggregates(fields: Indices, parents: Indices, count: int) -> Indices:
    coarse = np.empty(count, np.uint32)
    coarse[parents[parents != NOWHERE]] = fields[parents != NOWHERE]
    return coarse
