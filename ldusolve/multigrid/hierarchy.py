"""The levels: how they are built, held and refreshed."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from ..matrix.snapshot import Snapshot
from ..program.operands import Matrix
from ..program.recorder import Recorder
from ..storage.stored import StoredMatrix
from .coarsest import DenseSolver, direct_solver
from .level import CoarseLevel, Coarsening, Level, Smoother

Smoothing = Callable[[Level], Smoother]


def build_hierarchy(
    stored: StoredMatrix,
    snapshot: Snapshot,
    narrow: Matrix,
    coarsening: Coarsening,
    smoothing: Smoothing,
) -> Hierarchy:
    """`narrow` is the stored matrix in float32, as it was loaded from the snapshot."""
    engine, coarse = stored.engine, []
    for transfer, placed in coarsening.levels(stored, snapshot):
        coarse.append(CoarseLevel(engine, engine.matrix(placed.layout, np.float32), transfer))
    finest = Level(engine, narrow)
    is_small = bool(coarse) and coarse[-1].n_cells <= coarsening.coarsest_size(narrow, engine)
    return Hierarchy(finest, coarse, is_small, coarsening, smoothing)


class Hierarchy:
    def __init__(
        self, finest: Level, coarse: Sequence[CoarseLevel], inverts: bool,
        coarsening: Coarsening, smoothing: Smoothing, transposes: Hierarchy | None = None,
    ) -> None:  # fmt: skip
        """If it `inverts`, the last level is solved directly."""
        self.engine, self.coarse, self.levels = finest.engine, coarse, [finest, *coarse]
        self.coarsening, self._smoothing = coarsening, smoothing
        self.smoothers: list[Smoother] = [
            transposes.smoothers[depth].transposed(level) if transposes else smoothing(level)
            for depth, level in enumerate(self.levels)
        ]
        self.direct = direct_solver(self.engine, coarse[-1].matrix) if inverts else None
        self._original = transposes

        def follow(k: Recorder) -> None:
            for above, level in zip(self.levels, coarse, strict=False):
                level.transfer.project(k, level.matrix, above.matrix)
            for smoother in self.smoothers:
                smoother.refresh(k)
            if self.direct and not (transposes and isinstance(self.direct, DenseSolver)):
                self.direct.refresh(k)

        self._refresh = self.engine.record(follow)

    def transposed(self, finest: Level, *, exactly: bool) -> Hierarchy:
        """Levels for the transposed matrix, with these transfers.

        If `exactly`, they also transpose these smoothers and this coarsest inverse, so that one
        V-cycle is the transpose of the other.
        """
        coarse = [level.twin(finest.engine) for level in self.coarse]
        parts = self.direct is not None, self.coarsening, self._smoothing
        return Hierarchy(finest, coarse, *parts, self if exactly else None)

    def refresh(self) -> None:
        """Follow the finest level's coefficients, with the transfers as they are."""
        self.engine.run(self._refresh)
        lent = self._original and self._original.direct
        if isinstance(self.direct, DenseSolver) and isinstance(lent, DenseSolver):
            self.direct.transpose(lent)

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
