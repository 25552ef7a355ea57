"""Eight columns on the CPU: a vector holds a row's eight values side by side."""

from collections.abc import Sequence

import numpy as np

from ...program import operations as ops
from ...program.columns import WIDTH, Columns
from ...program.operands import Vector
from ...program.registers import Variables
from ...runtime.arrays import aligned_zeros
from ...runtime.inputs import Floats
from ...runtime.tape import Call, Tape
from ...runtime.team import Team
from . import across, indexed, streams
from .binder import Binder
from .calculator import calculate, calculate_columns

_NAMESAKES = {
    streams.apply: across.apply,
    streams.combine: across.combine,
    indexed.sum_segments: across.sum_segments,
    indexed.prolong: across.prolong,
    indexed.dense: across.dense,
    indexed.substitute: across.substitute,
    calculate: calculate_columns,
}


class CpuColumns(Columns):
    least = 6

    def __init__(self, team: Team) -> None:
        super().__init__()
        self._binder, self._halted = Binder(team, WIDTH), np.zeros(WIDTH)

    def allocate(self, vector: Vector) -> Floats:
        return aligned_zeros(WIDTH * len(vector.data), vector.dtype)

    def stash(self, vector: Vector, column: int) -> None:
        self.twin(vector).data[column::WIDTH] = vector.data

    def unstash(self, vector: Vector, column: int) -> None:
        vector.data[:] = self.twin(vector).data[column::WIDTH]

    def set(self, variables: Variables, column: int, values: Sequence[float]) -> None:
        first = variables.first_for(values)
        self._binder.registers[first : first + len(values), column] = values

    def get(self, variables: Variables) -> Floats:
        return self._binder.registers[variables.first : variables.first + variables.count].T.copy()

    def compile(self, operations: Sequence[ops.Operation]) -> Tape:
        kernels = (op for op in operations if not isinstance(op, ops.Share))
        return Tape(self._across(call) for op in kernels for call in self._binder.bind(op))

    def _across(self, call: Call) -> Call:
        halted = [self._halted] * (call.kernel in (streams.combine, calculate))
        return call._replace(kernel=_NAMESAKES[call.kernel], arguments=(*call.arguments, *halted))

    def run(self, program: Tape, active: Sequence[int], times: int = 1) -> None:
        self._halted[:] = [column not in active for column in range(WIDTH)]
        program(times)
