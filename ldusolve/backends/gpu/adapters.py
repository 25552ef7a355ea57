"""Finds the GPUs, and opens each at most once."""

import os
import threading
from functools import cache
from typing import Any

import wgpu

from ...errors import BackendError
from .device import Device, describe, require_process

_KINDS = ("DiscreteGPU", "IntegratedGPU", "VirtualGPU", "Unknown", "CPU")  # best first
_lock = threading.Lock()
_process = os.getpid()


def list_adapters() -> list[Any]:
    """The adapters, best first: hardware before software, and OpenGL last among equals."""
    require_process(_process)
    with _lock:
        return _enumerate()


@cache
def _enumerate() -> list[Any]:
    def rank(adapter: Any) -> tuple[int, bool]:
        return _KINDS.index(adapter.info["adapter_type"]), adapter.info["backend_type"] == "OpenGL"

    return sorted(wgpu.gpu.enumerate_adapters_sync(), key=rank)


def open_device(wanted: int | str | None) -> Device:
    """The device of the adapter with this number, or with this in its name, or of the best."""
    if isinstance(wanted, bool) or not isinstance(wanted, int | str | None):
        raise ValueError(f"adapter must be a number or part of a name, not {wanted!r}")
    names = [describe(adapter) for adapter in list_adapters()]
    if not names:
        raise BackendError(
            "no GPU adapter was found. Install your GPU's Vulkan driver and the Vulkan loader"
            " (on Debian: libvulkan1), or use backend='auto'"
        )
    for number, name in enumerate(names):
        if wanted in (None, number) or (isinstance(wanted, str) and wanted.lower() in name.lower()):
            with _lock:
                return _open(number)
    listing = "; ".join(f"{number}: {name}" for number, name in enumerate(names))
    raise BackendError(f"no GPU adapter matches {wanted!r}. Choose from {listing}")


@cache
def _open(number: int) -> Device:
    return Device(_enumerate()[number])
