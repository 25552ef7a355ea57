"""Eight columns on a GPU: a buffer holds one after the other, and each dispatch serves all."""

from collections.abc import Sequence

import numpy as np

from ...program.columns import WIDTH, Columns
from ...program.operands import Precision, Vector
from ...program.operations import REGISTERS, Operation
from ...program.registers import Variables
from ...runtime.inputs import Floats
from .binder import Binder
from .device import Device
from .memory import Buffer
from .native import Dispatch


def _bytes(vector: Vector) -> int:
    return int(vector.data.pieces[0].size)


class GpuColumns(Columns):
    least = 2

    def __init__(self, device: Device, dtype: Precision) -> None:
        super().__init__()
        self._device, self._dtype, self._binder = device, dtype, Binder(device, dtype, WIDTH)

    def allocate(self, vector: Vector) -> Buffer:
        return self._device.buffer(WIDTH * _bytes(vector))

    def stash(self, vector: Vector, column: int) -> None:
        size = _bytes(vector)
        self._device.copy(vector.data, 0, self.twin(vector).data, column * size, size)

    def unstash(self, vector: Vector, column: int) -> None:
        size = _bytes(vector)
        self._device.copy(self.twin(vector).data, column * size, vector.data, 0, size)

    def set(self, variables: Variables, column: int, values: Sequence[float]) -> None:
        with np.errstate(over="ignore"):
            array = np.array(values, self._dtype)
        first = column * REGISTERS + variables.first_for(array)
        self._device.poke(self._binder.registers, first, array)

    def get(self, variables: Variables) -> Floats:
        every = self._device.fetch(self._binder.registers, 0, WIDTH * REGISTERS, self._dtype)
        own = every.reshape(WIDTH, -1)[:, variables.first : variables.first + variables.count]
        return own.astype(np.float64)

    def compile(self, operations: Sequence[Operation]) -> list[Dispatch]:
        return self._binder.bind(operations)

    def run(self, program: list[Dispatch], active: Sequence[int], times: int = 1) -> None:
        halted = np.ones((WIDTH, 4), np.uint32)
        halted[list(active)] = 0
        self._device.poke(self._binder.halted, 0, halted.ravel())
        self._device.run(program * times)
