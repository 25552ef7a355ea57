"""Runs one program on several columns at once, so that each matrix is read once for all.

The algorithm is recorded as for one. Each vector that it works on then stands for one in every
column, and so does each register. Matrices, weights and plans are common to all.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from ..runtime.inputs import Floats
from .operands import Term, Vector
from .operations import Operation, Sums
from .recorder import Recorder
from .registers import Variables

WIDTH = 8  # columns

_OWN = "out", "x", "b", "source", "weighted", "terms", "sums"  # the operands that each column has


class Columns(ABC):
    """A column gets the very bits that it would get alone.

    One that has halted, or is not active, keeps its registers and all that `Combine` writes.
    """

    least: int  # columns, from which this beats running each alone

    def __init__(self) -> None:
        self._twins = WeakKeyDictionary[Vector, Vector]()

    @abstractmethod
    def allocate(self, vector: Vector) -> Any:
        """Zeros for `WIDTH` such vectors."""

    @abstractmethod
    def stash(self, vector: Vector, column: int) -> None:
        """Copy a vector of the engine to what it stands for in that column."""

    @abstractmethod
    def unstash(self, vector: Vector, column: int) -> None:
        """Copy it back."""

    @abstractmethod
    def set(self, variables: Variables, column: int, values: Sequence[float]) -> None: ...

    @abstractmethod
    def get(self, variables: Variables) -> Floats:
        """A row for each column."""

    @abstractmethod
    def compile(self, operations: Sequence[Operation]) -> Any: ...

    @abstractmethod
    def run(self, program: Any, active: Sequence[int], times: int = 1) -> None:
        """Run the program `times` times in these columns, or in each until it halts."""

    def record(self, algorithm: Callable[[Recorder], object]) -> Any:
        algorithm(recorder := Recorder())
        return self.compile([self._widened(op) for op in recorder.finish()])

    def twin(self, vector: Vector) -> Vector:
        """Its `data` holds all columns."""
        if vector not in self._twins:
            self._twins[vector] = replace(vector, data=self.allocate(vector))
        return self._twins[vector]

    def _widened(self, item: Any) -> Any:
        match item:
            case None:
                return None
            case Vector():
                return self.twin(item)
            case Term():
                return item._replace(vector=self.twin(item.vector))
            case tuple():
                return tuple(map(self._widened, item))
            case Sums():
                return replace(item, partners=list(map(self._widened, item.partners)))
        own = {name: self._widened(value) for name, value in vars(item).items() if name in _OWN}
        return replace(item, **own)
