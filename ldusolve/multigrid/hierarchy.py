"""The levels: how they are built, held and refreshed."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..program.operations import Matrix
from ..program.recorder import Recorder
from ..storage.slices import Placed
from ..storage.stored import StoredMatrix
from .coarsening import coarsest_size
from .coarsest import DirectSolver
from .level import CoarseLevel, Coarsening, Level, Smoother

Smoothing = Callable[[Level], Smoother]


def build_hierarchy(
    stored: StoredMatrix, narrow: Matrix, coarsening: Coarsening, smoothing: Smoothing
) -> Hierarchy:
    """`narrow` is the stored matrix in float32."""
    engine, coarse, placed = stored.engine, [], None
    for transfer, placed in coarsening.levels(stored):
        coarse.append(CoarseLevel(engine, engine.matrix(placed.layout, np.float32), transfer))
    finest = Level(engine, narrow)
    is_small = coarse and coarse[-1].n_cells <= coarsest_size(finest.n_cells)
    return Hierarchy(finest, coarse, placed if is_small else None, coarsening, smoothing)


class Hierarchy:
    def __init__(
        self, finest: Level, coarse: Sequence[CoarseLevel], inverted: Placed | None,
        coarsening: Coarsening, smoothing: Smoothing, transposes: Hierarchy | None = None,
    ) -> None:  # fmt: skip
        """`inverted` is the last level's pattern, if that is solved directly."""
        self.engine, self.coarse, self.levels = finest.engine, coarse, [finest, *coarse]
        self.coarsening, self._smoothing = coarsening, smoothing
        self.smoothers: list[Smoother] = [
            transposes.smoothers[depth].transposed(level) if transposes else smoothing(level)
            for depth, level in enumerate(self.levels)
        ]
        self.direct = inverted and DirectSolver(self.engine, coarse[-1].matrix, inverted)
        self._inverted, self._original = inverted, transposes

        def follow(k: Recorder) -> None:
            for above, level in zip(self.levels, coarse, strict=False):
                level.transfer.project(k, level.matrix, above.matrix)
            for smoother in self.smoothers:
                smoother.refresh(k)

        self._refresh = self.engine.record(follow)

    def transposed(self, finest: Level, *, exactly: bool) -> Hierarchy:
        """Levels for the transposed matrix, with these transfers.

        If `exactly`, they also transpose these smoothers and this coarsest inverse, so that one
        V-cycle is the transpose of the other.
        """
        coarse = [level.twin(finest.engine) for level in self.coarse]
        parts = self._inverted, self.coarsening, self._smoothing
        return Hierarchy(finest, coarse, *parts, self if exactly else None)

    def refresh(self) -> None:
        """Follow the finest level's coefficients, with the transfers as they are."""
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
