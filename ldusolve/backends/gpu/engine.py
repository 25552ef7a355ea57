"""The GPU engine's memory and queue."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ...program.builder import Array, Builder
from ...program.columns import WIDTH, Columns
from ...program.engine import Engine, Producer
from ...program.layout import first_ghost
from ...program.operands import Matrix, Precision, Vector
from ...program.operations import MAX_PARTIALS, SLOTS, Calculate, Call, Code, Operation
from ...program.registers import Variables
from ...program.surveyor import Surveyor
from ...runtime.arrays import copy_scaled
from ...runtime.inputs import Floats
from ...runtime.team import Team
from .binder import HEIGHT, Binder
from .builder import DeviceArray, GpuBuilder
from .columns import GpuColumns
from .device import Device, summing_groups
from .native import Dispatch
from .nvidia import start_keeping_awake
from .surveyor import GpuSurveyor


class Program(NamedTuple):
    dispatches: list[Dispatch]
    can_halt: bool
    changes: int  # a bit for each register that it may write
    calls: list[tuple[int, Call]]  # each after that many dispatches


def _bits(variables: Variables) -> int:
    return ((1 << variables.count) - 1) << variables.first


class GpuEngine(Engine):
    height = HEIGHT
    queues = True

    def __init__(self, device: Device, dtype: Precision, team: Team) -> None:
        super().__init__()
        self.device, self.dtype, self.team = device, dtype, team
        self.is_discrete_gpu = device.is_discrete
        self._binder = Binder(device, dtype)
        self._builder = GpuBuilder(device, team)
        self._registers = self._binder.registers
        self._may_be_halted = False
        self._seen: Floats = np.empty(0)  # the variables, as they were last read
        self._changed = -1  # a bit for each that may have changed since
        start_keeping_awake(device.card)

    def require_room(self, size: int) -> None:
        # Assembly binds the most: the values, the faces' coefficients, and the picks among those.
        values, faces = (share * size * np.dtype(self.dtype).itemsize // 2 for share in (2, 1))
        arrays = values, faces, 4 * size
        self.device.require_room([*arrays, 0, 0, 0], sum(arrays))

    def allocate(self, size: int, dtype: Precision) -> Any:
        return self.device.buffer(size * np.dtype(dtype).itemsize)

    def columns(self, size: int) -> Columns | None:
        largest = max(first_ghost(size, HEIGHT), 4 * SLOTS * MAX_PARTIALS)
        fits = WIDTH * largest * np.dtype(self.dtype).itemsize <= self.device.memory.piece_bytes
        return GpuColumns(self.device, self.dtype) if fits else None

    def surveyor(self, matrix: Matrix, picks: Any, faces: Vector, gap: int) -> Surveyor | None:
        if not GpuSurveyor.suits(matrix):
            return None
        return GpuSurveyor(self, self.device, matrix, picks, faces, gap)

    def builder(self, rows: int, entries: int, turns: int) -> Builder:
        return self._builder if self._builder.suits(rows, entries, turns) else Builder(self.team)

    def elements(self, vector: Vector) -> Array:
        return DeviceArray(self._builder, vector.data, vector.size, vector.dtype)

    def constant(self, indices: Array) -> Any:
        self._builder.forget()
        return self._builder.hold(indices).buffer

    def write(self, vector: Vector, array: Floats, *, start: int = 0, scale: float = 1.0) -> None:
        def fill(piece: Floats, part: slice) -> None:
            copy_scaled(self.team, piece, array[part], scale)

        vector.require_span(start, len(array))
        self.device.upload(vector.data, start, len(array), vector.dtype, fill)

    def fill(self, vector: Vector, count: int, width: int, produce: Producer) -> None:
        def move(piece: Floats, part: slice) -> None:
            head, tail = -part.start % width, part.stop % width  # of items that it cuts
            produce(piece[head : len(piece) - tail], (part.start + head) // width)
            if head:
                produce(item := np.empty(width, vector.dtype), part.start // width)
                piece[:head] = item[-head:]
            if tail:
                produce(item := np.empty(width, vector.dtype), part.stop // width)
                piece[-tail:] = item[:tail]

        self.device.upload(vector.data, 0, count * width, vector.dtype, move)

    def read_into(self, array: Floats, vector: Vector, *, scale: float = 1.0) -> None:
        def drain(piece: Floats, part: slice) -> None:
            copy_scaled(self.team, array[part], piece, scale)

        self.device.download(vector.data, 0, vector.size, vector.dtype, drain)

    def set(self, variables: Variables, values: Sequence[float] | Floats) -> None:
        with np.errstate(over="ignore"):
            array = np.array(values, self.dtype)
        self._changed |= _bits(variables)
        self.device.poke(self._registers, variables.first_for(array), array)

    def get(self, variables: Variables) -> Floats:
        """One wait serves all variables, and so all the columns that have queued their work."""
        end = variables.first + variables.count
        if self._changed & _bits(variables):
            count = max(end, self._free_register)
            self._seen = self.device.fetch(self._registers, 0, count, self.dtype)
            self._changed = -1 << count
        return self._seen[variables.first : end].astype(np.float64)

    def partials(self, size: int) -> Floats:
        count = 4 * summing_groups(size)
        return self.device.fetch(self._binder.partials, 0, count, self.dtype).reshape(-1, 4)

    def compile(self, operations: Sequence[Operation]) -> Program:
        calculations = [op for op in operations if isinstance(op, Calculate)]
        steps = {step[:2] for op in calculations for step in op.instructions}
        can_halt, changes = any(code is Code.HALT for code, _ in steps), 0
        for code, target in steps:
            changes |= (-1 if code is Code.PUT else 1) << target
        for sums in (sums for op in calculations for sums in op.totals):
            changes |= _bits(Variables(sums.register, 4))
        dispatches, stops = list[Dispatch](), list[tuple[int, Call]]()
        for is_call, run in itertools.groupby(operations, lambda op: isinstance(op, Call)):
            if is_call:
                stops += [(len(dispatches), op) for op in run if isinstance(op, Call)]
            else:
                dispatches += self._binder.bind(list(run))
        return Program(dispatches, can_halt, changes, stops)

    def start(self) -> None:
        self.device.submit()

    def run(self, program: Program, times: int = 1) -> None:
        if not program.calls:
            self._queue(program.dispatches * times, program, goes_on=False)
            return
        goes_on = False
        for _ in range(times):
            start = 0
            for stop, call in [*program.calls, (len(program.dispatches), None)]:
                self._queue(program.dispatches[start:stop], program, goes_on=goes_on)
                start, goes_on = stop, goes_on or stop > start
                if call and goes_on and self.device.fetch(self._binder.halted, 0, 1, np.uint32)[0]:
                    return
                if call:
                    self.write(call.out, call.function(self.read(call.b)))

    def _queue(self, dispatches: list[Dispatch], program: Program, *, goes_on: bool) -> None:
        if not dispatches:
            return
        if self._may_be_halted and not goes_on:
            self.device.clear(self._binder.halted)
        self._changed |= program.changes
        self._may_be_halted = program.can_halt
        self.device.run(dispatches)
