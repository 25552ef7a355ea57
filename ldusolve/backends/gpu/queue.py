"""A device's commands in their order, and the bus to it.

A submission costs the host as much as ten dispatches, so commands wait until the device needs work
or the host needs a result. Data crosses the bus through staging buffers, by commands of that order.
"""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from wgpu import BufferUsage

from . import native
from .blocks import Blocks
from .memory import ALIGNMENT
from .native import Command, Copy, Launch

STAGED = 16 << 20  # bytes that cross the bus at a time, while the host works on the next ones

_UPLOADS = 3  # staging buffers that take turns
_BATCHES = 16, 64  # commands: for a device that is idle, and the most, for one that has work
_LARGE = 16384  # workgroups, which keep a device busy for longer than a submission takes

Access = Callable[[memoryview], None]  # to mapped memory, which it must not keep


@dataclass
class Staging:
    buffer: Any
    size: int = 0  # bytes in use
    ticket: int = 0  # of the last submission that uses it, or 0 until that is made


class Queue:
    """Its callers hold the device's lock. `counts` tell what the host has paid for."""

    def __init__(self, device: Any, spin: float, lost: Callable[[], Exception]) -> None:
        """A wait polls for `spin` seconds. `lost` hears of a lost device, and gives the error."""
        self._device, self._spin, self._lost = device, spin, lost
        self.blocks, self.counts = Blocks(device), Counter[str]()
        self._commands: list[Command] = []
        self._batch, self._groups, self._awaited = _BATCHES[0], 0, 0  # the last is a ticket
        self._unsent: list[Staging] = []  # that the commands use
        self._uploads, self._downloads = deque[Staging](), list[Staging]()
        self._mapped: list[Any] = []  # the last of the uploads' buffers, while it is being filled
        self._room = memoryview(b"")  # what is left of that

    def add(self, *commands: Command) -> None:
        self._commands += commands
        if len(self._commands) >= _BATCHES[1]:
            self.submit()

    def launch(self, launches: Sequence[Launch]) -> None:
        """An idle device starts on the first few, while the host encodes the next."""
        self.counts["dispatches"] += (count := len(launches))
        done = 0
        while count - done >= (room := max(self._batch - len(self._commands), 1)):
            self._commands += launches[done : done + room]
            done += room
            self.submit()
            self._batch = min(2 * self._batch, _BATCHES[1])
        self._commands += (rest := launches[done:])
        self._groups += sum(each.groups for each in rest)
        if self._groups >= _LARGE:
            self.submit()

    def submit(self) -> None:
        if self._commands:
            self.blocks.write()
            self.counts["submissions"] += 1
            self._groups, ticket = 0, native.submit(self._device, self._commands, self._mapped)
            while self._unsent:
                self._unsent.pop().ticket = ticket

    def wait(self) -> None:
        """For all that is queued. The memory of dropped buffers is then free."""
        self.submit()
        native.wait(self._device)

    def upload(self, target: Any, offset: int, size: int, fill: Access) -> None:
        """`fill` provides the bytes, which are at most `STAGED`."""
        if self._mapped and size > len(self._room):
            self.submit()
        if not self._mapped or size > len(self._room):
            self._map_for_upload()
        start, room = STAGED - len(self._room), self._room[:size]
        self._room = self._room[size + -size % ALIGNMENT :]
        fill(room)
        self.counts["bytes up"] += size
        self.add(Copy(self._uploads[-1].buffer, start, target, offset, size))

    def _map_for_upload(self) -> None:
        """One that an exception may have left mapped is never used again."""
        self.submit()  # a copy that Ctrl-C has left behind must not find its source mapped
        self._mapped.clear()
        self._unsent.clear()
        if len(self._uploads) < _UPLOADS or not (staging := self._uploads.popleft()).ticket:
            staging = self._staging(BufferUsage.MAP_WRITE | BufferUsage.COPY_SRC)
        self._room, staging.ticket = self._map(staging, STAGED, write=True), 0
        self._uploads.append(staging)
        self._unsent.append(staging)
        self._mapped.append(staging.buffer)

    def request(self, source: Any, offset: int, size: int) -> Staging:
        """Queue a copy of at most `STAGED` bytes, for `receive`."""
        usage = BufferUsage.MAP_READ | BufferUsage.COPY_DST
        staging = self._downloads.pop() if self._downloads else self._staging(usage)
        staging.size, staging.ticket = size, 0
        self.counts["bytes down"] += size
        self._commands.append(Copy(source, offset, staging.buffer, 0, size))
        self._unsent.append(staging)
        return staging

    def receive(self, staging: Staging, drain: Access) -> None:
        """One that an exception leaves mapped is never used again."""
        if not staging.ticket:
            self.submit()
        self.counts["waits"] += staging.ticket > self._awaited
        self._awaited, self._batch = max(self._awaited, staging.ticket), _BATCHES[0]
        drain(self._map(staging, staging.size, write=False))
        native.unmap(staging.buffer)
        self._downloads.append(staging)

    def _staging(self, usage: int) -> Staging:
        buffer = self._device.create_buffer(size=STAGED, usage=usage)
        return Staging(buffer, ticket=native.submit(self._device, [], []))

    def _map(self, staging: Staging, size: int, *, write: bool) -> memoryview:
        memory = native.map_buffer(
            self._device, staging.buffer, size, staging.ticket, write=write, spin=self._spin
        )
        if memory is None:
            raise self._lost()
        return memoryview(memory)
