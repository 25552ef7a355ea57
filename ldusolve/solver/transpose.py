"""Solves with `Aᵀ`, in a workspace of its own that has the first one's layout and set-up."""

from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ..matrix.ldu import LduMatrix, values_of
from ..matrix.regions import Regions
from ..preconditioners.weighted import weigh_rows
from ..runtime.errors import BackendError
from ..runtime.inputs import Floats, frozen
from .loop.driver import Task
from .solution import Solution
from .workspace import Operands, Workspace


class Transpose:
    """Where rows sum to zero and columns do not, `Aᵀ` floats along a null vector `w` that varies.

    It then holds `AᵀW`, which floats along a constant, and solves for `y = x / w`.
    """

    def __init__(self) -> None:
        self._loads, self._is_in_use = -1, False
        self._workspace: Workspace | None = None
        self._weights: Floats | None = None

    def follow(self, original: Workspace, operands: Operands) -> None:
        """Take the matrix that the original has just taken, if the last one was transposed too.

        That saves reading it back from the engine.
        """
        if self._is_in_use and self._loads != original.loads:
            self._is_in_use = False
            with suppress(ValueError, BackendError, MemoryError):  # `solve` will meet it again
                self._take(original, operands)

    def solve(self, original: Workspace, tasks: Iterable[Task]) -> Iterator[Solution]:
        if self._loads != original.loads:
            self._take(original, original.operands())
        assert self._workspace
        self._is_in_use, regions = True, original.equation.regions
        if self._weights is None or not regions:
            return self._workspace.solve(tasks)
        return self._solve_weighted(self._workspace, tasks, regions, self._weights)

    def _take(self, original: Workspace, operands: Operands) -> None:
        has_own = original.options.operator  # a preconditioner, which knows nothing of weights
        self._weights = weights = None if has_own else original.strategy.row_weights()
        A, P = (
            weigh_rows(each, each.topology.fold(*values_of(each)), weights)
            if isinstance(each, LduMatrix) and weights is not None else each
            for each in operands
        )  # fmt: skip
        assert A
        transposed = Operands(A.T, P.T if isinstance(P, LduMatrix) else None)
        # Weights and capped penalties make its matrix differ from the original's transpose.
        penalty = original.set_up.matrix.penalty
        shares_set_up = weights is None and not (penalty and penalty.is_capped)
        try:
            if self._workspace and self._workspace.is_ready:
                if not shares_set_up:
                    self._workspace.set_up.original = None
                self._workspace.refresh(transposed)
            else:
                M = original.options.operator
                options = replace(original.options, recycle=0, operator=M and M.T)
                parts = (
                    original.backend,
                    original.solve_auxiliary,
                    original.set_up if shares_set_up else None,
                )
                self._workspace = Workspace(transposed, options, *parts, is_transposed=True)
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

        for solution in workspace.solve(map(for_y, tasks)):
            x = np.multiply(solution.x, weights, out=solution.x)
            missing = np.subtract(means.popleft(), regions.means(x))
            x += weights * regions.spread(missing / regions.means(weights))
            yield solution
