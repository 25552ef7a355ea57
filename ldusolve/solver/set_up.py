"""A matrix on an engine with its preconditioner, for a solver or for SciPy's `M`."""

import time
from collections.abc import Callable

from ..matrix.changes import Changes
from ..matrix.ldu import LduMatrix
from ..matrix.snapshot import RowScanner, Snapshot
from ..preconditioners import PRECONDITIONERS, Preconditioner
from ..program.engine import Engine
from ..runtime.log import logger
from ..storage.stored import StoredMatrix
from .choice import choose_preconditioner, require_available

Maker = Callable[[StoredMatrix], Preconditioner]


class SetUp:
    """It serves the matrices of one pattern. `load` comes before any use of `preconditioner`."""

    def __init__(
        self,
        engine: Engine,
        A: LduMatrix,
        wanted: str,
        *,
        linear: bool = False,
        foreign: Maker | None = None,
    ) -> None:
        """`foreign` makes a preconditioner that stands in for the one that is `wanted`."""
        require_available(wanted, engine)
        self._started: float | None = time.perf_counter()
        self._wanted, self._linear, self._foreign = wanted, linear, foreign
        self.stored, self.scanner = StoredMatrix(engine, A), RowScanner(A.topology, engine.team)
        self.name = ""  # of the preconditioner

    def load(self, snapshot: Snapshot, scale: float, changes: Changes = Changes.ALL) -> bool:
        """Take `scale` times the matrix. Returns whether to record the preconditioner again."""
        started, self._started = self._started or time.perf_counter(), None
        self.stored.load(snapshot, scale, changes)
        is_new = self._choose(snapshot)
        if has_changed := self.preconditioner.refresh(snapshot) or is_new:
            logger.info(
                "set up %s for %d cells in %.1f ms",
                self.name, snapshot.topology.halo.total, 1e3 * (time.perf_counter() - started),
            )  # fmt: skip
        return has_changed

    def _choose(self, snapshot: Snapshot) -> bool:
        if self.name == "amg":  # once `auto` has paid for multigrid, it keeps it
            return False
        name, reason = choose_preconditioner(self._wanted, snapshot, self.stored.engine)
        if name == self.name:
            return False
        if self._foreign:
            self.preconditioner = self._foreign(self.stored)
        else:
            self.preconditioner = PRECONDITIONERS[name](self.stored, linear=self._linear)
            if reason:
                logger.info("auto chose the preconditioner %s: %s", name, reason)
        self.name = name
        return True
