"""The workspace that a `Solver` holds, unless its rank is merged with others."""

from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from ..backends import Backend, resolve
from ..matrix.changes import Changes
from ..matrix.halo import Halo
from ..matrix.ldu import LduMatrix
from ..runtime.inputs import Floats, frozen
from .auto.options import Options
from .loop.criteria import Criteria
from .loop.driver import Task
from .solution import Solution
from .system.assembled import AssembledEquation
from .transpose import Transpose
from .workspace import Operands, Workspace


class Local(Workspace):
    """It also solves with `Aᵀ`, for which it sets up when that is first asked for."""

    _transpose: Transpose | None = None

    def __init__(self, operands: Operands, options: Options, backend: str | Backend) -> None:
        A = operands.A
        halo = A.topology.unknowns(A.block_size) if isinstance(A, LduMatrix) else Halo(A.n_cells)
        super().__init__(operands, options, resolve(backend, halo), _solve_auxiliary)

    def refresh(self, operands: Operands, changes: Changes | None = None) -> None:
        super().refresh(operands, changes)
        if self._transpose and not self._is_own_transpose and not self.strategy.approximates:
            self._transpose.follow(self, operands)

    @property
    def _is_own_transpose(self) -> bool:
        """An operator's symmetry is only likely."""
        return self.equation.is_symmetric and isinstance(self.equation, AssembledEquation)

    def drive(self, task: Task) -> Solution:
        if task.criteria.transpose:
            return next(self.drive_many([task], transpose=True))
        return self.driver.solve(task)

    def drive_many(self, tasks: Iterable[Task], *, transpose: bool) -> Iterator[Solution]:
        if not transpose or self._is_own_transpose:
            return self.solve(tasks)
        self.driver.prepare()
        self._transpose = self._transpose or Transpose()
        return self._transpose.solve(self, tasks)


def _solve_auxiliary(M: Any, b: Floats) -> Floats:
    A = LduMatrix.from_scipy(M)
    workspace = Local(Operands(A), Options(), "auto")
    criteria = Criteria(1e-14, 0.0, "l2", 0, 1000, None)
    return workspace.drive(Task(criteria, frozen(b), None, np.empty(len(b)))).x
