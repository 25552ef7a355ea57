"""Which of NVIDIA's cards a process may use, and keeping that card's clock up between solves.

A batch system grants cards by `CUDA_VISIBLE_DEVICES`, which Vulkan ignores. The two interfaces also
number the cards differently, so they are matched by UUID wherever both tell that.

Under Vulkan, an H100 drops to a sixth of its clock after 0.2 s without work, and a CFD code always
leaves such gaps. The driver does not while a process holds a CUDA context, even an idle one.
"""

import ctypes
import os
import sys
import threading
from functools import cache
from typing import NamedTuple

from ...runtime.log import logger
from . import vulkan

VENDOR = 0x10DE
GRANT = "CUDA_VISIBLE_DEVICES"

_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
_NO_DEVICE = 100  # among the results of its calls, which return 0 on success


class Card(NamedTuple):
    model: str
    twins: int  # of its model that come before it
    position: int  # among NVIDIA's cards

    @property
    def uuid(self) -> bytes | None:
        return [*vulkan.uuids(VENDOR, self.model)[self.twins :], None][0]


def cuda_number(card: Card) -> int | None:
    """Its place among the cards that CUDA shows this process. None if it is not granted."""
    visible, granted, uuid = _visible(), os.environ.get(GRANT), card.uuid
    if visible is not None and uuid:
        matches = [number for number, each in enumerate(visible) if each[1] == uuid]
    elif granted is None:
        matches = [n for n, each in enumerate(visible or ()) if each[0] == card.model][card.twins :]
    else:
        matches = [n for n, name in enumerate(_names(granted)) if _is_named(card, uuid, name)]
    return matches[0] if matches else None


def _names(granted: str) -> list[str]:
    """CUDA stops reading at the first that is neither a number nor a UUID."""
    names = [each.strip() for each in granted.split(",")]
    valid = [name.isdecimal() or name.startswith("GPU-") for name in names]
    return names[: [*valid, False].index(False)]


def _is_named(card: Card, uuid: bytes | None, name: str) -> bool:
    if name.isdecimal():
        return int(name) == card.position
    return bool(uuid and uuid.hex().startswith(name[4:].replace("-", "").lower()))


@cache
def _visible() -> list[tuple[str, bytes]] | None:
    """The model and UUID of each card that CUDA shows. None without its driver."""
    try:
        cuda = ctypes.CDLL(_DRIVER)
    except OSError:
        return None
    count, handle, cards = ctypes.c_int(), ctypes.c_int(), []
    name, uuid = ctypes.create_string_buffer(256), ctypes.create_string_buffer(16)
    if status := cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return [] if status == _NO_DEVICE else None
    for number in range(count.value):
        cuda.cuDeviceGet(ctypes.byref(handle), number)
        cuda.cuDeviceGetName(name, len(name), handle)
        cuda.cuDeviceGetUuid(uuid, handle)
        cards.append((name.value.decode(errors="replace"), uuid.raw))
    return cards


@cache
def start_keeping_awake(card: Card | None) -> None:
    """The driver takes a quarter of a second for that, in which shaders can be compiled."""
    if card:
        threading.Thread(target=keep_awake, args=(card,), name="ldusolve awake").start()


def keep_awake(card: Card | None) -> None:
    """Hold the card's primary context until the process ends, if CUDA has one for it."""
    if card is None or os.environ.get("LDUSOLVE_KEEP_AWAKE") == "0":
        return
    if _visible() and (number := cuda_number(card)) is not None:
        cuda, handle = ctypes.CDLL(_DRIVER), ctypes.c_int()
        if not (
            cuda.cuDeviceGet(ctypes.byref(handle), number)
            or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), handle)
        ):
            logger.info("holding an idle CUDA context, which keeps the %s awake", card.model)
