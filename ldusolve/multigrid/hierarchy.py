"""The levels: how they are built, held and refreshed."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..program.engine import Program
from ..program.recorder import Recorder
from .coarsest import DenseSolver
from .level import CoarseLevel, Coarsening, Level, Smoother

Smoothing = Callable[[Level], Smoother]


class Hierarchy:
    def __init__(
        self, finest: Level, coarse: Sequence[CoarseLevel], coarsening: Coarsening,
        smoothing: Smoothing, transposes: Hierarchy | None = None,
    ) -> None:  # fmt: skip
        self.engine, self.coarse, self.levels = finest.engine, coarse, [finest, *coarse]
        self.coarsening, self._smoothing = coarsening, smoothing
        self.smoothers: list[Smoother] = [
            transposes.smoothers[depth].transposed(level) if transposes else smoothing(level)
            for depth, level in enumerate(self.levels)
        ]
        self.direct = coarsening.direct_solver(finest, coarse[-1]) if coarse else None
        self._original, self._programs = transposes, dict[bool, Program]()

    def _follow(self, k: Recorder, is_filled: bool) -> None:
        for above, level in () if is_filled else zip(self.levels, self.coarse, strict=False):
            level.transfer.project(k, level.matrix, above)
        for smoother in () if is_filled else self.smoothers:
            smoother.refresh(k)
        if self.direct and not (self._original and isinstance(self.direct, DenseSolver)):
            self.direct.refresh(k)

    def transposed(self, finest: Level, *, exactly: bool) -> Hierarchy:
        """Levels for the transposed matrix, with these transfers.

        If `exactly`, they also transpose these smoothers and this coarsest inverse, so that one
        V-cycle is the transpose of the other.
        """
        coarse = [level.twin(finest.engine) for level in self.coarse]
        return Hierarchy(
            finest, coarse, self.coarsening, self._smoothing, self if exactly else None
        )

    def refresh(self, *, is_filled: bool = False) -> None:
        """Follow the finest level's coefficients, with the transfers as they are.

        If it `is_filled`, only the direct solver has yet to.
        """
        if is_filled not in self._programs:
            self._programs[is_filled] = self.engine.record(lambda k: self._follow(k, is_filled))
        self.engine.run(self._programs[is_filled])
        lent = self._original and self._original.direct
        if isinstance(self.direct, DenseSolver) and isinstance(lent, DenseSolver):
            self.direct.transpose(lent)

    def describe(self) -> list[str]:
        entries = [level.n_entries * level.matrix.block_size**2 for level in self.levels]
        is_split = [level.matrix.layout.halo.is_split for level in self.levels]
        has_blocks = len({level.matrix.block_size for level in self.levels}) > 1
        rows = [
            f"{depth:>7} {level.n_cells:>13,} {level.n_entries:>14,}"
            + f"  {level.matrix.block_size}×{level.matrix.block_size}" * has_blocks
            + "  gathered" * (is_split[0] and not is_split[depth])
            for depth, level in enumerate(self.levels)
        ]
        complexity = f"Operator complexity: {sum(entries) / max(entries[0], 1):.2f}"
        return [f"{'level':>7} {'cells':>13} {'entries':>14}", *rows, complexity]
