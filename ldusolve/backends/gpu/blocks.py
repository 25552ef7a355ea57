"""Kernels' parameters. Many share a page, because a buffer and a write cost more than a binding."""

import struct
from collections.abc import Iterator

from .memory import ALIGNMENT, MIN_BYTES, Buffer, Memory
from .native import Piece

_PAGE = 16384  # bytes


def pack(*words: float) -> bytes:
    """Floats become f32, and the rest u32."""
    return struct.pack("".join(["f" if type(word) is float else "I" for word in words]), *words)


class Blocks:
    """Its callers hold the device's lock. A page lives as long as any of its blocks."""

    def __init__(self, memory: Memory) -> None:
        self._memory, self._used = memory, _PAGE
        self._page: Buffer
        self._unwritten: list[tuple[Buffer, int, bytearray]] = []

    def add(self, data: bytes) -> Buffer:
        size = max(len(data), MIN_BYTES)
        room = size + -size % ALIGNMENT
        if is_full := self._used + room > _PAGE:
            self._page, self._used = self._memory.buffer(max(room, _PAGE), cleared=False), 0
        if is_full or not self._unwritten:
            self._unwritten.append((self._page, self._used, bytearray()))
        self._unwritten[-1][2].extend(data.ljust(room, b"\0"))
        start, self._used = self._used, self._used + room
        return Buffer((Piece(self._page.pieces[0].memory, size, start),), self._page)

    def writes(self) -> Iterator[tuple[Piece, bytearray]]:
        """What must be written before the next submission."""
        for page, start, data in self._unwritten:
            yield Piece(page.pieces[0].memory, len(data), start), data
        self._unwritten = []
