"""One opened GPU: its buffers, its compiled kernels, and the bus to it."""

import itertools
import os
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import wgpu
from numpy.typing import DTypeLike, NDArray

from ...runtime.arrays import copy_words
from ...runtime.errors import BackendError
from ...runtime.team import Team
from . import native, shaders
from .blocks import Blocks
from .memory import MIN_BYTES, Buffer, Memory
from .native import Copy, Dispatch
from .nvidia import Card

GROUP = 256  # threads in a workgroup
MAX_GROUPS = 65535
RESIDENT = 1024 * GROUP  # threads, about what a large GPU holds at once

_STAGED = 8 << 20  # bytes that cross the bus at a time, while the host fills the next ones
_SPIN = 0.01  # seconds of polling before a wait sleeps
_POKED = 65536  # bytes, up to which wgpu's own staging is quicker
_Usage = wgpu.BufferUsage
_lock = threading.RLock()

Mover = Callable[[NDArray[Any], slice], None]  # copies between a staged piece and that range


def groups_for(size: int, most: int = MAX_GROUPS) -> int:
    """Workgroups that stride over `size` items in equal shares."""
    needed = max(1, -(-size // GROUP))
    return -(-needed // -(-needed // most))


def summing_groups(size: int) -> int:
    """The same for a kernel that leaves a partial in each."""
    return groups_for(size, RESIDENT // GROUP)


def describe(adapter: Any) -> str:
    info = adapter.info
    software = ", software" if info["adapter_type"] == "CPU" else ""
    return f"{info['device']} on {info['backend_type']}{software}"


def require_process(process: int) -> None:
    if os.getpid() != process:
        raise BackendError(
            "a forked process cannot use the GPU that its parent opened. Start it with"
            " multiprocessing's 'spawn' method, or use a CPU backend"
        )


class _Turn:
    """Gives wgpu's device to one thread at a time, and turns its errors into ours."""

    def __init__(self, device: Any, name: str) -> None:
        self._device, self._name, self._process, self.is_lost = device, name, os.getpid(), False

    def __enter__(self) -> Any:
        require_process(self._process)
        if self.is_lost:
            raise BackendError(f"{self._name} was lost; restart the process")
        _lock.acquire()
        return self._device

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        _lock.release()
        if isinstance(error, wgpu.GPUError):
            raise BackendError(f"{self._name} refused: {' '.join(str(error).split())}") from None


@dataclass
class _Staging:
    buffer: Any
    ticket: int  # of the last submission that uses it


class Device:
    def __init__(
        self, adapter: Any, limits: Mapping[str, int] | None = None, card: Card | None = None
    ) -> None:
        """`card` is given if it is NVIDIA's."""
        self.name, self.card = describe(adapter), card
        self.has_float64 = "shader-f64" in adapter.features
        try:
            self._device = adapter.request_device_sync(
                required_features=["shader-f64"] if self.has_float64 else [],
                required_limits=dict(limits or {}),
            )
        except RuntimeError as error:
            raise BackendError(f"{self.name} did not open; check its driver: {error}") from None
        self.memory = Memory(self._device, self.name, _lock)
        self._blocks = Blocks(self.memory)
        self._spin = 0.0 if adapter.info["adapter_type"] == "CPU" else _SPIN
        self.bytes_up = self.bytes_down = 0
        self._using = _Turn(self._device, self.name)
        self._pipelines: dict[tuple[Any, ...], tuple[Any, Any, dict[int, tuple[str, int]]]] = {}
        self._staging: dict[bool, deque[_Staging]] = {True: deque(), False: deque()}
        self._unread = self.buffer(0)
        self._unwritten = self.buffer(0)  # wgpu refuses one buffer for reading and writing

    # Memory

    def require_room(self, arrays: Sequence[int], total: int) -> None:
        """For `total` bytes, and for a kernel that binds arrays of these sizes."""
        self.memory.require_bindings(sum(max(self.memory.count_pieces(n), 1) for n in arrays))
        with self._using:
            self.memory.require_room(total)

    def buffer(self, size: int, *, cleared: bool = True) -> Buffer:
        """`size` bytes of zeros, for kernels to bind as storage or as uniforms."""
        with self._using:
            return self.memory.buffer(size, cleared=cleared)

    def block(self, data: bytes) -> Buffer:
        """A few bytes that kernels only read."""
        with self._using:
            return self._blocks.add(data)

    def hold(self, array: NDArray[Any], team: Team = Team(), size: int = 0) -> Buffer:  # noqa: B008
        """A new buffer with a copy of a contiguous array, and at least `size` bytes."""
        flat = array.ravel()
        if flat.nbytes < MIN_BYTES:
            flat = np.frombuffer(flat.tobytes().ljust(MIN_BYTES, b"\0"), flat.dtype)
        buffer, words = (
            self.buffer(max(size, flat.nbytes), cleared=size > flat.nbytes),
            flat.view(np.uint32),
        )
        if flat.nbytes <= _POKED:
            self.poke(buffer, 0, flat)
        else:
            self.upload(
                buffer, 0, len(words), np.uint32, lambda to, part: copy_words(team, to, words[part])
            )
        return buffer

    def poke(self, buffer: Buffer, start: int, array: NDArray[Any]) -> None:
        """Write a small array from element `start` on, ahead of the next submission."""
        with self._using as device:
            for memory, offset, part in buffer.spans(start, len(array), array.itemsize, _STAGED):
                if memory in self.memory.uncleared:
                    self._submit()
                native.write(device, memory, offset, array[part])
            self.bytes_up += array.nbytes

    def upload(self, buffer: Buffer, start: int, count: int, dtype: DTypeLike, fill: Mover) -> None:
        """Write `count` elements from element `start` on. `fill` provides each run of them."""
        width = np.dtype(dtype).itemsize
        with self._using:
            for memory, offset, part in buffer.spans(start, count, width, _STAGED):
                size, staging = (part.stop - part.start) * width, self._borrow(write=True)
                fill(self._map(staging, size, dtype, write=True), part)
                native.unmap(staging.buffer)
                staging.ticket = self._submit(copy=Copy(staging.buffer, 0, memory, offset, size))
                self._staging[True].append(staging)
                self.bytes_up += size

    def download(
        self, buffer: Buffer, start: int, count: int, dtype: DTypeLike, drain: Mover,
        after: Sequence[Dispatch] = (),
    ) -> None:  # fmt: skip
        """Read `count` elements from element `start` on. `drain` receives each run of them."""
        width = np.dtype(dtype).itemsize

        def request(memory: Any, offset: int, part: slice) -> tuple[slice, int, _Staging]:
            size, staging = (part.stop - part.start) * width, self._borrow(write=False)
            copy = Copy(memory, offset, staging.buffer, 0, size)
            staging.ticket = self._submit(() if part.start else after, copy)
            return part, size, staging

        with self._using:
            requests = itertools.starmap(request, buffer.spans(start, count, width, _STAGED))
            current = next(requests, None)
            while current:
                (part, size, staging), current = current, next(requests, None)
                drain(self._map(staging, size, dtype, write=False), part)
                native.unmap(staging.buffer)
                self._staging[False].append(staging)
                self.bytes_down += size

    def copy(self, source: Buffer, start: int, target: Buffer, place: int, size: int) -> None:
        """Between buffers of one piece, in bytes."""
        ((giver, *_),), ((taker, *_),) = source.pieces, target.pieces
        with self._using:
            self._submit(copy=Copy(giver, start, taker, place, size))

    def fetch(
        self,
        buffer: Buffer,
        start: int,
        count: int,
        dtype: DTypeLike,
        after: Sequence[Dispatch] = (),
    ) -> NDArray[Any]:
        array = np.empty(count, dtype)
        self.download(
            buffer, start, count, dtype, lambda piece, part: np.copyto(array[part], piece), after
        )
        return array

    def _borrow(self, *, write: bool) -> _Staging:
        """A staging buffer. One that an exception leaves mapped is never given back."""
        idle = self._staging[write]
        if len(idle) >= (2 if write else 1):
            return idle.popleft()
        usage = _Usage.MAP_WRITE | _Usage.COPY_SRC if write else _Usage.MAP_READ | _Usage.COPY_DST
        buffer = self._device.create_buffer(size=_STAGED, usage=usage)
        return _Staging(buffer, self._submit())

    def _map(self, staging: _Staging, size: int, dtype: DTypeLike, *, write: bool) -> NDArray[Any]:
        memory = native.map_buffer(
            self._device, staging.buffer, size, staging.ticket, write=write, spin=self._spin
        )
        if memory is None:
            self._using.is_lost = True
            raise BackendError(f"{self.name} was lost; restart the process")
        return np.frombuffer(memory, dtype)

    # Kernels

    def bind(
        self, kernel: str, aliases: Mapping[str, type[np.number]], groups: tuple[int, int],
        wide: tuple[str, ...] = (), /, **buffers: Any,
    ) -> Dispatch:  # fmt: skip
        """A dispatch of kernels/`kernel`.wgsl. Buffers go by their names there.

        An input that the kernel will not touch is None, and such an output is `unwritten`.
        """
        bound = {name: buffer or self._unread for name, buffer in buffers.items()}
        split = {name: len(each.pieces) for name, each in bound.items() if len(each.pieces) > 1}
        key = kernel, wide, *aliases.items(), *split.items()
        with self._using as device:
            if key not in self._pipelines:
                code = shaders.source(kernel, aliases, split, wide)
                self.memory.require_bindings(code.count("var<storage"))
                stage = {"module": device.create_shader_module(code=code), "entry_point": "main"}
                pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
                layout = pipeline.get_bind_group_layout(0)
                self._pipelines[key] = pipeline, layout, shaders.bindings(code)
            pipeline, layout, numbers = self._pipelines[key]
            pieces = {at: bound[name].pieces[piece] for at, (name, piece) in numbers.items()}
            return native.dispatch(device, pipeline, layout, pieces, groups, bound)

    @property
    def unwritten(self) -> Buffer:
        return self._unwritten

    @property
    def kernels_compiled(self) -> int:
        return len(self._pipelines)

    def submit(self, dispatches: Sequence[Dispatch], clear: Buffer | None = None) -> None:
        """Queue the dispatches, after zeroing the buffer `clear`."""
        with self._using:
            if clear:
                self.memory.uncleared[clear.pieces[0].memory] = clear.pieces[0]
            self._submit(dispatches)

    def wait(self) -> None:
        with self._using as device:
            self._submit()
            native.wait(device)

    def _submit(self, dispatches: Sequence[Dispatch] = (), copy: Copy | None = None) -> int:
        for (memory, _, start), data in self._blocks.writes():
            native.write(self._device, memory, start, data)
        ticket = native.submit(self._device, dispatches, copy, self.memory.uncleared.values())
        self.memory.uncleared = {}
        return ticket
