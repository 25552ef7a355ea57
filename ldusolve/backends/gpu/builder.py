"""Runs a set-up's kernels on a GPU."""

from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ...program.builder import Builder, Scan
from ...runtime.inputs import require_size
from ...runtime.jit import Ranged
from ...runtime.team import Team
from .blocks import pack
from .device import GROUP, MAX_TURNS, Device, groups_for
from .memory import Buffer
from .native import Dispatch

LEAST_ROWS = 2000  # below this, the host is done before a GPU's totals have come back

_BINDINGS = 14  # the most arrays that a kernel has
_SHARES, _SCANS = 1024, 3  # as in scan.wgsl


class DeviceArray:
    def __init__(self, builder: "GpuBuilder", buffer: Buffer, size: int, dtype: DTypeLike) -> None:
        self._builder, self.buffer, self._size, self.dtype = builder, buffer, size, np.dtype(dtype)
        self._copy: NDArray[Any] | None = None

    def __len__(self) -> int:
        return self._size

    @property
    def nbytes(self) -> int:
        return self._size * self.dtype.itemsize

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        if self._copy is None:
            self._copy = self._builder.device.fetch(self.buffer, 0, self._size, self.dtype)
        return np.array(self._copy, dtype, copy=copy)


class GpuBuilder(Builder):
    is_host = False

    def __init__(self, device: Device, team: Team) -> None:
        super().__init__(team)
        self.device = device
        self._bound: dict[tuple[Any, ...], Dispatch] = {}  # so that a repeat binds nothing

    @cached_property
    def _spares(self) -> list[Buffer]:
        """For the results of scans that are not made."""
        return [self.device.buffer(0, cleared=False) for _ in range(_SCANS - 1)]

    def suits(self, rows: int, entries: int, turns: int) -> bool:
        memory = self.device.memory
        # Padding can double an array of entries.
        has_bindings = _BINDINGS * memory.count_pieces(8 * (rows + entries)) <= memory.bindings
        return rows >= LEAST_ROWS and turns <= MAX_TURNS and has_bindings

    def empty(self, size: int, dtype: type[np.number] = np.uint32) -> DeviceArray:
        return DeviceArray(self, self.device.buffer(4 * size, cleared=False), size, dtype)

    def hold(self, array: Any) -> DeviceArray:
        if isinstance(array, DeviceArray):
            return array
        return DeviceArray(self, self.device.hold(array, self.team), len(array), array.dtype)

    def run(self, kernel: Ranged, count: int, *args: Any, rows: int = 0) -> None:
        """Every scalar goes into `Parameters`, in order, even one that only the host needs."""
        words, buffers = [count], dict[str, Buffer | None]()
        real: type[np.number] = np.float32
        for name, each in zip(kernel.arguments, args, strict=True):
            if hasattr(each, "__len__"):
                buffers[name] = self.hold(each).buffer
                real = np.float64 if each.dtype.itemsize == 8 else real
            else:
                words.append(each)
        self._dispatch(kernel.name, real, (groups_for(count), 1), tuple(words), buffers)

    def scan(self, *lengths: Any) -> list[Scan]:
        count, tile, spare = len(lengths[0]), 4 * GROUP, _SCANS - len(lengths)
        share = tile * max(4, -(-count // (tile * _SHARES)))
        shares = self.empty(2 * _SCANS * (1 + _SHARES))
        scanned = [self.empty(count + 1) for _ in lengths]
        given = [*(self.hold(each).buffer for each in lengths), *[None] * spare]
        made = [*(each.buffer for each in scanned), *self._spares[:spare]]
        buffers = {f"lengths_{k}": each for k, each in enumerate(given)} | {"shares": shares.buffer}
        buffers |= {f"offsets_{k}": each for k, each in enumerate(made)}
        groups = max(1, -(-count // share)), len(lengths)
        for writes in (False, True) if count > share else (True,):
            self._dispatch("scan", np.float32, groups, (count, share, writes), buffers)
        self.forget()
        results = self.device.fetch(shares.buffer, 0, 2 * len(lengths), np.uint32)
        totals, longest = results[::2].tolist(), results[1::2].tolist()
        require_size(max(totals))
        return list(map(Scan, scanned, totals, longest))

    def _dispatch(
        self, name: str, real: type[np.number], groups: tuple[int, int],
        words: tuple[float, ...], buffers: dict[str, Buffer | None],
    ) -> None:  # fmt: skip
        device, kernel = self.device, f"set_up/{name}"
        if (key := (name, words, *buffers.values())) not in self._bound:
            buffers = buffers | {"parameters": device.block(pack(*words))}
            self._bound[key] = device.bind(kernel, {"Real": real}, groups, **buffers)
        device.run([self._bound[key]])

    def forget(self) -> None:
        """Let go of the arrays that kernels have been bound to."""
        self._bound = {}
