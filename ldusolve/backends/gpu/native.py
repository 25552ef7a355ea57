"""The hot paths that call wgpu-native directly: binding, queueing and mapping memory.

wgpu's Python layer costs several times more for each dispatch than a small kernel takes, and
hands every readback to another thread. Only this module depends on wgpu's internals.
"""

import ctypes
import itertools
import os
import struct
import time
from collections.abc import Iterable
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from wgpu import GPUError

from ...runtime.errors import BackendError
from ...runtime.foreign import call
from ...runtime.inputs import Words
from ...runtime.jit import kernel

try:
    from wgpu.backends.wgpu_native import _api
    from wgpu.backends.wgpu_native._api import libf as checked  # raises validation errors
    from wgpu.backends.wgpu_native._ffi import ffi, lib
except OSError as error:
    raise BackendError(f"wgpu's library does not load on this system: {error}") from None

_ENTRIES, _DESCRIPTOR, _ADDRESS = map(
    ffi.typeof, ("WGPUBindGroupEntry[]", "WGPUBindGroupDescriptor *", "intptr_t")
)
_CHECKS = 1  # WGPUShaderRuntimeChecks_BoundsChecks alone
_WORDS = struct.Struct("4q")


class Launch:
    """A pipeline, its bindings and its workgroups, as the words that `_launch` reads."""

    __slots__ = "_kept", "groups", "words"

    def __init__(self, pipeline: Any, bindings: Any, groups: tuple[int, int]) -> None:
        self._kept, self.groups = (pipeline, bindings), groups[0] * groups[1]
        self.words = _WORDS.pack(_address(pipeline._internal), _address(bindings), *groups)


def _address(pointer: Any) -> int:
    return int(ffi.cast(_ADDRESS, pointer))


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


def shader_module(device: Any, code: str) -> Any:
    """Our loops end by themselves. wgpu would count their turns, so that none is unrolled."""
    text = ffi.new("char[]", encoded := code.encode())
    chain = ffi.NULL, lib.WGPUSType_ShaderSourceWGSL
    source = ffi.new("WGPUShaderSourceWGSL *", (chain, (text, len(encoded))))
    descriptor = ffi.new("WGPUShaderModuleDescriptor *", (ffi.cast("void *", source),))
    module = checked.wgpuDeviceCreateShaderModuleTrusted(device._internal, descriptor, _CHECKS)
    return _api.GPUShaderModule("", module, device)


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


_STEPS = tuple(
    _address(getattr(lib, f"wgpuComputePassEncoder{step}"))
    for step in ("SetPipeline", "SetBindGroup", "DispatchWorkgroups")
)


def _encode_pass(encoder: Any, launches: Iterable[Launch]) -> None:
    words = np.frombuffer(b"".join([each.words for each in launches]), np.int64)
    compute = lib.wgpuCommandEncoderBeginComputePass(encoder, ffi.NULL)
    try:
        _launch(_STEPS, _address(compute), words)
        lib.wgpuComputePassEncoderEnd(compute)
    finally:
        lib.wgpuComputePassEncoderRelease(compute)


@kernel
def _launch(steps: tuple[int, ...], compute: int, words: Words) -> None:
    (set_pipeline, set_bindings, launch), zero, one = steps, np.int64(0), np.int64(1)
    for at in range(0, len(words), 4):
        if not at or words[at] != words[at - 4]:
            call(set_pipeline, (compute, words[at]))
        call(set_bindings, (compute, zero, words[at + 1], zero, zero))
        call(launch, (compute, words[at + 2], words[at + 3], one))


def write(device: Any, memory: Any, offset: int, array: Any) -> None:
    """Copy a contiguous array, ahead of the next submission."""
    queue, data = device.queue._internal, ffi.from_buffer(array)
    checked.wgpuQueueWriteBuffer(queue, memory._internal, offset, data, len(data))


_statuses: list[int] = []  # of the present request
_requests = [0]  # its number. One that Ctrl-C has left behind may be answered during a later one
_interrupts: list[BaseException] = []  # cffi would swallow a Ctrl-C inside the callback


def _mapped(status: int, _: Any, request: Any, __: Any) -> None:
    if _address(request) == _requests[0]:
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
    _requests[0] += 1
    _statuses.clear()
    _on_mapped.userdata1 = ffi.cast("void *", _requests[0])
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
