"""The CPU engine's memory and programs."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

import numpy as np

from ...program import operations as ops
from ...program.columns import Columns
from ...program.engine import Engine, Producer
from ...program.operands import Precision, Vector
from ...program.registers import Variables
from ...runtime.arrays import aligned_zeros, copy_scaled
from ...runtime.inputs import Floats, Indices
from ...runtime.lanes import LANES
from ...runtime.ranks import ALONE
from ...runtime.tape import Call, Tape
from ...runtime.team import Team
from .binder import Binder, blocks
from .columns import CpuColumns

Program: TypeAlias = list[Callable[..., bool | None]]  # tapes, and any Python between them


def _in_python(op: ops.Operation) -> Callable[[], None]:
    assert isinstance(op, ops.Call)
    target, source = op.out.data[: op.out.size], op.b.data[: op.b.size]
    return lambda: np.copyto(target, op.function(source.copy()))


class CpuEngine(Engine):
    dtype = np.float64
    height = LANES
    queues = False

    def __init__(self, team: Team) -> None:
        super().__init__()
        self.team, self._binder = team, Binder(team)
        self._registers = self._binder.registers

    def allocate(self, size: int, dtype: Precision) -> Floats:
        return aligned_zeros(size, dtype)

    def columns(self, size: int) -> Columns | None:
        return CpuColumns(self.team) if self.ranks is ALONE else None

    def constant(self, indices: Indices) -> Indices:
        return indices

    def write(self, vector: Vector, array: Floats, *, start: int = 0, scale: float = 1.0) -> None:
        vector.require_span(start, len(array))
        copy_scaled(self.team, vector.data[start : start + len(array)], array, scale)

    def fill(self, vector: Vector, count: int, width: int, produce: Producer) -> None:
        produce(vector.data[: count * width], 0)

    def read_into(self, array: Floats, vector: Vector, *, scale: float = 1.0) -> None:
        copy_scaled(self.team, array, vector.data[: vector.size], scale)

    def set(self, variables: Variables, values: Sequence[float] | Floats) -> None:
        first = variables.first_for(values)
        self._registers[first : first + len(values)] = values

    def get(self, variables: Variables) -> Floats:
        return self._registers[variables.first : variables.first + variables.count].copy()

    def partials(self, size: int) -> Floats:
        return self._binder.partials[0, : blocks(size)[0]]

    def compile(self, operations: Sequence[ops.Operation]) -> Program:
        program: Program = []
        for in_python, run in itertools.groupby(operations, lambda op: isinstance(op, ops.Call)):
            if in_python:
                program += map(_in_python, run)
            else:
                program.append(Tape(self._calls(list(run))))
        return program

    def run(self, program: Program, times: int = 1) -> None:
        if len(program) == 1 and isinstance(program[0], Tape):
            program[0](times)
            return
        for step in itertools.chain.from_iterable(itertools.repeat(program, times)):
            if step():
                return

    def _calls(self, operations: Sequence[ops.Operation]) -> Iterable[Call]:
        # One process has all the terms of a shared sum.
        kernels = (op for op in operations if not isinstance(op, ops.Share))
        return itertools.chain.from_iterable(map(self._binder.bind, kernels))
