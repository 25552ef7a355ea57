"""Kernels that call MPI's C interface, so that a tape can exchange halos and sums.

Handles are integers in one library and pointers in another, and both travel as one word.
`mpi` holds them, with the functions' addresses. Each kernel is a single item, and halts its tape
if MPI reports an error.
"""

import numpy as np

from .errors import BackendError
from .foreign import call
from .inputs import Floats, Words
from .jit import Ranged, inline
from .ranks import Parcels

FUNCTIONS = "MPI_Irecv", "MPI_Isend", "MPI_Iallreduce", "MPI_Test", "sched_yield"
IRECV, ISEND, IALLREDUCE, TEST, YIELD = range(5)
COMM, BYTE, FLOAT, DOUBLE, SUM, IN_PLACE = HANDLES = range(5, 11)
MESSAGES, BYTES_SENT, SUMS, BYTES_SUMMED = TRAFFIC = range(11, 15)
ERROR, _REQUEST, _DONE, _STATUS = range(15, 19)
SIZE = _STATUS + 16

_FUNCTION, _ADDRESS, _BYTES, _RANK, _OWN_REQUEST = range(5)  # the columns of a table of messages
_POLLS = 32  # between two offers of the core, which the awaited rank may need


def table_of(outgoing: Parcels, incoming: Parcels) -> Words:
    """The messages of one exchange. The caller keeps their arrays alive."""
    rows = [
        (function, array.ctypes.data, array.nbytes, rank, 0)
        for function, parcels in ((IRECV, incoming), (ISEND, outgoing))
        for rank, array in parcels.items()
    ]
    return np.array(rows, np.int64).reshape(-1, 5)


def require_no_error(mpi: Words) -> None:
    if mpi[ERROR]:
        raise BackendError(f"MPI failed with the code {mpi[ERROR]}")


@inline
def _at(words: Words, place: int) -> int:
    return np.int64(words.ctypes.data) + 8 * place  # type: ignore[return-value]


@inline
def _complete(mpi: Words, request: int) -> None:
    polls = mpi[_DONE] = 0
    while not (mpi[_DONE] or mpi[ERROR]):
        mpi[ERROR] = call(mpi[TEST], (request, _at(mpi, _DONE), _at(mpi, _STATUS)))
        polls += 1
        if polls % _POLLS == 0:
            call(mpi[YIELD], (0,))


@Ranged
def exchange(first: int, last: int, mpi: Words, table: Words) -> bool:
    for row in range(len(table)):
        function, size = table[row, _FUNCTION], table[row, _BYTES]
        message = table[row, _ADDRESS], size, mpi[BYTE], table[row, _RANK], 0, mpi[COMM]
        mpi[ERROR] |= call(mpi[function], (*message, _at(table, 5 * row + _OWN_REQUEST)))
        if function == ISEND:
            mpi[MESSAGES] += 1
            mpi[BYTES_SENT] += size
    for row in range(len(table)):
        _complete(mpi, _at(table, 5 * row + _OWN_REQUEST))
    return bool(mpi[ERROR])


@Ranged
def add_up(first: int, last: int, mpi: Words, array: Floats) -> bool:
    """Sum `array` over the ranks, in place."""
    kind = mpi[DOUBLE] if array.itemsize == 8 else mpi[FLOAT]
    data = mpi[IN_PLACE], np.int64(array.ctypes.data), len(array), kind
    mpi[ERROR] |= call(mpi[IALLREDUCE], (*data, mpi[SUM], mpi[COMM], _at(mpi, _REQUEST)))
    _complete(mpi, _at(mpi, _REQUEST))
    mpi[SUMS] += 1
    mpi[BYTES_SUMMED] += array.nbytes
    return bool(mpi[ERROR])
