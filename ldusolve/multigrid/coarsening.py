"""Which levels there are: how fast they shrink, where ranks gather them, and where they end."""

from collections.abc import Iterator

from ..matrix.halo import Halo
from ..matrix.pattern import Pattern
from ..matrix.snapshot import Snapshot
from ..runtime.inputs import NOWHERE, Indices
from ..runtime.team import Team
from .aggregation import aggregate
from .graph import graph_of

MAX_COARSEST = 160  # cells

_PAIRINGS = {True: 3, False: 2}  # aggregates of up to 8 cells if symmetric, and else 4
_STALLED = 0.8  # coarsening ends where a level would keep this share of the cells
_GATHERED = 4096  # cells, on which a sweep takes about as long as a level's messages
_GATHERED_PER_RANK = 16  # below this, borders leave too few cells to pair
_GATHERED_IF_STALLED = 200_000  # a scattered decomposition stalls early


def coarsest_size(n_cells: int) -> int:
    """Inverting the coarsest matrix should cost no more than an iteration."""
    return min(MAX_COARSEST, round(float((20 * n_cells) ** (1 / 3))))


def coarsen(snapshot: Snapshot, team: Team) -> Iterator[tuple[Indices, Pattern, Halo]]:
    """For each coarse level, the parents of the cells above it, its pattern and its halo."""
    graph, pairings = graph_of(snapshot, team), _PAIRINGS[snapshot.is_nearly_symmetric]
    enough = coarsest_size(graph.halo.total)
    while True:
        parents, coarse = aggregate(graph, pairings, enough, team)
        stalls = coarse.halo.total > _STALLED * graph.halo.total
        gathers = _should_gather(coarse.halo, stalls=stalls)
        if not coarse.halo.total or (stalls and not gathers):
            return
        if gathers:
            has_parent = parents != NOWHERE
            parents[has_parent] = coarse.halo.numbers(parents[has_parent])
            coarse = coarse.gathered(team)
        graph, pattern = coarse.packed(team)
        yield parents, pattern, graph.halo
        if graph.halo.total <= enough:
            return


def _should_gather(halo: Halo, *, stalls: bool) -> bool:
    """Whether each rank should hold the whole of this level, and of those below."""
    few = max(_GATHERED, _GATHERED_PER_RANK * halo.ranks.size)
    return halo.is_split and halo.total <= (max(few, _GATHERED_IF_STALLED) if stalls else few)
