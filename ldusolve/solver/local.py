"""The workspace that a `Solver` holds, unless its rank is merged with others."""

from collections.abc import Iterable, Iterator
from functools import cached_property

from ..matrix.changes import Changes
from ..matrix.ldu import LduMatrix
from ..runtime.inputs import Floats
from ..runtime.team import Team
from .batch import Batch, Task
from .driver import drive, require_whole
from .solution import Solution
from .stopping import Criteria
from .transpose import Transpose
from .workspace import Workspace


class Local(Workspace):
    """What serves transposes and many columns is made when they are first asked for."""

    _transpose: Transpose | None = None

    @property
    def team(self) -> Team:
        return self.engine.team

    @cached_property
    def _batch(self) -> Batch:
        return Batch()

    def refresh(self, A: LduMatrix, changes: Changes | None = None) -> None:
        super().refresh(A, changes)
        if self._transpose:
            self._transpose.follow(self, A)

    def drive(self, criteria: Criteria, b: Floats, x0: Floats | None, out: Floats) -> Solution:
        if criteria.transpose:
            return next(self.drive_many([Task(criteria, b, x0, out)], transpose=True))
        return drive(self, criteria, b, x0, out)

    def drive_many(self, tasks: Iterable[Task], *, transpose: bool) -> Iterator[Solution]:
        require_whole(self.is_whole)
        if not transpose or self.is_symmetric:
            return self._batch.solve(self, tasks)
        self._transpose = self._transpose or Transpose()
        return self._transpose.solve(self, tasks)
