"""Finds the GPUs, and opens each at most once."""

import os
import threading
from functools import cache
from typing import Any

import wgpu

from ...runtime.errors import BackendError
from . import nvidia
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
    return sorted(wgpu.gpu.enumerate_adapters_sync(), key=_grade)


def _grade(adapter: Any) -> tuple[int, bool]:
    return _KINDS.index(adapter.info["adapter_type"]), adapter.info["backend_type"] == "OpenGL"


def best_adapters(wanted: int | str | None) -> list[int]:
    """The adapter with this number, or the best with this in its name, or that are granted."""
    if isinstance(wanted, bool) or not isinstance(wanted, int | str | None):
        raise ValueError(f"adapter must be a number or part of a name, not {wanted!r}")
    names = [describe(adapter) for adapter in list_adapters()]
    if not names:
        raise BackendError(
            "no GPU adapter was found. Install your GPU's Vulkan driver and the Vulkan loader"
            " (on Debian: libvulkan1), or use backend='auto'"
        )
    matches = [
        number
        for number, name in enumerate(names)
        if wanted in (None, number) or (isinstance(wanted, str) and wanted.lower() in name.lower())
    ]
    if not matches:
        listing = "; ".join(f"{number}: {name}" for number, name in enumerate(names))
        raise BackendError(f"no GPU adapter matches {wanted!r}. Choose from {listing}")
    if wanted is None and nvidia.GRANT in os.environ:
        matches = _granted(list_adapters())
    kinds = [(_grade(each), each.info["backend_type"]) for each in list_adapters()]
    return [number for number in matches if kinds[number] == kinds[matches[0]]]


def _granted(adapters: list[Any]) -> list[int]:
    """NVIDIA's cards that the variable names, or else other vendors' cards."""
    cards = {n: card for n in range(len(adapters)) if (card := _card(adapters, n))}
    if not cards:
        return list(range(len(adapters)))
    real = [  # OpenGL does not always tell whose card it is
        n for n, each in enumerate(adapters)
        if each.info["adapter_type"] != "CPU" and each.info["backend_type"] != "OpenGL"
    ]  # fmt: skip
    granted = [n for n in real if n in cards and nvidia.cuda_number(cards[n]) is not None]
    if not (found := granted or [n for n in real if n not in cards]):
        raise BackendError(
            f"{nvidia.GRANT}={os.environ[nvidia.GRANT]!r} grants none of this machine's GPUs."
            " Change it, or name one with get_backend('gpu', adapter=...)"
        )
    return found


def _card(adapters: list[Any], number: int) -> nvidia.Card | None:
    own = adapters[number].info
    if own["vendor_id"] != nvidia.VENDOR:
        return None
    alike = (each.info for each in adapters[:number] if each.info["vendor_id"] == nvidia.VENDOR)
    before = [info["device"] for info in alike if info["backend_type"] == own["backend_type"]]
    return nvidia.Card(own["device"], before.count(own["device"]), len(before))


def open_device(number: int) -> Device:
    with _lock:
        return _open(number)


@cache
def _open(number: int) -> Device:
    adapters = _enumerate()
    return Device(adapters[number], card=_card(adapters, number))
