"""One opened GPU: its buffers and its compiled kernels, for one thread at a time."""

import os
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import wgpu
from numpy.typing import DTypeLike, NDArray

from ...runtime.arrays import copy_words
from ...runtime.errors import BackendError
from ...runtime.team import Team
from . import native, shaders
from .memory import MIN_BYTES, Buffer, Memory
from .native import Copy, Dispatch, Launch
from .nvidia import Card
from .queue import STAGED, Access, Queue

GROUP = 256  # threads in a workgroup
MAX_GROUPS = 65535
MAX_TURNS = 50_000  # of one thread's loops; Mesa silently ends a shader after 65,535
RESIDENT = 1024 * GROUP  # threads, about what a large GPU holds at once

_SPIN = 0.01  # seconds of polling before a wait sleeps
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


@cache
def this_process() -> int:
    return os.getpid()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=this_process.cache_clear)


def require_process(process: int) -> None:
    if this_process() != process:
        raise BackendError(
            "a forked process cannot use the GPU that its parent opened. Start it with"
            " multiprocessing's 'spawn' method, or use a CPU backend"
        )


class _Turn:
    """Gives wgpu's device to one thread at a time, and turns its errors into ours."""

    def __init__(self, device: Any, name: str) -> None:
        self._device, self._name, self._process, self._is_lost = device, name, os.getpid(), False

    def __enter__(self) -> Any:
        require_process(self._process)
        if self._is_lost:
            raise self.lose()
        _lock.acquire()
        return self._device

    def lose(self) -> BackendError:
        self._is_lost = True
        return BackendError(f"{self._name} was lost; restart the process")

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        _lock.release()
        if error and isinstance(error, wgpu.GPUError):
            raise BackendError(f"{self._name} refused: {' '.join(str(error).split())}") from None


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
        self.is_discrete = adapter.info["adapter_type"] == "DiscreteGPU"
        self._using = _Turn(self._device, self.name)
        self.is_software = adapter.info["adapter_type"] == "CPU"
        spin = 0.0 if self.is_software else _SPIN
        self._queue = Queue(self._device, spin, self._using.lose)
        self.memory = Memory(self._device, self.name, _lock, self._queue.wait)
        self.counts = self._queue.counts
        self._pipelines: dict[tuple[Any, ...], tuple[Any, Any, list[tuple[int, str, int]]]] = {}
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
            buffer = self.memory.buffer(size)
            self.counts["buffers"] += 1
            if cleared:
                self._queue.add(*buffer.pieces)
            return buffer

    def clear(self, buffer: Buffer) -> None:
        with self._using:
            self._queue.add(*buffer.pieces)

    def block(self, data: bytes) -> Buffer:
        """A few bytes that kernels only read."""
        with self._using:
            return self._queue.blocks.add(data)

    def hold(self, array: NDArray[Any], team: Team = Team(), size: int = 0) -> Buffer:  # noqa: B008
        """A new buffer with a copy of a contiguous array, and at least `size` bytes."""
        words = array.ravel().view(np.uint32)
        size = max(size, words.nbytes, MIN_BYTES)
        buffer = self.buffer(size, cleared=size > words.nbytes)
        self.upload(
            buffer, 0, len(words), np.uint32, lambda to, part: copy_words(team, to, words[part])
        )
        return buffer

    def poke(self, buffer: Buffer, start: int, array: NDArray[Any]) -> None:
        """Write a small array from element `start` on."""
        self.upload(buffer, start, len(array), array.dtype, lambda to, at: np.copyto(to, array[at]))

    def upload(self, buffer: Buffer, start: int, count: int, dtype: DTypeLike, fill: Mover) -> None:
        """Write `count` elements from element `start` on. `fill` provides each run of them."""
        width = np.dtype(dtype).itemsize
        with self._using:
            for memory, offset, part in buffer.spans(start, count, width, STAGED):
                size = (part.stop - part.start) * width
                self._queue.upload(memory, offset, size, _on_bytes(fill, part, dtype))

    def download(
        self, buffer: Buffer, start: int, count: int, dtype: DTypeLike, drain: Mover
    ) -> None:
        """Read `count` elements from element `start` on. `drain` receives each run of them."""
        width, queue = np.dtype(dtype).itemsize, self._queue
        with self._using:
            requests = (
                (queue.request(memory, offset, (part.stop - part.start) * width), part)
                for memory, offset, part in buffer.spans(start, count, width, STAGED)
            )
            current = next(requests, None)
            while current:
                (staging, part), current = current, next(requests, None)
                queue.submit()  # the next run crosses the bus while the host takes this one
                queue.receive(staging, _on_bytes(drain, part, dtype))

    def copy(self, source: Buffer, start: int, target: Buffer, place: int, size: int) -> None:
        """Between buffers of one piece, in bytes."""
        ((giver, *_),), ((taker, *_),) = source.pieces, target.pieces
        with self._using:
            self._queue.add(Copy(giver, start, taker, place, size))

    def fetch(self, buffer: Buffer, start: int, count: int, dtype: DTypeLike) -> NDArray[Any]:
        array = np.empty(count, dtype)
        self.download(buffer, start, count, dtype, lambda piece, at: np.copyto(array[at], piece))
        return array

    # Kernels

    def bind(
        self, kernel: str, aliases: shaders.Aliases, groups: tuple[int, int],
        wide: tuple[str, ...] = (), /, **buffers: Any,
    ) -> Dispatch:  # fmt: skip
        """A dispatch of kernels/`kernel`.wgsl. Buffers go by their names there.

        An input that the kernel will not touch is None, and such an output is `unwritten`.
        """
        split = {
            n: len(each.pieces) for n, each in buffers.items() if each and len(each.pieces) > 1
        }
        key = kernel, wide, *aliases.items(), *split.items()
        with self._using as device:
            if (compiled := self._pipelines.get(key)) is None:
                code = shaders.source(kernel, aliases, split, wide)
                self.memory.require_bindings(code.count("var<storage"))
                stage = {"module": native.shader_module(device, code), "entry_point": "main"}
                pipeline = device.create_compute_pipeline(layout="auto", compute=stage)
                names = [(at, *name) for at, name in shaders.bindings(code).items()]
                compiled = self._pipelines[key] = pipeline, pipeline.get_bind_group_layout(0), names
            (pipeline, layout, names), unread = compiled, self._unread
            pieces = [(at, (buffers[name] or unread).pieces[piece]) for at, name, piece in names]
            self.counts["bind groups"] += 1
            launch = Launch(pipeline, native.bind_group(device, layout, pieces), groups)
            return Dispatch(launch, buffers)

    @property
    def unwritten(self) -> Buffer:
        return self._unwritten

    @property
    def kernels_compiled(self) -> int:
        return len(self._pipelines)

    def run(self, dispatches: Sequence[Dispatch]) -> None:
        """Queue them."""
        with self._using:
            self._queue.launch([each.launch for each in dispatches])

    def submit(self) -> None:
        """Let the device start on all that is queued."""
        with self._using:
            self._queue.submit()

    def wait(self) -> None:
        with self._using:
            self._queue.wait()


def _on_bytes(move: Mover, part: slice, dtype: DTypeLike) -> Access:
    return lambda memory: move(np.frombuffer(memory, dtype), part)
