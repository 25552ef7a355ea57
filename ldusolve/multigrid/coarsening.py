"""Plain aggregation: how fast its levels shrink, where ranks gather them, and where they end."""

from collections.abc import Iterator

import numpy as np

from ..matrix.halo import Halo
from ..matrix.pattern import Pattern, group
from ..matrix.skew import Transport
from ..matrix.snapshot import Snapshot
from ..program.engine import Engine
from ..program.operands import Matrix
from ..runtime.inputs import NOWHERE, Floats
from ..storage.block_rows import lay_out_blocks
from ..storage.slices import Placed, lay_out
from ..storage.stored import StoredMatrix
from ..storage.summation import Segments
from .aggregation import Aggregates, aggregate
from .coarsest import DirectSolver, coarsest_size, direct_solver
from .graph import Graph, graph_of, stand_in
from .level import CoarseLevel, Coarsening, Level
from .schedule import doubled_depths
from .transfer import OneField, PiecewiseConstant

_STALLED = 0.8  # coarsening ends where a level would keep this share of the cells
_GATHERED = 4096  # cells, on which a sweep takes about as long as a level's messages
_GATHERED_PER_RANK = 16  # below this, borders leave too few cells to pair
_GATHERED_IF_STALLED = 200_000  # a scattered decomposition stalls early
_UNDIFFUSED = 2  # coarse levels, before aggregation has added diffusion to pure convection


class PairwiseAggregation(Coarsening):
    def __init__(
        self,
        transport: Transport,
        *,
        large: bool = False,
        overcorrects: bool = True,
        field: int | None = None,
    ) -> None:
        """If `large`, an unsymmetric matrix gets aggregates of the size of a symmetric one's.

        With a `field`, coarse levels correct no other.
        """
        self._field = field
        self._large, self._overcorrects = large, overcorrects
        self._transport, self._symmetric = transport, transport is Transport.DIFFUSION

    def levels(
        self, finest: Level, stored: StoredMatrix, snapshot: Snapshot
    ) -> Iterator[CoarseLevel]:
        engine, size = stored.engine, stored.matrix.block_size
        graph, placed = graph_of(stored, self._stand_in(snapshot) if size > 1 else None)
        enough = self.coarsest_size(stored.matrix, engine)
        levels = coarsen(graph, engine, enough, symmetric=self._symmetric, large=self._large)
        del graph  # as large as the matrix, and not needed beyond the first level
        for aggregates, pattern, halo in levels:
            fine, placed = placed, (
                lay_out(pattern, halo, engine) if size == 1
                else lay_out_blocks(pattern, halo.widened(size), size, engine)
            )  # fmt: skip
            transfer = self._transfer(engine, fine, placed, aggregates)
            yield CoarseLevel(engine, engine.matrix(placed.layout, np.float32), transfer)

    def direct_solver(self, finest: Level, last: CoarseLevel) -> DirectSolver | None:
        is_small = last.n_cells <= self.coarsest_size(finest.matrix, finest.engine)
        return direct_solver(last.engine, last.matrix) if is_small else None

    def _stand_in(self, snapshot: Snapshot) -> Floats:
        return stand_in(snapshot)

    def _transfer(
        self, engine: Engine, fine: Placed, coarse: Placed, aggregates: Aggregates
    ) -> PiecewiseConstant:
        if self._field is None:
            return PiecewiseConstant(engine, fine, coarse, aggregates)
        return OneField(engine, fine, coarse, aggregates, self._field)

    def coarsest_size(self, finest: Matrix, engine: Engine) -> int:
        """The cells up to which a level is solved directly."""
        return coarsest_size(
            finest.layout.halo.total // finest.block_size, engine, finest.block_size
        )

    def doubled_depths(self, levels: list[Level]) -> list[int]:
        sizes = [(level.n_cells, level.n_entries) for level in levels]
        return doubled_depths(sizes, symmetric=self._symmetric, queues=levels[0].engine.queues)

    def overcorrection(self, depth: int, *, doubled: bool) -> float:
        """A constant on each aggregate has too much energy, so against diffusion it falls short.

        Against convection it does not, and only two visits are accurate enough to stay stable.
        """
        if not self._overcorrects:
            return 1.0
        if self._symmetric:
            return 1.5
        is_undiffused = self._transport is Transport.CONVECTION and depth <= _UNDIFFUSED
        return 1.3125 if doubled and not is_undiffused else 1.0


def coarsen(
    graph: Graph, engine: Engine, enough: int = 0, *, symmetric: bool, large: bool = False
) -> Iterator[tuple[Aggregates, Pattern, Halo]]:
    """For each coarse level, the aggregates that are its cells, its pattern and its halo."""
    enough = enough or coarsest_size(graph.halo.total, engine)
    while True:
        aggregates, coarse = aggregate(graph, enough, engine, symmetric=symmetric, large=large)
        stalls = coarse.halo.total > _STALLED * graph.halo.total
        gathers = _should_gather(coarse.halo, enough, stalls=stalls)
        if not coarse.halo.total or (stalls and not gathers):
            return
        if gathers:
            aggregates = _renumbered(aggregates, graph.n_cells, coarse.halo)
            coarse = coarse.gathered(engine)
        graph, pattern = coarse.packed(engine)
        yield aggregates, pattern, graph.halo
        if graph.halo.total <= enough:
            return


def _renumbered(aggregates: Aggregates, n_cells: int, halo: Halo) -> Aggregates:
    """By their numbers among the aggregates of all ranks."""
    parents = aggregates.parents
    has_parent = parents != NOWHERE
    parents[has_parent] = halo.numbers(parents[has_parent])
    return Aggregates(parents, Segments.of(*group(parents[:n_cells], halo.total)))


def _should_gather(halo: Halo, enough: int, *, stalls: bool) -> bool:
    """Whether each rank should hold the whole of this level, and of those below."""
    few = max(_GATHERED, enough, _GATHERED_PER_RANK * halo.ranks.size)
    return halo.is_split and halo.total <= (max(few, _GATHERED_IF_STALLED) if stalls else few)
