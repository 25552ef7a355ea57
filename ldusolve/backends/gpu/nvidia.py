"""Keeps an NVIDIA card's clock up between solves.

Under Vulkan, an H100 drops to a sixth of its clock after 0.2 s without work, and a CFD code always
leaves such gaps. The driver does not while a process holds a CUDA context, even an idle one.
"""

import ctypes
import os
import sys
from contextlib import suppress
from functools import cache

from ...runtime.log import logger

_DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"


@cache
def keep_awake(model: str, ordinal: int) -> None:
    """Hold that card's primary context until the process ends, if NVIDIA's driver has one."""
    if os.environ.get("LDUSOLVE_KEEP_AWAKE") == "0" or "NVIDIA" not in model:
        return
    with suppress(OSError):
        cuda = ctypes.CDLL(_DRIVER)
        cards = _cards(cuda, model)[ordinal:]
        if cards and not cuda.cuDevicePrimaryCtxRetain(ctypes.byref(ctypes.c_void_p()), cards[0]):
            logger.info("holding an idle CUDA context, which keeps the %s awake", model)


def _cards(cuda: ctypes.CDLL, model: str) -> list[int]:
    """CUDA's handles for the cards of this model. Its calls return 0 on success."""
    count, card, name = ctypes.c_int(), ctypes.c_int(), ctypes.create_string_buffer(256)
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return []
    return [
        card.value
        for number in range(count.value)
        if not cuda.cuDeviceGet(ctypes.byref(card), number)
        and not cuda.cuDeviceGetName(name, len(name), card)
        and name.value == model.encode()
    ]
