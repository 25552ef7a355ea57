"""The levels: built on the host, held and refreshed on the engine, in float32."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from ..matrix.halo import Halo
from ..matrix.pattern import Pattern, group
from ..matrix.snapshot import Snapshot
from ..program.engine import Engine
from ..program.operations import Matrix, Vector, Weigh
from ..program.recorder import Recorder
from ..runtime.inputs import NOWHERE, Indices
from ..runtime.team import Team
from ..storage.slices import Placed, lay_out
from ..storage.summation import Prolongation, Summation
from .aggregation import aggregate
from .coarsest import DirectSolver
from .galerkin import plan_product
from .graph import Graph, graph_of

DAMPING = 0.6  # makes Jacobi's weight 5/6 in a balanced row
MAX_COARSEST = 160  # cells

_STALLED = 0.8  # coarsening ends where a level would keep this share of the cells
_GATHERED = 4096  # cells, on which a sweep takes about as long as a level's messages
_GATHERED_PER_RANK = 16  # below this, borders leave too few cells to pair
_GATHERED_IF_STALLED = 200_000  # a scattered decomposition stalls early


class Level:
    """A matrix, its smoother's weights, and workspace, which is made when first used."""

    def __init__(self, engine: Engine, matrix: Matrix) -> None:
        self.matrix, self._engine = matrix, engine
        self._vectors: dict[str, Vector] = {}
        layout = matrix.layout
        self.n_cells = layout.halo.total  # on all ranks, like the entries
        self.n_entries = self.n_cells + sum(layout.halo.ranks.gather(layout.n_entries))

    def __getitem__(self, name: str) -> Vector:
        if name not in self._vectors:
            self._vectors[name] = self._engine.vector_for(self.matrix, np.float32)
        return self._vectors[name]


@dataclass(frozen=True)
class Transfer:
    """From one level to the next."""

    prolongation: Prolongation
    restriction: Summation
    product: Summation


def _coarsenings(
    graph: Graph, passes: int, enough: int, team: Team
) -> Iterator[tuple[Indices, Pattern, Halo]]:
    """For each coarse level, the parents of the cells above it, its pattern and its halo."""
    while True:
        parents, coarse = aggregate(graph, passes, enough, team)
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


def _transfer(engine: Engine, fine: Placed, coarse: Placed, parents: Indices) -> Transfer:
    gathers = fine.layout.halo.is_split and not coarse.layout.halo.is_split
    n, count = fine.layout.n_rows, coarse.layout.n_rows
    groups = group(parents[:n], count)
    product = plan_product(fine, coarse, parents, groups, engine.team)
    return Transfer(
        Prolongation(engine, parents[:n], count),
        Summation(engine, *groups, n, np.float32, shared=gathers),
        Summation(engine, *product, fine.layout.n_values, np.float32, shared=gathers),
    )


def _should_gather(halo: Halo, *, stalls: bool) -> bool:
    """Whether each rank should hold the whole of this level, and of those below."""
    few = max(_GATHERED, _GATHERED_PER_RANK * halo.ranks.size)
    return halo.is_split and halo.total <= (max(few, _GATHERED_IF_STALLED) if stalls else few)


class Hierarchy:
    def __init__(
        self, engine: Engine, finest: Level, placed: Placed, snapshot: Snapshot, passes: int
    ) -> None:
        self.engine, team = engine, engine.team
        # Inverting the coarsest matrix should cost no more than an iteration.
        enough = min(MAX_COARSEST, round((20 * finest.n_cells) ** (1 / 3)))
        self.levels, self.transfers = [finest], list[Transfer]()
        for parents, pattern, halo in _coarsenings(graph_of(snapshot, team), passes, enough, team):
            fine, placed = placed, lay_out(pattern, halo, engine.height, team)
            self.transfers.append(_transfer(engine, fine, placed, parents))
            self.levels.append(Level(engine, engine.matrix(placed.layout, np.float32)))

        self.direct = None
        if self.transfers and self.levels[-1].n_cells <= enough:
            self.direct = DirectSolver(engine, self.levels[-1].matrix, placed)
        self._refresh = engine.record(self._coarsen)

    def _coarsen(self, k: Recorder) -> None:
        for fine, transfer, coarse in zip(
            self.levels, self.transfers, self.levels[1:], strict=False
        ):
            transfer.product.apply(k, coarse.matrix.values, fine.matrix.values)
        for level in self.levels:
            k.emit(Weigh(level["weight"], level.matrix, DAMPING))

    def refresh(self) -> None:
        """Follow the finest level's coefficients, with the aggregates as they are."""
        self.engine.run(self._refresh)
        if self.direct:
            self.direct.refresh()

    def describe(self) -> list[str]:
        entries = [level.n_entries for level in self.levels]
        is_split = [level.matrix.layout.halo.is_split for level in self.levels]
        rows = [
            f"{depth:>7} {level.n_cells:>13,} {level.n_entries:>14,}"
            + "  gathered" * (is_split[0] and not is_split[depth])
            for depth, level in enumerate(self.levels)
        ]
        complexity = f"Operator complexity: {sum(entries) / max(entries[0], 1):.2f}"
        return [f"{'level':>7} {'cells':>13} {'entries':>14}", *rows, complexity]
