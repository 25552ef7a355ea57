"""Solves with `Aᵀ`, in a workspace of its own that has the first one's layout and aggregates."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..matrix.ldu import LduMatrix, values_of
from ..preconditioners.weighted import weigh_rows
from ..runtime.errors import BackendError
from ..runtime.inputs import Floats, frozen
from .auto.workspace import Workspace
from .columns.batch import Batch, Task
from .solution import Solution
from .system.regions import Regions


class Transpose:
    """Where rows sum to zero and columns do not, `Aᵀ` floats along a null vector `w` that varies.

    It then holds `AᵀW`, which floats along a constant, and solves for `y = x / w`.
    """

    def __init__(self) -> None:
        self._loads, self._is_in_use = -1, False
        self._workspace: Workspace | None = None
        self._weights: Floats | None = None

    def follow(self, original: Workspace, A: LduMatrix) -> None:
        """Take the matrix that the original has just taken, if the last one was transposed too.

        That saves reading it back from the engine.
        """
        if self._is_in_use and self._loads != original.loads:
            self._is_in_use = False
            if not original.is_symmetric:
                with suppress(ValueError, BackendError, MemoryError):  # `solve` will meet it again
                    self._take(original, A)

    def solve(self, original: Workspace, tasks: Iterable[Task]) -> Iterator[Solution]:
        equation = original.equation
        if self._loads != original.loads:
            A = equation.stored.read(equation.epsilon)
            if equation.penalty:  # the engine holds those capped
                A.diag[equation.penalty.rows] = equation.penalty.diag
            self._take(original, A)
        assert self._workspace
        self._is_in_use = True
        if self._weights is None or not equation.regions:
            return self._batch.solve(self._workspace, tasks)
        return self._solve_weighted(self._workspace, tasks, equation.regions, self._weights)

    def _take(self, original: Workspace, A: LduMatrix) -> None:
        self._weights = original.row_weights()
        if self._weights is not None:
            A = weigh_rows(A, A.topology.fold(*values_of(A)), self._weights)
        try:
            if self._workspace and self._workspace.is_whole:
                self._workspace.refresh(A.T)
            else:
                options, self._batch = replace(original.options, recycle=0), Batch()
                self._workspace = Workspace(
                    A.T, options, original.backend, original.solve_aside, original.set_up
                )
        except ValueError as error:
            raise ValueError(f"in the transpose of A: {error}") from None
        self._loads = original.loads

    def _solve_weighted(
        self, workspace: Workspace, tasks: Iterable[Task], regions: Regions, weights: Floats
    ) -> Iterator[Solution]:
        """Each region keeps the mean of `x0`, as in any solve."""
        means: deque[Floats | float] = deque()

        def for_y(task: Task) -> Task:
            means.append(0.0 if task.x0 is None else regions.means(task.x0))
            return task if task.x0 is None else task._replace(x0=frozen(task.x0 / weights))

        for solution in self._batch.solve(workspace, map(for_y, tasks)):
            x = np.multiply(solution.x, weights, out=solution.x)
            missing = np.subtract(means.popleft(), regions.means(x))
            x += weights * regions.spread(missing / regions.means(weights))
            yield solution
