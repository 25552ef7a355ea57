"""A device's buffers. One that no binding could hold lies in several pieces.

Buffers are never destroyed, only dropped, so none can be submitted after its end. Some that were
dropped are kept for the next solver, because a driver is slow to make them: `MAX_KEPT` bytes for
good, and for a few seconds as many as were ever in use at once.
"""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import Any

import wgpu

from ...runtime.errors import BackendError
from .native import Piece

MAX_KEPT = 512 << 20  # bytes
MIN_BYTES = 64  # a binding must hold one element at least
ALIGNMENT = 256  # of a binding

_PROBED = 2 << 30  # bytes; with less, running out of memory is quick enough
_LINGERING = 2.5  # seconds without a new buffer, after which only MAX_KEPT bytes are kept
_Usage = wgpu.BufferUsage
_USAGE = _Usage.STORAGE | _Usage.UNIFORM | _Usage.COPY_SRC | _Usage.COPY_DST


class Buffer:
    __slots__ = "_home", "pieces"

    def __init__(self, pieces: tuple[Piece, ...], home: "Memory | None") -> None:
        """The pieces are of equal size, but for the last. `home` lent them."""
        self.pieces, self._home = pieces, home

    def __del__(self) -> None:
        if self._home:
            self._home.take_back(self.pieces)

    def spans(
        self, start: int, count: int, width: int, most: int
    ) -> Iterator[tuple[Any, int, slice]]:
        """Cuts `count` elements from `start` on into runs of at most `most` bytes in one piece.

        Each is that piece's memory, the first byte there, and the run's place among the elements.
        """
        done = 0
        while done < count:
            index, offset = divmod((start + done) * width, self.pieces[0].size)
            length = min(count - done, min(most, self.pieces[index].size - offset) // width)
            yield self.pieces[index].memory, offset, slice(done, done + length)
            done += length


class Memory:
    """Its callers hold the device's lock. Dropping a buffer takes none."""

    def __init__(
        self, device: Any, name: str, lock: AbstractContextManager[object], wait: Callable[[], None]
    ) -> None:
        """After a `wait`, the driver has the memory of dropped buffers back."""
        self._lock, self._wait, self._last_use, self._is_watched = lock, wait, 0.0, False
        self._device, self._name, limits = device, name, device.limits
        most = min(limits["max-storage-buffer-binding-size"], limits["max-buffer-size"])
        self.piece_bytes: int = most - most % ALIGNMENT
        self.bindings = limits["max-storage-buffers-per-shader-stage"]
        self.held = self.peak = self.kept = self.made = 0  # bytes
        # Held here too, or the collector could end wgpu's buffer together with a cycle of ours.
        self._lent: set[Any] = set()
        self._kept: dict[int, list[Any]] = {}  # by their sizes, the longest unused first

    def count_pieces(self, size: int) -> int:
        return -(-size // self.piece_bytes)

    def require_bindings(self, count: int) -> None:
        if count > self.bindings:
            raise BackendError(
                f"the problem is too large for {self._name}: a kernel would bind {count} arrays,"
                f" but the limit is {self.bindings} of {self.piece_bytes:,} bytes each. Use a CPU"
                " backend, or gpu-f32 to halve the size"
            )

    def require_room(self, size: int) -> None:
        """No driver tells what is free, so ask for it."""
        if size > _PROBED:
            asked = [
                self._make(min(self.piece_bytes, size - start), size)
                for start in range(0, size, self.piece_bytes)
            ]
            del asked

    def buffer(self, size: int) -> Buffer:
        """It may hold what its last owner left."""
        if size <= self.piece_bytes:
            pieces = [self._piece(max(size, MIN_BYTES), size)]
        else:
            self.require_bindings(self.count_pieces(size))
            starts = range(0, size, self.piece_bytes)
            sizes = (max(min(self.piece_bytes, size - start), MIN_BYTES) for start in starts)
            pieces = [self._piece(each, size) for each in sizes]
        for piece in pieces:
            self.held += piece.size
            self._lent.add(piece.memory)
        self.peak = max(self.peak, self.held)
        self._last_use = time.monotonic()
        if self.held + self.kept > MAX_KEPT and not self._is_watched:
            self._is_watched = True
            threading.Thread(target=self._watch, name="ldusolve memory", daemon=True).start()
        return Buffer(tuple(pieces), self)

    def _piece(self, size: int, whole: int) -> Piece:
        # Sizes go in steps of a sixteenth or less, so that a slightly changed mesh fits the last's.
        step = 1 << max(size.bit_length() - 5, 8)
        capacity = min(size + -size % step, self.piece_bytes)
        try:
            piece = Piece(self._kept[capacity].pop(), size)
        except (KeyError, IndexError):
            return Piece(self._make(capacity, whole), size)
        self.kept -= capacity
        return piece

    def _make(self, size: int, whole: int) -> Any:
        try:
            memory = self._device.create_buffer(size=size, usage=_USAGE)
        except wgpu.GPUError:
            if not self.kept:
                raise BackendError(
                    f"{self._name} is out of memory: no room for {whole:,} more bytes. Close"
                    " solvers that are no longer needed, or use a CPU backend"
                ) from None
            self._kept, self.kept = {}, 0
            self._wait()
            return self._make(size, whole)
        self.made += size
        return memory

    def take_back(self, pieces: tuple[Piece, ...]) -> None:
        for memory, size, _ in pieces:
            self.held -= size
            self._lent.remove(memory)
            self._kept[memory.size] = [*self._kept.pop(memory.size, ()), memory]
            self.kept += memory.size
        self._trim(max(MAX_KEPT, self.peak))

    def _trim(self, most: int) -> None:
        """The longest unused go first, after any that are too large by themselves."""
        for size in sorted(self._kept, key=lambda size: size <= most) if self.kept > most else ():
            if self.kept > most:
                self.kept -= size * len(self._kept.pop(size, ()))

    def _watch(self) -> None:
        """Runs for as long as more than `MAX_KEPT` bytes are kept, or could come to be."""
        while self._is_watched:
            time.sleep(_LINGERING)
            with self._lock:
                if self.kept > MAX_KEPT and time.monotonic() - self._last_use >= _LINGERING:
                    self._trim(MAX_KEPT)
                    self._wait()
                self._is_watched = self.held + self.kept > MAX_KEPT
