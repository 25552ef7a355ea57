"""What all Krylov methods share."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial

from ..program.columns import Columns
from ..program.engine import Program
from ..program.operands import Vector
from ..program.operator import Operator
from ..program.recorder import Recorder, Scalar
from ..program.registers import Variables
from .monitor import Ending, IterationControl, Monitor

Norm = Callable[[Recorder, Vector], Scalar]
NORMS: dict[str, Norm] = {"l2": Recorder.norm_l2, "openfoam": Recorder.norm_l1}


class Method(ABC):
    """Solves `Ax = r` from `x = 0`, with `M` as an approximate inverse, and uses `r` up.

    The caller scales `r` to order one.
    """

    def __init__(self, A: Operator, M: Operator, x: Vector, r: Vector, restart: int) -> None:
        self.engine, self.A, self.M = M.engine, A, M
        self.x, self.r, self.restart = x, r, restart
        self._direct: Program | None = None
        self._vectors: list[Vector] = []
        self.allocate()

    @abstractmethod
    def allocate(self) -> None:
        """Make the method's own vectors and variables."""

    @abstractmethod
    def solve(self, control: IterationControl) -> Ending:
        """Iterate until the control ends the pass."""

    @abstractmethod
    def forget_programs(self) -> None:
        """Drop those that apply `M`."""

    def precondition_with(self, M: Operator) -> None:
        """Take another, or one that has been rebuilt."""
        if M is not self.M:  # a breakdown may have left NaN in padding that this one never writes
            self.engine.run(self.engine.record(lambda k: list(map(k.clear, self._vectors))))
        self.M, self._direct = M, None
        self.forget_programs()

    def run(self, control: IterationControl) -> Ending:
        """A method fits its steps to the largest rows, which would spoil an exact step."""
        if not control.direct:
            return self.solve(control)
        if self._direct is None:
            self._direct = self.engine.record(self._apply_inverse)
        self.engine.run(self._direct)
        control.residuals.append(0.0)
        return Ending.REACHED

    def _apply_inverse(self, k: Recorder) -> None:
        k.clear(self.x)
        self.M.apply(k, self.x, self.r)

    def workspace(self, count: int) -> list[Vector]:
        self._vectors += (new := [self.engine.vector_like(self.x) for _ in range(count)])
        return new


class Recurrence(Method):
    """A method whose iterations are all alike, so that the engine repeats one program."""

    def __init__(self, A: Operator, M: Operator, x: Vector, r: Vector, restart: int) -> None:
        super().__init__(A, M, x, r, restart)
        self.monitor = Monitor(self.engine, x.size)
        self._start = self.engine.record(self.start)
        self._steps: dict[str, Program] = {}
        self._across: dict[str, tuple[Program, Program]] = {}  # a start and a step for columns

    @abstractmethod
    def constants(self, control: IterationControl) -> tuple[Variables, list[float]]:
        """Variables to set before a pass, and their values."""

    @abstractmethod
    def start(self, k: Recorder) -> None: ...

    @abstractmethod
    def step(self, k: Recorder, norm: Norm) -> None: ...

    def solve(self, control: IterationControl) -> Ending:
        if control.norm not in self._steps:
            step = partial(self.step, norm=NORMS[control.norm])
            self._steps[control.norm] = self.engine.record(step)
        self.engine.set(*self.constants(control))
        self.engine.run(self._start)
        return self.monitor.iterate(self._steps[control.norm], control)

    def solve_columns(
        self, columns: Columns, controls: dict[int, IterationControl]
    ) -> dict[int, Ending]:
        """A pass in each of these columns, whose `r` is stashed. They share a norm."""
        if (norm := next(iter(controls.values())).norm) not in self._across:
            step = partial(self.step, norm=NORMS[norm])
            self._across[norm] = columns.record(self.start), columns.record(step)
        for column, control in controls.items():
            variables, values = self.constants(control)
            columns.set(variables, column, values)
        columns.run(self._across[norm][0], list(controls))
        return self.monitor.iterate_columns(columns, self._across[norm][1], controls)

    def forget_programs(self) -> None:
        self._steps.clear()
        self._across.clear()
