"""Which levels there are: how fast they shrink, where ranks gather them, and where they end."""

from collections.abc import Iterator

from ..matrix.halo import Halo
from ..matrix.pattern import Pattern, group
from ..program.engine import Engine
from ..runtime.inputs import NOWHERE
from ..storage.summation import Segments
from .aggregation import Aggregates, aggregate
from .graph import Graph

MAX_COARSEST = 160  # cells

_STALLED = 0.8  # coarsening ends where a level would keep this share of the cells
_GATHERED = 4096  # cells, on which a sweep takes about as long as a level's messages
_GATHERED_PER_RANK = 16  # below this, borders leave too few cells to pair
_GATHERED_IF_STALLED = 200_000  # a scattered decomposition stalls early


def coarsest_size(n_cells: int) -> int:
    """Inverting the coarsest matrix should cost no more than an iteration."""
    return min(MAX_COARSEST, round(float((20 * n_cells) ** (1 / 3))))


def coarsen(
    graph: Graph, engine: Engine, *, symmetric: bool
) -> Iterator[tuple[Aggregates, Pattern, Halo]]:
    """For each coarse level, the aggregates that are its cells, its pattern and its halo."""
    enough = coarsest_size(graph.halo.total)
    while True:
        aggregates, coarse = aggregate(graph, enough, engine, symmetric=symmetric)
        stalls = coarse.halo.total > _STALLED * graph.halo.total
        gathers = _should_gather(coarse.halo, stalls=stalls)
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


def _should_gather(halo: Halo, *, stalls: bool) -> bool:
    """Whether each rank should hold the whole of this level, and of those below."""
    few = max(_GATHERED, _GATHERED_PER_RANK * halo.ranks.size)
    return halo.is_split and halo.total <= (max(few, _GATHERED_IF_STALLED) if stalls else few)
