"""The ranks of an MPI communicator. Only this module talks to mpi4py.

Every round of communication begins with `largest`, a reduction of one fixed shape that also
carries a failure flag. A rank that fails unwinds to its `together` and joins that reduction,
wherever the others have got to. So all of them hear of it, and no message is left under way.
"""

import ctypes
import os
import pickle
import signal
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, NoReturn, Self, cast

import numpy as np

from . import messages
from .errors import BackendError
from .inputs import Floats, Words
from .ranks import Parcels, Ranks, Seat, T

try:
    from mpi4py import MPI
    from mpi4py.util import pkl5
except (ImportError, RuntimeError) as error:  # the second, if it finds no MPI library
    raise BackendError(
        f"MPI is not available ({str(error).splitlines()[0]}). Install ldusolve's extra 'mpi',"
        " and an MPI library such as the package mpich"
    ) from None

_WIDTH = 24  # values in the reduction of `largest`, with the flag
_give_way = getattr(os, "sched_yield", lambda: None)


@cache
def _key() -> int:
    return MPI.Comm.Create_keyval(delete_fn=lambda comm, key, world: world.free())


def world_of(comm: Any) -> "World":
    """One for each communicator, because MPI has room for only so many duplicates."""
    comm = MPI.COMM_WORLD if comm is None else comm
    if not isinstance(comm, MPI.Intracomm) or comm == MPI.COMM_NULL:
        raise ValueError(f"comm must be an mpi4py intracommunicator, not {comm!r}")
    if (world := comm.Get_attr(_key())) is None:
        comm.Set_attr(_key(), world := World(comm.Dup()))
    assert isinstance(world, World)
    return world


def size_of_running_world() -> int:
    """0 if nobody has started MPI."""
    return MPI.COMM_WORLD.size if MPI.Is_initialized() else 0


def _reach(comm: MPI.Intracomm, words: Words) -> Words | None:
    """Fill in what kernels need to call the library that mpi4py has loaded, if it can be found."""
    with suppress(AttributeError, OSError):  # Windows does not search a library's dependencies
        library = ctypes.CDLL(MPI.__file__)
        for place, name in enumerate(messages.FUNCTIONS):
            words[place] = ctypes.cast(getattr(library, name), ctypes.c_void_p).value or 0
        objects = comm, MPI.BYTE, MPI.FLOAT, MPI.DOUBLE, MPI.SUM
        handles = *(each.handle for each in objects), int(MPI.IN_PLACE)
        words[messages.HANDLES] = [ctypes.c_int64(handle).value for handle in handles]
        return words
    return None


class World(Ranks):
    def __init__(self, comm: MPI.Intracomm, names: Sequence[int] | None = None) -> None:
        """`names` are the ranks' numbers as the user knows them."""
        self.comm, self.rank, self.size = comm, comm.rank, comm.size
        self.words = np.zeros(messages.SIZE, np.int64)  # which also count the traffic
        self.mpi, self._names = _reach(comm, self.words), names or range(self.size)
        self.serial = 0  # of the last matrix that the ranks made together
        self._depth = 0  # of `together` blocks
        self._shared: BaseException | None = None  # on its way out of those, on all ranks
        self._interrupt: KeyboardInterrupt | None = None  # kept for the next `largest`
        self._defers = False
        self._subsets: dict[tuple[int, ...], World | None] = {}
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        machine = comm.Split_type(MPI.COMM_TYPE_SHARED)
        mates = machine.allgather((self.rank, cores))
        sharers = sum(bool(cores & theirs) for _, theirs in mates)
        self.seat = Seat(machine.rank, sharers, machine.size, mates[0][0])
        machine.Free()

    def among(self, members: tuple[int, ...]) -> "World | None":
        """The world of these ascending ranks, or None on the others."""
        if members not in self._subsets:
            self.largest()
            comm = self.comm.Split(0 if self.rank in members else MPI.UNDEFINED)
            self._subsets[members] = World(MPI.Intracomm(comm), members) if comm else None
        return self._subsets[members]

    def free(self) -> None:
        for subset in filter(None, self._subsets.values()):
            subset.free()
        self.comm.Free()

    def together(self) -> Self:
        return self

    def __enter__(self) -> None:
        """Ctrl-C is deferred, because it must not leave a round of messages half done."""
        if not self._depth and signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            with suppress(ValueError):  # not the main thread, which alone hears signals
                signal.signal(signal.SIGINT, self._defer)
                self._defers = True
        self._depth += 1

    def _defer(self, *_: object) -> None:
        self._interrupt = KeyboardInterrupt()

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            if error is None:
                self._end_quietly()
            elif error is not self._shared:
                self._reduce(True, ())
                self._fail(error)
        finally:
            self._depth -= 1
            if not self._depth:
                self._shared = None
            if self._defers and not self._depth:
                signal.signal(signal.SIGINT, signal.default_int_handler)
                self._defers = False

    def _end_quietly(self) -> None:
        interrupt, self._interrupt = self._interrupt, None
        if self._reduce(bool(interrupt), ())[0]:
            self._fail(interrupt)

    def largest(self, *values: float, pause: Callable[[], None] = _give_way) -> Sequence[float]:
        """`pause` is called again and again while it waits."""
        interrupt, self._interrupt = self._interrupt, None
        if interrupt:
            raise interrupt
        failed, *results = self._reduce(False, values, pause)
        if failed:
            self._fail(None)
        return results[: len(values)]

    def gather(self, value: T) -> list[T]:
        data = pickle.dumps(value)
        self.largest()
        return [pickle.loads(each) for each in self._gather(data)]

    def broadcast(self, value: T, pause: Callable[[], None]) -> T:
        """Rank 0's value. `pause` is as in `largest`."""
        data = bytearray() if self.rank else bytearray(pickle.dumps(value))
        (size,) = self.largest(len(data), pause=pause)
        data = data or bytearray(int(size))
        self._wait(self.comm.Ibcast(data))
        return cast(T, pickle.loads(data))

    def collect(self, value: T) -> list[T]:
        self.largest()
        return pkl5.Intracomm(self.comm).gather(value) or []

    def deal(self, values: Sequence[T]) -> T:
        self.largest()
        return cast(T, pkl5.Intracomm(self.comm).scatter(values))

    def add_up(self, array: Floats) -> None:
        self.words[messages.SUMS] += 1
        self.words[messages.BYTES_SUMMED] += array.nbytes
        self._wait(self.comm.Iallreduce(MPI.IN_PLACE, array))

    def post(self, outgoing: Parcels, incoming: Parcels) -> Callable[[], None]:
        requests = [self.comm.Irecv(array, rank) for rank, array in incoming.items()]
        requests += [self.comm.Isend(array, rank) for rank, array in outgoing.items()]
        self.words[messages.MESSAGES] += len(outgoing)
        self.words[messages.BYTES_SENT] += sum(array.nbytes for array in outgoing.values())
        return partial(self._wait, *requests)

    def channel(self, outgoing: Parcels, incoming: Parcels) -> Callable[[], None]:
        if (mpi := self.mpi) is None:
            return super().channel(outgoing, incoming)
        table = messages.table_of(outgoing, incoming)

        def exchange(_: object = (outgoing, incoming)) -> None:  # which keeps the arrays alive
            messages.exchange.compiled(0, 1, mpi, table)
            messages.require_no_error(mpi)

        return exchange

    def _wait(self, *requests: MPI.Request, pause: Callable[[], None] = _give_way) -> None:
        """MPI's own wait spins, which starves the awaited rank if it shares this core."""
        while not MPI.Request.Testall(requests):
            pause()

    def _reduce(
        self, failed: bool, values: Sequence[float], pause: Callable[[], None] = _give_way
    ) -> list[float]:
        if not self.comm:
            raise ValueError("comm was freed, but must outlive its matrices and their solvers")
        array = np.zeros(_WIDTH)
        array[: 1 + len(values)] = failed, *values
        self._wait(self.comm.Iallreduce(MPI.IN_PLACE, array, MPI.MAX), pause=pause)
        return list(array.tolist())

    def _gather(self, data: bytes) -> list[bytes]:
        sizes, own = np.empty(self.size, np.int64), np.array([len(data)], np.int64)
        self._wait(self.comm.Iallgather(own, sizes))
        joined = np.empty(sizes.sum(), np.uint8)
        self._wait(self.comm.Iallgatherv(np.frombuffer(data, np.uint8), (joined, sizes.tolist())))
        return [part.tobytes() for part in np.split(joined, np.cumsum(sizes)[:-1])]

    def _fail(self, own: BaseException | None) -> NoReturn:
        """Raise the first failed rank's exception, with that rank's number unless all agree."""
        reports = self._gather(b"" if own is None else pickled(own))
        rank = next(rank for rank, report in enumerate(reports) if report)
        error = own if own is not None and rank == self.rank else pickle.loads(reports[rank])
        if len(set(reports)) > 1:
            if type(error) in (ValueError, BackendError):
                error.args = (f"on rank {self._names[rank]}: {error}",)
            else:
                error.add_note(f"Raised on rank {self._names[rank]}.")
        self._shared = error
        raise error


def pickled(error: BaseException) -> bytes:
    """The exception, or if it cannot make the journey, its text."""
    with suppress(Exception):
        pickle.loads(data := pickle.dumps(error))
        return data
    return pickle.dumps(RuntimeError(f"{type(error).__name__}: {error}"))
