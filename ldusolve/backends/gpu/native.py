"""The hot paths that call wgpu-native directly: binding, queueing and mapping memory.

wgpu's Python layer costs several times more for each dispatch than a small kernel takes, and
hands every readback to another thread. Only this module depends on wgpu's internals.
"""

import ctypes
import itertools
import os
import time
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

from wgpu import GPUError
from wgpu.backends.wgpu_native import _api
from wgpu.backends.wgpu_native._api import libf as checked  # raises validation errors
from wgpu.backends.wgpu_native._ffi import ffi, lib

_ENTRIES, _DESCRIPTOR = map(ffi.typeof, ("WGPUBindGroupEntry[]", "WGPUBindGroupDescriptor *"))


class Launch(NamedTuple):
    pipeline: Any
    bindings: Any
    across: int  # workgroups, like the next
    down: int


class Dispatch(NamedTuple):
    """A launch, and the buffers that nobody else may have while it can be queued."""

    launch: Launch
    owners: Any


class Piece(NamedTuple):
    """`size` bytes of one of wgpu's buffers. As a command, it zeroes them."""

    memory: Any
    size: int
    start: int = 0


class Copy(NamedTuple):
    source: Any
    source_start: int
    target: Any
    target_start: int
    size: int


Command: TypeAlias = Launch | Copy | Piece


def bind_group(device: Any, layout: Any, pieces: Iterable[tuple[int, Piece]]) -> Any:
    """`pieces` go by their binding numbers."""
    nothing = ffi.NULL
    fields = [(nothing, at, memory._internal, start, size) for at, (memory, size, start) in pieces]
    entries = ffi.new(_ENTRIES, fields)
    descriptor = ffi.new(_DESCRIPTOR, (nothing, (), layout._internal, len(fields), entries))
    return ffi.gc(checked.wgpuDeviceCreateBindGroup(device._internal, descriptor), _release)


def _release(bindings: Any) -> None:
    if _api.libf is not None:  # as it is not in a forked child
        lib.wgpuBindGroupRelease(bindings)


def submit(device: Any, commands: list[Command], mapped: list[Any]) -> int:
    """Unmap those buffers, and run the commands. Returns a ticket for `map_buffer`.

    Each list is emptied in one step with its call, where Ctrl-C cannot come between them: no
    command is lost or runs twice.
    """
    while mapped:
        memory = mapped[-1]._internal
        del mapped[-1]
        lib.wgpuBufferUnmap(memory)
    encoder, queue = lib.wgpuDeviceCreateCommandEncoder(device._internal, ffi.NULL), device.queue
    try:
        _encode(encoder, taken := commands[:])
        # wgpu aborts the process on an invalid submission. Finishing the encoder raises first.
        encoded = checked.wgpuCommandEncoderFinish(encoder, ffi.NULL)
    except GPUError:
        commands.clear()
        raise
    finally:
        lib.wgpuCommandEncoderRelease(encoder)
    try:
        del commands[: len(taken)]
        return int(lib.wgpuQueueSubmitForIndex(queue._internal, 1, [encoded]))
    finally:
        lib.wgpuCommandBufferRelease(encoded)


def _encode(encoder: Any, commands: list[Any]) -> None:
    for kind, run in itertools.groupby(commands, type):
        if kind is Launch:
            _encode_pass(encoder, run)
        elif kind is Copy:
            for source, start, target, place, size in run:
                lib.wgpuCommandEncoderCopyBufferToBuffer(
                    encoder, source._internal, start, target._internal, place, size
                )
        else:
            for memory, size, start in run:
                lib.wgpuCommandEncoderClearBuffer(encoder, memory._internal, start, size)


def _encode_pass(encoder: Any, launches: Iterable[Launch]) -> None:
    set_pipeline = lib.wgpuComputePassEncoderSetPipeline
    set_bindings = lib.wgpuComputePassEncoderSetBindGroup
    launch = lib.wgpuComputePassEncoderDispatchWorkgroups
    nothing = ffi.NULL
    compute = lib.wgpuCommandEncoderBeginComputePass(encoder, nothing)
    try:
        for pipeline, bindings, across, down in launches:
            set_pipeline(compute, pipeline._internal)
            set_bindings(compute, 0, bindings, 0, nothing)
            launch(compute, across, down, 1)
        lib.wgpuComputePassEncoderEnd(compute)
    finally:
        lib.wgpuComputePassEncoderRelease(compute)


def write(device: Any, memory: Any, offset: int, array: Any) -> None:
    """Copy a contiguous array, ahead of the next submission."""
    queue, data = device.queue._internal, ffi.from_buffer(array)
    checked.wgpuQueueWriteBuffer(queue, memory._internal, offset, data, len(data))


_statuses: list[int] = []
_interrupts: list[BaseException] = []  # cffi would swallow a Ctrl-C inside the callback


def _mapped(status: int, *_: Any) -> None:
    _statuses.append(status)


_on_mapped = ffi.new("WGPUBufferMapCallbackInfo *")
_callback = ffi.callback(
    "void(WGPUMapAsyncStatus, WGPUStringView, void *, void *)",
    _mapped,
    onerror=lambda _, error, __: _interrupts.append(error),
)
_on_mapped.mode, _on_mapped.callback = lib.WGPUCallbackMode_AllowProcessEvents, _callback


def map_buffer(
    device: Any, buffer: Any, size: int, ticket: int, *, write: bool, spin: float
) -> Any | None:
    """Wait for the buffer's last submission and map it. None means that the device is lost.

    It polls for `spin` seconds before it sleeps, because waking takes longer than many a wait.
    Callers hold one lock for the whole process, and never submit a buffer that is mapped.
    """
    _statuses.clear()
    mode = lib.WGPUMapMode_Write if write else lib.WGPUMapMode_Read
    lib.wgpuBufferMapAsync(buffer._internal, mode, 0, size, _on_mapped[0])
    until = time.perf_counter() + spin
    while not _statuses and not _interrupts and time.perf_counter() < until:
        lib.wgpuDevicePoll(device._internal, False, ffi.NULL)
    if not _statuses:
        lib.wgpuDevicePoll(device._internal, True, [ticket])
    if _interrupts:
        raise _interrupts.pop()
    if _statuses[-1:] != [lib.WGPUMapAsyncStatus_Success]:
        return None
    return ffi.buffer(lib.wgpuBufferGetMappedRange(buffer._internal, 0, size), size)


def unmap(buffer: Any) -> None:
    lib.wgpuBufferUnmap(buffer._internal)


def wait(device: Any) -> None:
    """Wait for all queued work, and free the memory of dropped buffers."""
    lib.wgpuDevicePoll(device._internal, True, ffi.NULL)


def _abandon() -> None:
    """Keep a forked child from tearing down its parent's GPU, whose threads it lacks."""
    _api.libf = None  # releasing an object would hang
    libc = ctypes.CDLL(None)
    if hasattr(libc, "on_exit"):  # a driver's exit handler would crash, so leave before it runs
        libc.on_exit(libc._exit, None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon)
