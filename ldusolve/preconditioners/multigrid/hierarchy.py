"""The levels: built on the host, held and refreshed on the engine, in float32."""

from dataclasses import dataclass

import numpy as np

from ...backends.engine import Engine
from ...backends.layout import Placed, lay_out
from ...backends.operations import Matrix, Vector, Weigh
from ...backends.recorder import Recorder
from ...backends.summation import Prolongation, Summation
from ...pattern import group
from ...snapshot import Snapshot
from .aggregation import aggregate
from .coarsest import DirectSolver
from .galerkin import plan_product
from .graph import graph_of

DAMPING = 0.6  # makes Jacobi's weight 5/6 in a balanced row
MAX_COARSEST = 160  # cells

_STALLED = 0.8  # coarsening ends where a level would keep this share of the cells


class Level:
    """A matrix, its smoother's weights, and workspace, which is made when first used."""

    def __init__(self, engine: Engine, matrix: Matrix) -> None:
        self.matrix, self._engine = matrix, engine
        self._vectors: dict[str, Vector] = {}

    def __getitem__(self, name: str) -> Vector:
        if name not in self._vectors:
            self._vectors[name] = self._engine.vector(self.matrix.size, np.float32)
        return self._vectors[name]


@dataclass(frozen=True)
class Transfer:
    """From one level to the next."""

    prolongation: Prolongation
    restriction: Summation
    product: Summation


class Hierarchy:
    def __init__(
        self, engine: Engine, finest: Level, placed: Placed, snapshot: Snapshot, passes: int
    ) -> None:
        self._engine, team = engine, engine.team
        self.levels, self.transfers = [finest], list[Transfer]()
        # Inverting the coarsest matrix should cost no more than an iteration.
        enough = min(MAX_COARSEST, round((20 * finest.matrix.size) ** (1 / 3)))
        graph = graph_of(snapshot, team)
        while not self.transfers or graph.n_cells > enough:
            parents, coarse = aggregate(graph, passes, enough, team)
            if not 0 < coarse.n_cells <= _STALLED * graph.n_cells:
                break
            graph, pattern = coarse.packed(team)
            fine, placed = placed, lay_out(pattern, engine.height, team)
            groups = group(parents, graph.n_cells)
            product = plan_product(fine, placed, parents, groups, team)
            restriction = Summation(engine, *groups, fine.layout.n_rows, np.float32)
            summed = Summation(engine, *product, fine.layout.n_values, np.float32)
            prolongation = Prolongation(engine, parents, graph.n_cells)
            self.transfers.append(Transfer(prolongation, restriction, summed))
            self.levels.append(Level(engine, engine.matrix(placed.layout, np.float32)))

        self.direct = None
        if self.transfers and graph.n_cells <= enough:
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
        self._engine.run(self._refresh)
        if self.direct:
            self.direct.refresh()

    def describe(self) -> list[str]:
        entries = [level.matrix.size + level.matrix.layout.n_entries for level in self.levels]
        rows = [
            f"{depth:>7} {level.matrix.size:>13,} {count:>14,}"
            for depth, (level, count) in enumerate(zip(self.levels, entries, strict=True))
        ]
        complexity = f"Operator complexity: {sum(entries) / max(entries[0], 1):.2f}"
        return [f"{'level':>7} {'cells':>13} {'entries':>14}", *rows, complexity]
