"""A matrix on an engine with its preconditioner, for a solver or for SciPy's `M`."""

import time
from collections.abc import Callable

from ...matrix.ldu import LduMatrix
from ...matrix.snapshot import RowScanner, Snapshot
from ...preconditioners import PRECONDITIONERS, Preconditioner
from ...preconditioners.amg import BorrowedMultigrid, Multigrid
from ...preconditioners.weighted import WeightedMultigrid
from ...program.engine import Engine
from ...runtime.log import logger
from ...storage.stored import StoredMatrix
from .choice import Choice, choose_preconditioner, needs_diagonal, require_available
from .ladder import FACTORS

Maker = Callable[[StoredMatrix], Preconditioner]


class SetUp:
    """It serves the matrices of one pattern. `use` comes before `preconditioner`."""

    def __init__(
        self,
        engine: Engine,
        A: LduMatrix,
        wanted: str,
        *,
        linear: bool = False,
        foreign: Maker | None = None,
        lender: "SetUp | None" = None,
    ) -> None:
        """`foreign` makes a preconditioner that stands in for the one that is `wanted`.

        While `lender` has multigrid, this takes multigrid too, with those aggregates.
        """
        require_available(wanted, engine)
        self._started: float | None = time.perf_counter()
        self._wanted, self._linear, self._foreign = wanted, linear, foreign
        divides = needs_diagonal(wanted) and not foreign
        self.scanner = RowScanner(A.topology, engine.team, needs_diagonal=divides)
        self.stored = StoredMatrix(engine, A)
        self.precise = self.stored  # the matrix that factors work beside
        self.name, self._is_weighted = "", False  # of the preconditioner
        self._lender = lender
        self._borrowed: Multigrid | None = None
        self._choice = Choice("")

    def choose(self, snapshot: Snapshot) -> str:
        """The preconditioner to try first. Once `auto` has paid for multigrid, it keeps it."""
        if self._foreign:
            return "M"
        if self._lent():
            return "amg"
        choice = choose_preconditioner(self._wanted, snapshot, self.stored.engine)
        if choice.name != self._choice.name and (self._choice.name != "amg" or choice.name == "lu"):
            self._choice = choice
            if choice.reason:
                logger.info("auto chose the preconditioner %s: %s", *choice)
        return self._choice.name

    def use(self, name: str, snapshot: Snapshot) -> bool:
        """Make or refresh a preconditioner. Returns whether it must be recorded again."""
        started, self._started = self._started or time.perf_counter(), None
        is_weighted = name == "amg" and snapshot.row_weights is not None
        lent = self._lent() if name == "amg" and not is_weighted else None
        if is_new := (name, is_weighted, lent) != (self.name, self._is_weighted, self._borrowed):
            made = BorrowedMultigrid(self.stored, lent) if lent else self._make(name, snapshot)
            self.preconditioner: Preconditioner = made
            self.name, self._is_weighted, self._borrowed = name, is_weighted, lent
        if (has_changed := self.preconditioner.refresh(snapshot) or is_new) and not lent:
            logger.info(
                "set up %s for %d cells in %.1f ms",
                name, snapshot.topology.halo.total, 1e3 * (time.perf_counter() - started),
            )  # fmt: skip
        self.stored.drop_arrangement()
        return has_changed

    def _lent(self) -> Multigrid | None:
        theirs = self._lender and self._lender.preconditioner
        return theirs if isinstance(theirs, Multigrid) else None

    def _make(self, name: str, snapshot: Snapshot) -> Preconditioner:
        if self._foreign:
            return self._foreign(self.stored)
        if name == "amg" and snapshot.row_weights is not None:
            return WeightedMultigrid(self.stored, snapshot)
        stored = self.precise if name in FACTORS else self.stored
        return PRECONDITIONERS[name](stored, linear=self._linear)
