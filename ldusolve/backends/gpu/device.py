"""One opened GPU: its buffers, its compiled kernels, and the bus to it.

Buffers are never destroyed, only dropped, so none can be submitted after its end.
"""

import os
import threading
import weakref
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import wgpu
from numpy.typing import DTypeLike, NDArray

from ...runtime.errors import BackendError
from . import native, shaders
from .native import Copy, Dispatch

GROUP = 256  # threads in a workgroup
MAX_GROUPS = 65535
RESIDENT = 1024 * GROUP  # threads, about what a large GPU holds at once

_PIECE = 8 << 20  # bytes that cross the bus at a time, while the host fills the next piece
_MIN_BYTES = 64  # a binding must hold one element at least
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


@dataclass
class _Staging:
    buffer: Any
    ticket: int  # of the last submission that uses it


class Device:
    def __init__(
        self, adapter: Any, limits: Mapping[str, int] | None = None, ordinal: int = 0
    ) -> None:
        """`ordinal` tells it from other cards of its model."""
        self.name, self.card = describe(adapter), (adapter.info["device"], ordinal)
        self.has_float64 = "shader-f64" in adapter.features
        try:
            self._device = adapter.request_device_sync(
                required_features=["shader-f64"] if self.has_float64 else [],
                required_limits=dict(limits or {}),
            )
        except RuntimeError as error:
            raise BackendError(f"{self.name} did not open; check its driver: {error}") from None
        granted = self._device.limits
        self.max_bytes = min(granted["max-storage-buffer-binding-size"], granted["max-buffer-size"])
        self.bytes_held = self.bytes_peak = self.bytes_up = self.bytes_down = 0
        self._process, self._lost = os.getpid(), False
        self._pipelines: dict[tuple[Any, ...], tuple[Any, Any, dict[str, int]]] = {}
        self._staging: dict[bool, deque[_Staging]] = {True: deque(), False: deque()}
        self._unread = self.buffer(0)
        self._unwritten = self.buffer(0)  # wgpu refuses one buffer for reading and writing

    @contextmanager
    def _using(self) -> Iterator[Any]:
        require_process(self._process)
        with _lock:
            if self._lost:
                raise BackendError(f"{self.name} was lost; restart the process")
            try:
                yield self._device
            except wgpu.GPUError as error:
                cause = " ".join(str(error).split())
                raise BackendError(f"{self.name} refused: {cause}") from None

    # Memory

    def require_room(self, size: int) -> None:
        if size > self.max_bytes:
            raise BackendError(
                f"the problem needs an array of {size:,} bytes, but the limit of {self.name} is"
                f" {self.max_bytes:,}. Use a CPU backend, or gpu-f32 to halve the size"
            )

    def buffer(self, size: int) -> Any:
        """`size` bytes of zeros, for kernels to bind as storage or as uniforms."""
        self.require_room(size)
        size = max(size, _MIN_BYTES)
        usage = _Usage.STORAGE | _Usage.UNIFORM | _Usage.COPY_SRC | _Usage.COPY_DST
        with self._using() as device:
            try:
                buffer = device.create_buffer(size=size, usage=usage)
            except wgpu.GPUError:
                raise BackendError(
                    f"{self.name} is out of memory: no room for {size:,} more bytes. Close"
                    " solvers that are no longer needed, or use a CPU backend"
                ) from None
            self.bytes_held += size
            self.bytes_peak = max(self.bytes_peak, self.bytes_held)
            weakref.finalize(buffer, self._forget, size)
        return buffer

    def _forget(self, size: int) -> None:
        self.bytes_held -= size

    def hold(self, array: NDArray[Any], size: int = 0) -> Any:
        """A new buffer with a copy of a contiguous array, and at least `size` bytes."""
        buffer, flat = self.buffer(max(size, array.nbytes)), array.ravel()
        if array.nbytes <= 65536:
            self.poke(buffer, 0, flat)
        else:
            self.upload(
                buffer, 0, len(flat), flat.dtype, lambda to, part: np.copyto(to, flat[part])
            )
        return buffer

    def poke(self, buffer: Any, start: int, array: NDArray[Any]) -> None:
        """Write a small array from element `start` on, ahead of the next submission."""
        if array.size:
            with self._using() as device:
                device.queue.write_buffer(buffer, start * array.itemsize, array)
                self.bytes_up += array.nbytes

    def upload(self, buffer: Any, start: int, count: int, dtype: DTypeLike, fill: Mover) -> None:
        """Write `count` elements from element `start` on. `fill` provides each piece."""
        width = np.dtype(dtype).itemsize
        with self._using() as device:
            for part in _pieces(count, width):
                size, staging = (part.stop - part.start) * width, self._borrow(write=True)
                fill(self._map(staging, size, dtype, write=True), part)
                native.unmap(staging.buffer)
                copy = Copy(staging.buffer, 0, buffer, (start + part.start) * width, size)
                staging.ticket = native.submit(device, copy=copy)
                self._staging[True].append(staging)
                self.bytes_up += size

    def download(self, buffer: Any, start: int, count: int, dtype: DTypeLike, drain: Mover) -> None:
        """Read `count` elements from element `start` on. `drain` receives each piece."""
        width = np.dtype(dtype).itemsize

        def request(part: slice) -> tuple[slice, int, _Staging]:
            size, staging = (part.stop - part.start) * width, self._borrow(write=False)
            copy = Copy(buffer, (start + part.start) * width, staging.buffer, 0, size)
            staging.ticket = native.submit(self._device, copy=copy)
            return part, size, staging

        with self._using():
            requests = map(request, _pieces(count, width))
            current = next(requests, None)
            while current:
                (part, size, staging), current = current, next(requests, None)
                drain(self._map(staging, size, dtype, write=False), part)
                native.unmap(staging.buffer)
                self._staging[False].append(staging)
                self.bytes_down += size

    def fetch(self, buffer: Any, start: int, count: int, dtype: DTypeLike) -> NDArray[Any]:
        array = np.empty(count, dtype)
        self.download(
            buffer, start, count, dtype, lambda piece, part: np.copyto(array[part], piece)
        )
        return array

    def _borrow(self, *, write: bool) -> _Staging:
        """A staging buffer. One that an exception leaves mapped is never given back."""
        idle = self._staging[write]
        if len(idle) >= (2 if write else 1):
            return idle.popleft()
        usage = _Usage.MAP_WRITE | _Usage.COPY_SRC if write else _Usage.MAP_READ | _Usage.COPY_DST
        buffer = self._device.create_buffer(size=_PIECE, usage=usage)
        return _Staging(buffer, native.submit(self._device))

    def _map(self, staging: _Staging, size: int, dtype: DTypeLike, *, write: bool) -> NDArray[Any]:
        memory = native.map_buffer(self._device, staging.buffer, size, staging.ticket, write=write)
        if memory is None:
            self._lost = True
            raise BackendError(f"{self.name} was lost; restart the process")
        return np.frombuffer(memory, dtype)

    # Kernels

    def bind(
        self, kernel: str, aliases: Mapping[str, type[np.number]], groups: int, /, **buffers: Any
    ) -> Dispatch:
        """A dispatch of kernels/`kernel`.wgsl. Buffers go by their names there.

        An input that the kernel will not touch is None, and such an output is `unwritten`.
        """
        key = kernel, *aliases.items()
        with self._using() as device:
            if key not in self._pipelines:
                code = shaders.source(kernel, aliases)
                stage = {"module": device.create_shader_module(code=code), "entry_point": "main"}
                pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
                layout = pipeline.get_bind_group_layout(0)
                self._pipelines[key] = pipeline, layout, shaders.bindings(code)
            pipeline, layout, numbers = self._pipelines[key]
            bound = {number: buffers[name] or self._unread for name, number in numbers.items()}
            return native.dispatch(device, pipeline, layout, bound, groups)

    @property
    def unwritten(self) -> Any:
        return self._unwritten

    @property
    def kernels_compiled(self) -> int:
        return len(self._pipelines)

    def submit(self, dispatches: Sequence[Dispatch], clear: Any = None) -> None:
        """Queue the dispatches, after zeroing the start of the buffer `clear`."""
        with self._using() as device:
            copy = None if clear is None else Copy(self._unread, 0, clear, 0, 16)
            native.submit(device, dispatches, copy)

    def wait(self) -> None:
        with self._using() as device:
            native.submit(device)
            native.wait(device)


def _pieces(count: int, width: int) -> list[slice]:
    step = _PIECE // width
    return [slice(start, min(start + step, count)) for start in range(0, count, step)]


def pack(*words: float) -> NDArray[np.uint32]:
    """A uniform block: floats become f32, and the rest u32."""
    bits = [np.float32(word).view(np.uint32) if isinstance(word, float) else word for word in words]
    return np.array(bits, np.uint32)
