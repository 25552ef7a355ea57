"""A matrix's preconditioner, for a solver or for SciPy's `M`."""

import time
from dataclasses import replace

from ...matrix.row_units import levelling_weights
from ...matrix.snapshot import Snapshot
from ...multigrid.recipe import is_surely_plain
from ...preconditioners import FOR_BLOCKS, Demands, Preconditioner
from ...preconditioners.amg import Multigrid
from ...preconditioners.weighted import WeightedMultigrid
from ...runtime.inputs import Floats
from ...runtime.log import logger
from ...storage.stored import store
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
        self._made: tuple[str, bool, bool, Preconditioner | None] | None = None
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
        floats = kind is Multigrid and snapshot.row_weights is not None
        shares = original and original.name == name and not floats
        shared = original.preconditioner if original and shares else None
        if kind is Multigrid and not floats and not isinstance(shared, WeightedMultigrid):
            weights = self._levelling_weights(snapshot)
            if weights is not None:  # a copy forgets what the snapshot has found
                snapshot = replace(snapshot, row_weights=weights)
        is_weighted = kind is Multigrid and snapshot.row_weights is not None
        is_transposed = is_weighted and self._demands.transposed and not floats
        if is_new := self._made != (made := (name, is_weighted, is_transposed, shared)):
            stored = self.matrix.precise if kind.on_host else self.matrix.stored
            stored = store(stored.engine, snapshot.matrix) if is_weighted else stored
            M = shared.transposed(stored) if shared else kind(stored, self._demands)
            if is_weighted and isinstance(M, Multigrid):
                M = WeightedMultigrid(M, is_transposed=is_transposed)
            self.preconditioner: Preconditioner = M
            self.name, self._made = name, made
        if (has_changed := self.preconditioner.refresh(snapshot) or is_new) and not shared:
            logger.info(
                "set up %s for %d cells in %.1f ms",
                name, snapshot.topology.halo.total, 1e3 * (time.perf_counter() - started),
            )  # fmt: skip
        self.matrix.stored.drop_arrangement()
        return has_changed

    def _levelling_weights(self, snapshot: Snapshot) -> Floats | None:
        """Looking takes a pass over the matrix, so a cycle that does well without them goes on.

        A transposed cycle needs them for fixed values too, whose rows would cancel in float32.
        """
        if (demands := self._demands).transposed:
            return levelling_weights(snapshot, transposed=True)
        if demands.linear:  # it hears of no solve, and may be asked for its transpose
            return levelling_weights(snapshot)
        M = self.preconditioner if self._made else None
        if isinstance(M, Multigrid) and not M.is_outdated(snapshot):
            return None
        return levelling_weights(snapshot, spares_fixed=is_surely_plain(snapshot))

    def forget(self) -> None:
        """The next `use` starts from nothing, and borrows nothing."""
        self._made = self.original = None
