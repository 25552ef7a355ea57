"""A matrix's preconditioner, for a solver or for SciPy's `M`."""

import time
from dataclasses import replace

from ...matrix.row_units import levelling_weights
from ...matrix.snapshot import Snapshot
from ...multigrid.recipe import is_surely_plain
from ...preconditioners import FOR_BLOCKS, Demands, Preconditioner
from ...preconditioners.amg import Multigrid
from ...preconditioners.weighted import WeightedMultigrid
from ...runtime.log import logger
from ..system.matrix import HeldMatrix
from .choice import Choice, choose_preconditioner
from .options import KINDS


class SetUp:
    """It serves the matrices of one pattern. `use` comes before `preconditioner`."""

    def __init__(
        self, matrix: HeldMatrix, wanted: str, demands: Demands, original: "SetUp | None" = None
    ) -> None:
        """`original` is that of the transposed matrix, which shares what it has made."""
        self.matrix, self._wanted, self._demands, self.original = matrix, wanted, demands, original
        self._started: float | None = time.perf_counter()
        self._made: tuple[str, bool, Preconditioner | None] | None = None
        self.name, self._choice = "", Choice("")

    def choose(self, snapshot: Snapshot, *, is_flexible: bool = False) -> str:
        """The preconditioner to try first. Once `auto` has built multigrid, it keeps it.

        Unless the method `is_flexible`, a saddle point gets factors where they fit.
        """
        if self.original and self.original.preconditioner.is_multilevel:
            return self.original.name
        choice = choose_preconditioner(
            self._wanted, snapshot, self.matrix.stored.engine, is_flexible=is_flexible
        )
        is_built = bool(self._choice.name) and KINDS[self._choice.name].is_multilevel
        if choice.name != self._choice.name and (
            not is_built or KINDS[choice.name].is_symmetric is False
        ):
            self._choice = choice
            if choice.reason:
                logger.info("auto chose the preconditioner %s: %s", *choice)
        return self._choice.name

    def use(self, name: str, snapshot: Snapshot) -> bool:
        """Make or refresh a preconditioner. Returns whether it must be recorded again."""
        started, self._started = self._started or time.perf_counter(), None
        kind, original = KINDS[name], self.original
        kind = FOR_BLOCKS.get(name, kind) if snapshot.fields else kind
        if kind is Multigrid and snapshot.row_weights is None and self._may_need_weights(name):
            weights = levelling_weights(snapshot, spares_fixed=is_surely_plain(snapshot))
            snapshot = replace(snapshot, row_weights=weights)
        is_weighted = kind is Multigrid and snapshot.row_weights is not None
        shares = original and original.name == name and not is_weighted
        shared = original.preconditioner if original and shares else None
        if is_new := self._made != (name, is_weighted, shared):
            stored = self.matrix.precise if kind.on_host else self.matrix.stored
            self.preconditioner: Preconditioner = (
                shared.transposed(stored) if shared
                else WeightedMultigrid(stored, self._demands, snapshot.matrix) if is_weighted
                else kind(stored, self._demands)
            )  # fmt: skip
            self.name, self._made = name, (name, is_weighted, shared)
        if (has_changed := self.preconditioner.refresh(snapshot) or is_new) and not shared:
            logger.info(
                "set up %s for %d cells in %.1f ms",
                name, snapshot.topology.halo.total, 1e3 * (time.perf_counter() - started),
            )  # fmt: skip
        self.matrix.stored.drop_arrangement()
        return has_changed

    def _may_need_weights(self, name: str) -> bool:
        """Looking takes a pass over the matrix, so a cycle that does well without them goes on."""
        if self.original and self.original.name == name:
            return False
        return self._made != (name, False, None) or self.preconditioner.is_stale

    def forget(self) -> None:
        """The next `use` starts from nothing, and borrows nothing."""
        self._made = self.original = None
