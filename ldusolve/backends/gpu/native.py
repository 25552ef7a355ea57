"""The hot paths that call wgpu-native directly: binding, queueing and mapping memory.

wgpu's Python layer costs several times more for each dispatch than a small kernel takes, and
hands every readback to another thread. Only this module depends on wgpu's internals.
"""

import ctypes
import os
import time
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from wgpu.backends.wgpu_native import _api
from wgpu.backends.wgpu_native._api import libf as checked  # raises validation errors
from wgpu.backends.wgpu_native._ffi import ffi, lib


class Dispatch(NamedTuple):
    pipeline: Any
    bindings: Any
    groups: tuple[int, int]
    keep_alive: Any


class Piece(NamedTuple):
    """`size` bytes of one of wgpu's buffers."""

    memory: Any
    size: int
    start: int = 0


class Copy(NamedTuple):
    source: Any
    source_start: int
    target: Any
    target_start: int
    size: int


def dispatch(
    device: Any,
    pipeline: Any,
    layout: Any,
    pieces: Mapping[int, Piece],
    groups: tuple[int, int],
    owners: Any,
) -> Dispatch:
    """`pieces` go by their binding numbers. `owners` live as long as the dispatch."""
    entries = ffi.new("WGPUBindGroupEntry[]", len(pieces))
    for entry, (at, (memory, size, start)) in zip(entries, pieces.items(), strict=True):
        entry.binding, entry.buffer, entry.offset, entry.size = at, memory._internal, start, size
    fields = {"layout": layout._internal, "entryCount": len(pieces), "entries": entries}
    descriptor = ffi.new("WGPUBindGroupDescriptor *", fields)
    bindings = checked.wgpuDeviceCreateBindGroup(device._internal, descriptor)
    return Dispatch(pipeline._internal, ffi.gc(bindings, _release), groups, (pipeline, owners))


def _release(bindings: Any) -> None:
    if _api.libf is not None:  # as it is not in a forked child
        lib.wgpuBindGroupRelease(bindings)


def submit(
    device: Any,
    dispatches: Iterable[Dispatch] = (),
    copy: Copy | None = None,
    cleared: Iterable[Piece] = (),
) -> int:
    """Queue the clearing, the dispatches, then the copy. Returns a ticket for `map_buffer`.

    wgpu aborts the process on an invalid submission. Finishing the encoder raises first.
    """
    encoder = lib.wgpuDeviceCreateCommandEncoder(device._internal, ffi.NULL)
    try:
        for memory, size, _ in cleared:
            lib.wgpuCommandEncoderClearBuffer(encoder, memory._internal, 0, size)
        if dispatches:
            _encode(encoder, dispatches)
        if copy:
            source, start, target, *place = copy
            lib.wgpuCommandEncoderCopyBufferToBuffer(
                encoder, source._internal, start, target._internal, *place
            )
        commands = checked.wgpuCommandEncoderFinish(encoder, ffi.NULL)
    finally:
        lib.wgpuCommandEncoderRelease(encoder)
    try:
        return int(lib.wgpuQueueSubmitForIndex(device.queue._internal, 1, [commands]))
    finally:
        lib.wgpuCommandBufferRelease(commands)


def _encode(encoder: Any, dispatches: Iterable[Dispatch]) -> None:
    set_pipeline = lib.wgpuComputePassEncoderSetPipeline
    set_bindings = lib.wgpuComputePassEncoderSetBindGroup
    launch = lib.wgpuComputePassEncoderDispatchWorkgroups
    nothing = ffi.NULL
    compute = lib.wgpuCommandEncoderBeginComputePass(encoder, nothing)
    try:
        for pipeline, bindings, (across, down), _ in dispatches:
            set_pipeline(compute, pipeline)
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
    Callers hold one lock for the whole process, and `unmap` before they submit the buffer.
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
