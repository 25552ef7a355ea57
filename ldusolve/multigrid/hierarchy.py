"""The levels: how they are built, held and refreshed."""

from collections.abc import Sequence

import numpy as np

from ..program.engine import Engine
from ..program.operations import Matrix
from ..program.recorder import Recorder
from ..storage.slices import Placed, lay_out
from ..storage.stored import StoredMatrix
from .coarsening import coarsen, coarsest_size
from .coarsest import DirectSolver
from .graph import graph_of
from .level import CoarseLevel, Level
from .smoother import weigh
from .transfer import Transfer


def build_hierarchy(stored: StoredMatrix, finest: Level, *, symmetric: bool) -> "Hierarchy":
    engine, (graph, placed), coarse = stored.engine, graph_of(stored), []
    levels = coarsen(graph, engine, symmetric=symmetric)
    del graph  # as large as the matrix, and not needed beyond the first level
    for aggregates, pattern, halo in levels:
        fine, placed = placed, lay_out(pattern, halo, engine)
        matrix = engine.matrix(placed.layout, np.float32)
        coarse.append(CoarseLevel(engine, matrix, Transfer(engine, fine, placed, aggregates)))
    is_small = coarse and coarse[-1].n_cells <= coarsest_size(finest.n_cells)
    return Hierarchy(engine, finest, coarse, placed if is_small else None)


class Hierarchy:
    def __init__(
        self,
        engine: Engine,
        finest: Level,
        coarse: Sequence[CoarseLevel],
        inverted: Placed | None,
        *,
        transposes: "Hierarchy | None" = None,
    ) -> None:
        """`inverted` is the last level's pattern, if that is solved directly."""
        self.engine, self.coarse, self.levels = engine, coarse, [finest, *coarse]
        self.direct = inverted and DirectSolver(engine, coarse[-1].matrix, inverted)
        self._inverted, self._original = inverted, transposes

        def follow(k: Recorder) -> None:
            for above, level in zip(self.levels, coarse, strict=False):
                level.transfer.product.apply(k, level.matrix.values, above.matrix.values)
            for each in () if transposes else self.levels:
                weigh(k, each)

        self._refresh = engine.record(follow)

    def transposed(self, matrix: Matrix) -> "Hierarchy":
        """The levels of the finest matrix's transpose, with these aggregates and weights."""
        engine, finest = self.engine, Level(self.engine, matrix, self.levels[0].weight)
        coarse = [level.twin(engine, level.weight) for level in self.coarse]
        return Hierarchy(engine, finest, coarse, self._inverted, transposes=self)

    def lend(self, finest: Level) -> "Hierarchy":
        """Levels with these aggregates, for another matrix of the same pattern."""
        engine = finest.engine
        coarse = [level.twin(engine) for level in self.coarse]
        return Hierarchy(engine, finest, coarse, self._inverted)

    def refresh(self) -> None:
        """Follow the finest level's coefficients, with the aggregates as they are."""
        self.engine.run(self._refresh)
        if self.direct and self._original and self._original.direct:
            self.direct.transpose(self._original.direct)
        elif self.direct:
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
