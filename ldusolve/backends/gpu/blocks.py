"""Kernels' parameters. Many share a page, because a buffer and a write cost more than a binding."""

import struct
from typing import Any

from wgpu import BufferUsage

from . import native
from .memory import ALIGNMENT, MIN_BYTES, Buffer
from .native import Piece

_PAGE = 16384  # bytes
_USAGE = BufferUsage.STORAGE | BufferUsage.UNIFORM | BufferUsage.COPY_DST


def pack(*words: float) -> bytes:
    """Floats become f32, and the rest u32."""
    return struct.pack("".join(["f" if type(word) is float else "I" for word in words]), *words)


class Blocks:
    """Its callers hold the device's lock. No part of a page is written twice."""

    def __init__(self, device: Any) -> None:
        self._device, self._page, self._written = device, None, 0
        self._data = bytearray(_PAGE)  # of the page, so far

    def add(self, data: bytes) -> Buffer:
        size = max(len(data), MIN_BYTES)
        room = size + -size % ALIGNMENT
        if len(self._data) + room > _PAGE:
            self.write()
            page = self._device.create_buffer(size=max(room, _PAGE), usage=_USAGE)
            self._page, self._data, self._written = page, bytearray(), 0
        self._data += data.ljust(room, b"\0")
        return Buffer((Piece(self._page, size, len(self._data) - room),), None)

    def write(self) -> None:
        """It comes before each submission."""
        if self._page and (new := self._data[self._written :]):
            native.write(self._device, self._page, self._written, new)
            self._written += len(new)
