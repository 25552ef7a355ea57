"""The processes that share a system. `Ranks` itself is one process, alone.

Every method is collective: all ranks call it, in the same order. `World` is the other kind.
"""

import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeAlias, TypeVar

from numpy.typing import NDArray

from .inputs import Floats, Words

T = TypeVar("T")
Parcels: TypeAlias = Mapping[int, NDArray[Any]]  # a contiguous array for each of some ranks


class Seat(NamedTuple):
    """A rank's place on its machine."""

    number: int = 0
    sharers: int = 1  # ranks that may run on its cores, with itself
    mates: int = 1  # ranks on the machine, with itself
    machine: int = 0  # the first of them


class Ranks:
    rank, size, seat = 0, 1, Seat()
    mpi: Words | None = None  # for the kernels in `messages`, where they can reach MPI

    def together(self) -> AbstractContextManager[object]:
        """An exception in this block, on any rank, is raised on all of them."""
        return nullcontext()

    def largest(self, *values: float) -> Sequence[float]:
        """The maximum of each value over the ranks. This is also where they hear of a failure."""
        return values

    def gather(self, value: T) -> list[T]:
        """Every rank's value."""
        return [value]

    def collect(self, value: T) -> list[T]:
        """Every rank's value on rank 0, and none on the others."""
        return [value]

    def deal(self, values: Sequence[T]) -> T:
        """Of rank 0's values, the one for this rank."""
        return values[0]

    # These three do not listen for a failure, so nothing may raise between `largest` and them.

    def add_up(self, array: Floats) -> None:
        """Sum a float64 array over the ranks, in place."""

    def post(self, outgoing: Parcels, incoming: Parcels) -> Callable[[], None]:
        """Start to send and to receive. The result waits for both."""
        return lambda: None

    def channel(self, outgoing: Parcels, incoming: Parcels) -> Callable[[], None]:
        """A quick `post` and its wait, for arrays that are exchanged again and again."""
        return lambda: self.post(outgoing, incoming)()

    # The rest follows from those.

    def any(self, flag: object) -> bool:
        return bool(self.largest(bool(flag))[0])

    def all(self, flag: object) -> bool:
        return not self.any(not flag)

    def total(self, array: Floats) -> Floats:
        """Sum a float64 array over the ranks, in place, and return it."""
        self.largest()
        self.add_up(array)
        return array

    def exchange(self, outgoing: Parcels, incoming: Parcels) -> None:
        self.largest()
        self.post(outgoing, incoming)()

    def require_same(self, **options: object) -> None:
        """Ranks with different options would take different steps, and wait for ever."""
        if self.size == 1:
            return
        digest = zlib.crc32(repr(options).encode())
        most, least = self.largest(digest, -digest)
        for rank, theirs in enumerate(everyone := self.gather(options) if most != -least else []):
            for name, value in everyone[0].items():
                if theirs[name] != value:
                    raise ValueError(
                        f"{name} must be the same on every rank, but is {value!r} on rank 0 and"
                        f" {theirs[name]!r} on rank {rank}"
                    )


ALONE = Ranks()
