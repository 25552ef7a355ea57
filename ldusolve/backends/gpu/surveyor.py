"""Surveys a matrix on the GPU. The host checks each value as it copies it, and that is all."""

from typing import Any

import numpy as np

from ...matrix.survey import Summary
from ...program.engine import Engine
from ...program.operands import Matrix, Vector
from ...program.surveyor import Surveyor
from ...runtime.arrays import copy_measured
from ...runtime.inputs import Floats
from .binder import HEIGHT
from .blocks import pack
from .device import GROUP, MAX_TURNS, Device, summing_groups
from .native import Dispatch

_MODERATE, _NONE = 1e30, 1e37  # as in survey.wgsl, where the second stands for infinity


class GpuSurveyor(Surveyor):
    def __init__(
        self, engine: Engine, device: Device, matrix: Matrix, picks: Any, faces: Vector, gap: int
    ) -> None:
        n, threads = matrix.size, HEIGHT * matrix.layout.n_slices
        self._device, self._team, self._groups = device, engine.team, summing_groups(threads)
        self.row_sums, self.flags = engine.vector(n), engine.vector(n, np.float32)
        self._faces, self._words = faces.data, (n, gap, faces.size - 1)
        self._blocks = device.buffer(8 * len(Summary._fields) * self._groups, cleared=False)
        self._arrays = {
            "pattern": matrix.pattern, "picks": picks, "values": faces.data, "blocks": self._blocks,
            "row_sums": self.row_sums.data, "flags": self.flags.data,
        }  # fmt: skip
        self._bound: dict[float, Dispatch] = {}

    @staticmethod
    def suits(matrix: Matrix) -> bool:
        rows = -(-matrix.size // (GROUP * summing_groups(matrix.size)))  # for each thread
        return matrix.dtype is np.float64 and 0 < 2 * (rows + 1) * matrix.layout.widest <= MAX_TURNS

    def write(self, array: Floats, start: int, scale: float) -> bool:
        sizes = [0.0]

        def fill(piece: Floats, part: slice) -> None:
            sizes.append(copy_measured(self._team, piece, array[part], scale))

        self._device.upload(self._faces, start, len(array), np.float64, fill)
        return all(size * scale <= _MODERATE for size in sizes)

    def survey(self, epsilon: float, scale: float) -> Summary:
        device = self._device
        if epsilon not in self._bound:
            aliases = dict.fromkeys(("Real", "Wide", "Scalar"), np.float64)
            arrays = self._arrays | {"parameters": device.block(pack(*self._words, float(epsilon)))}
            self._bound[epsilon] = device.bind("survey", aliases, (self._groups, 1), **arrays)
        device.run([self._bound[epsilon]])
        blocks = device.fetch(self._blocks, 0, len(Summary._fields) * self._groups, np.float64)
        summary = Summary.of(blocks.reshape(self._groups, -1), scale)
        lows = (low if low * scale < _NONE else np.inf for low in summary[:3])
        return Summary._make([*lows, *summary[3:]])
