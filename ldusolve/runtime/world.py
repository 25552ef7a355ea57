"""The ranks of an MPI communicator. Only this module talks to mpi4py.

Every round of communication begins with `largest`, a reduction of one fixed shape that also
carries a failure flag. A rank that fails unwinds to its `together` and joins that reduction,
wherever the others have got to. So all of them hear of it, and no message is left under way.
"""

import os
import pickle
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any, NoReturn, Self, cast

import numpy as np

from .errors import BackendError
from .inputs import Floats
from .ranks import Parcels, Ranks, Seat, T

try:
    from mpi4py import MPI
    from mpi4py.util import pkl5
except (ImportError, RuntimeError) as error:  # the second, if it finds no MPI library
    raise BackendError(
        f"MPI is not available ({str(error).splitlines()[0]}). Install ldusolve's extra 'mpi',"
        " and an MPI library such as the package mpich"
    ) from None

_WIDTH = 16  # values in the reduction of `largest`, with the flag
_give_way = getattr(os, "sched_yield", lambda: None)


@cache
def _key() -> int:
    return MPI.Comm.Create_keyval(delete_fn=lambda comm, key, world: world.comm.Free())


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


def _wait(*requests: MPI.Request) -> None:
    """MPI's own wait spins, which starves the awaited rank if it shares this core."""
    while not MPI.Request.Testall(requests):
        _give_way()


class World(Ranks):
    def __init__(self, comm: MPI.Intracomm) -> None:
        self.comm, self.rank, self.size = comm, comm.rank, comm.size
        self.messages = self.bytes_sent = self.sums = self.bytes_summed = 0
        self.serial = 0  # of the last matrix that the ranks made together
        self._depth = 0  # of `together` blocks
        self._shared: BaseException | None = None  # on its way out of those, on all ranks
        cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else {0}
        machine = comm.Split_type(MPI.COMM_TYPE_SHARED)
        self.seat = Seat(machine.rank, sum(bool(cores & c) for c in machine.allgather(cores)))
        machine.Free()

    def together(self) -> Self:
        return self

    def __enter__(self) -> None:
        self._depth += 1

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            if error is None:
                self.largest()
            elif error is not self._shared:
                self._reduce(True, ())
                self._fail(error)
        finally:
            self._depth -= 1
            if not self._depth:
                self._shared = None

    def largest(self, *values: float) -> Sequence[float]:
        failed, *results = self._reduce(False, values)
        if failed:
            self._fail(None)
        return results[: len(values)]

    def gather(self, value: T) -> list[T]:
        data = pickle.dumps(value)
        self.largest()
        return [pickle.loads(each) for each in self._gather(data)]

    def collect(self, value: T) -> list[T]:
        """Every rank's value on rank 0, and none on the others."""
        self.largest()
        return pkl5.Intracomm(self.comm).gather(value) or []

    def deal(self, values: Sequence[T]) -> T:
        """Of rank 0's values, the one for this rank."""
        self.largest()
        return cast(T, pkl5.Intracomm(self.comm).scatter(values))

    def add_up(self, array: Floats) -> None:
        self.sums, self.bytes_summed = self.sums + 1, self.bytes_summed + array.nbytes
        _wait(self.comm.Iallreduce(MPI.IN_PLACE, array))

    def post(self, outgoing: Parcels, incoming: Parcels) -> Callable[[], None]:
        requests = [self.comm.Irecv(array, rank) for rank, array in incoming.items()]
        for rank, array in outgoing.items():
            requests.append(self.comm.Isend(array, rank))
            self.messages, self.bytes_sent = self.messages + 1, self.bytes_sent + array.nbytes
        return partial(_wait, *requests)

    def _reduce(self, failed: bool, values: Sequence[float]) -> list[float]:
        if not self.comm:
            raise ValueError("comm was freed, but must outlive its matrices and their solvers")
        array = np.zeros(_WIDTH)
        array[: 1 + len(values)] = failed, *values
        _wait(self.comm.Iallreduce(MPI.IN_PLACE, array, MPI.MAX))
        return list(array.tolist())

    def _gather(self, data: bytes) -> list[bytes]:
        sizes, own = np.empty(self.size, np.int64), np.array([len(data)], np.int64)
        _wait(self.comm.Iallgather(own, sizes))
        joined = np.empty(sizes.sum(), np.uint8)
        _wait(self.comm.Iallgatherv(np.frombuffer(data, np.uint8), (joined, sizes.tolist())))
        return [part.tobytes() for part in np.split(joined, np.cumsum(sizes)[:-1])]

    def _fail(self, own: BaseException | None) -> NoReturn:
        """Raise the first failed rank's exception, with that rank's number unless all agree."""
        reports = self._gather(b"" if own is None else _pickled(own))
        rank = next(rank for rank, report in enumerate(reports) if report)
        error = own if own is not None and rank == self.rank else pickle.loads(reports[rank])
        if len(set(reports)) > 1:
            if type(error) in (ValueError, BackendError):
                error.args = (f"on rank {rank}: {error}",)
            else:
                error.add_note(f"Raised on rank {rank}.")
        self._shared = error
        raise error


def _pickled(error: BaseException) -> bytes:
    """The exception, or if it cannot make the journey, its text."""
    with suppress(Exception):
        pickle.loads(data := pickle.dumps(error))
        return data
    return pickle.dumps(RuntimeError(f"{type(error).__name__}: {error}"))
