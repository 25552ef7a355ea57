"""A matrix where a solver needs it: on the engine of the methods, and in float64."""

from dataclasses import replace
from functools import partial

from ...matrix.changes import Changes
from ...matrix.ldu import LduMatrix, epsilon_of, parts_of
from ...matrix.near_null import spread_of_rows
from ...matrix.penalty import Penalty
from ...matrix.saddle import constraints_of
from ...matrix.snapshot import RowScanner, Snapshot
from ...matrix.stiffness import STIFF, stiffness
from ...matrix.survey import ZERO_DIAGONAL
from ...matrix.topology import Coefficients
from ...matrix.unknowns import Unknowns
from ...program.engine import Engine
from ...runtime.inputs import EPSILON
from ...storage.stored import StoredMatrix, store
from .scaling import Scaling


class HeldMatrix:
    """It serves the matrices of one pattern. `precise` is `stored`, unless the engines differ."""

    def __init__(
        self,
        A: LduMatrix,
        engine: Engine,
        float64: Engine,
        unknowns: Unknowns,
        *,
        needs_diagonal: bool = False,
    ) -> None:
        self.scanner = RowScanner(A.topology, engine.team, needs_diagonal=needs_diagonal)
        self.scanner.unknowns = unknowns
        self.stored = store(engine, A)
        self.precise = self.stored if float64 is engine else store(float64, A)
        self.scaling, self.epsilon = Scaling(), EPSILON  # of the type in which it was given
        self.penalty: Penalty | None = None
        self.unit_ratio = self.spread = self._contrast_bound = 1.0
        self.block_size, self.is_complex, self.has_constraints = A.block_size, False, False
        self._contrast: float | None = None
        self._fields: list[tuple[LduMatrix, float]] = []  # of blocks, that are yet to be searched

    def scan(self, A: LduMatrix, changes: Changes = Changes.ALL) -> Snapshot:
        """For `load`. Penalty rows and zero diagonals need the host, and will come again."""
        surveyor = (
            None if self.penalty or self.has_constraints else partial(self.precise.survey, changes)
        )
        return self.scanner.scan(A, surveyor=surveyor)

    def load(self, snapshot: Snapshot, changes: Changes = Changes.ALL) -> None:
        self.scaling, self.penalty = Scaling.for_matrix(snapshot.magnitude), snapshot.penalty
        self.epsilon = epsilon_of(snapshot.matrix)
        self.spread, self._contrast, units = snapshot.spread, None, snapshot
        self.has_constraints = (constraints := constraints_of(snapshot)) is not None
        if constraints is not None and not (snapshot.fields or self.penalty):
            # A constraint's zero hides no units: its row has those of the unknowns that it binds.
            units = replace(snapshot, any_flags=snapshot.any_flags & ~ZERO_DIAGONAL)
            self.spread = spread_of_rows(snapshot, constraints)
        self.unit_ratio, self._contrast_bound = units.unit_ratio, units.contrast_bound
        self.is_complex = parts_of(snapshot.matrix) > 1
        self._fields = [
            (each.matrix, each.unit_ratio) for each in snapshot.fields if each.contrast_bound > 1
        ]
        self.precise.load(snapshot, self.scaling.of_matrix, changes)
        if self.stored is not self.precise:
            self.stored.load(snapshot, self.scaling.of_float32_matrix, changes)

    def contrast(self, enough: float) -> float:
        """By which stiff faces outweigh the weak ones that hold them, or a bound up to `enough`.

        Finding the clusters takes a search of the matrix, which the scan's bound mostly saves.
        """
        if self._contrast_bound <= max(enough, 1):
            return self._contrast_bound
        if self._contrast is None:
            self._contrast = self._search()
        return min(self._contrast, self._contrast_bound)

    def _search(self) -> float:
        """Within a field, entries that merely pass through zero can look like a mild contrast."""
        team, fields = self.stored.engine.team, self._fields
        if self.block_size == 1:
            return stiffness(self.read(), self.unit_ratio, team)
        found = max(stiffness(*field, team) for field in fields)
        self._fields = []
        return found if found > STIFF else 1.0

    def on(self, engine: Engine) -> StoredMatrix:
        return self.stored if engine is self.stored.engine else self.precise

    def read(self) -> LduMatrix:
        """The matrix as it was given. The caller's own arrays may have changed since."""
        A = self.precise.read(self.epsilon)
        if self.penalty:  # the engine holds those capped
            Coefficients(A.diag, A.upper, A.lower).diagonal[self.penalty.rows] = self.penalty.diag
        return A

    def rescan(self) -> Snapshot:
        return replace(self.scanner.scan(self.read()), magnitude=self.scaling.magnitude)
