"""From the columns of `solve_many`'s arrays to single solves, and back."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from ...runtime import inputs
from ...runtime.inputs import Floats
from ..loop.criteria import Criteria
from ..loop.driver import Task
from ..solution import Solution


def solve_columns(
    drive_many: Callable[[Iterable[Task]], Iterator[Solution]], criteria: Criteria, B: Floats,
    X0: Floats | None, out: Floats, callback: Callable[[int, Floats], object] | None,
) -> list[Solution]:  # fmt: skip
    B, X0 = _apart(B, out), None if X0 is None else _apart(X0, out)
    relay = Relay(callback, B.shape[1]) if callback else None

    def task(column: int) -> Task:
        own = replace(criteria, callback=partial(relay.hear, column) if relay else None)
        guess = None if X0 is None else inputs.scalars("X0", X0[:, column])
        return Task(own, inputs.scalars("B", B[:, column]), guess, out[:, column])

    solutions: list[Solution] = []
    tasks = map(task, range(B.shape[1]))
    for column, solution in enumerate(drive_many(tasks)):
        solutions.append(solution)
        if relay:
            relay.end(column, solution)
    return solutions


def _apart(array: Floats, out: Floats) -> Floats:
    """A copy, if an answer could overwrite another column's values before they are read."""
    is_same = (array.ctypes.data, array.strides) == (out.ctypes.data, out.strides)
    return array.copy() if np.may_share_memory(array, out) and not is_same else array


class Relay:
    """Calls back for an iteration once every column has reached it, or has ended before it."""

    def __init__(self, callback: Callable[[int, Floats], object], count: int) -> None:
        self._callback, self._told = callback, 0
        self._residuals: list[list[float]] = [[] for _ in range(count)]
        self._last: dict[int, float] = {}  # of the columns that have ended

    def hear(self, column: int, _: int, residual: float) -> None:
        self._residuals[column].append(residual)
        self._tell()

    def end(self, column: int, solution: Solution) -> None:
        self._last[column] = solution.final_residual
        self._tell()

    def _tell(self) -> None:
        while any(len(own) > self._told for own in self._residuals):
            found = [
                own[self._told] if len(own) > self._told else self._last.get(column)
                for column, own in enumerate(self._residuals)
            ]
            if None in found:
                return
            self._told += 1
            self._callback(self._told, np.array(found))
