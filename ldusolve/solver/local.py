"""The workspace that a `Solver` holds, unless its rank is merged with others."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from ..backends import Backend, resolve
from ..matrix.changes import Changes
from ..matrix.ldu import LduMatrix
from ..runtime.inputs import Floats, frozen
from ..runtime.team import Team
from .auto.workspace import Options, Workspace
from .columns.batch import Batch, Task
from .loop.driver import drive, require_whole
from .loop.stopping import Criteria
from .solution import Solution
from .transpose import Transpose


class Local(Workspace):
    """What serves transposes and many columns is made when they are first asked for."""

    _transpose: Transpose | None = None

    def __init__(self, A: LduMatrix, options: Options, backend: Backend) -> None:
        super().__init__(A, options, backend, _solve_aside)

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


def _solve_aside(M: Any, b: Floats) -> Floats:
    A = LduMatrix.from_scipy(M)
    workspace = Local(A, Options("auto", "auto", 30), resolve("auto", A.topology.halo))
    criteria = Criteria(1e-14, 0.0, "l2", 0, 1000, None)
    return workspace.drive(criteria, frozen(b), None, np.empty(len(b))).x
