"""Foretells how large SuperLU's factors would be, at a small part of their cost."""

from typing import Any

import numpy as np

from ..matrix.gathered import MAX_GATHERED, count_entries, gathered
from ..matrix.snapshot import HOLLOW, Snapshot
from ..runtime.inputs import NOWHERE, Indices
from ..runtime.jit import kernel
from .factors import ILU_FILL

MAX_BYTES = 2 * 10**9  # of the factors that `auto` makes

TOO_LARGE = (
    f"{{0}} was not tried, as its factors would take too long or over {MAX_BYTES / 1e9:.0f} GB;"
    " preconditioner='{0}' makes them anyway."
)

_MAX_ENTRIES = MAX_BYTES // 12  # each has a value and an index
_MAX_SEPARATOR = 3000  # cells. Complete factors are then too large, and incomplete ones too slow
_PIVOTING = {False: 1.2, True: 2}  # what exchanges of rows do to fill, with zero diagonals too


def can_afford(name: str, snapshot: Snapshot) -> bool:
    """Whether `auto` may make the factors "ilu" or "lu". It is collective."""
    room = int(_MAX_ENTRIES / _PIVOTING[bool(snapshot.any_flags & HOLLOW)])
    topology = snapshot.topology

    def foretell() -> bool:
        entries = count_entries(topology)
        if topology.halo.total**2 <= room:
            return True
        if entries > (MAX_GATHERED if name == "lu" else _MAX_ENTRIES // ILU_FILL):
            return False
        M = gathered(snapshot)
        fits = M is None or (
            _separator(M) <= _MAX_SEPARATOR and (name == "ilu" or _complete_fill(M, room) <= room)
        )
        return topology.halo.ranks.all(fits)

    return topology.derived(("affords", name, room), foretell)


def _arrays(M: Any) -> tuple[Indices, Indices]:
    return M.indptr.astype(np.uint32), M.indices.astype(np.uint32)


def _separator(M: Any) -> int:
    """The most cells at one distance from a far corner. Dense rows go last, and do not count."""
    is_dense = np.diff(M.indptr) > 10 * np.sqrt(M.shape[0])
    return int(_widest_front(*_arrays(M), is_dense, np.empty(M.shape[0], np.uint32)))


@kernel
def _widest_front(offsets: Indices, columns: Indices, is_dense: Any, queue: Indices) -> int:
    """A search from the end of another, in each component (Gibbs, Poole and Stockmeyer, 1976)."""
    visits, widest = np.zeros(len(queue), np.uint8), 0
    for root in range(len(queue)):
        start = root
        for turn in range(0 if visits[root] or is_dense[root] else 2):
            queue[0], visits[start], first, end = start, turn + 1, 0, 1
            while first < end:
                widest, first, front = max(widest, turn * (end - first)), end, queue[first:end]
                for cell in front:
                    for other in columns[offsets[cell] : offsets[cell + 1]]:
                        if visits[other] == turn and not is_dense[other]:
                            visits[other], queue[end] = turn + 1, other
                            end += 1
            start = queue[end - 1]
    return widest


def _complete_fill(M: Any, most: int) -> int:
    """The entries of `L` and `U` in SuperLU's order, if no rows are exchanged.

    SciPy tells that order only with some factors, so it gets the cheapest on this pattern.
    """
    from scipy.sparse import csc_array
    from scipy.sparse.linalg import spilu

    rows = np.repeat(np.arange(M.shape[0]), np.diff(M.indptr))
    stand_in = csc_array((np.where(rows == M.indices, 1, 1e-9), M.indices, M.indptr), shape=M.shape)
    places = spilu(stand_in, drop_tol=0.5, fill_factor=1).perm_c.astype(np.uint32)
    order = np.argsort(places).astype(np.uint32)
    return 2 * int(_count_lower(*_arrays(M), order, places, most // 2))


@kernel
def _count_lower(
    offsets: Indices, columns: Indices, order: Indices, places: Indices, most: int
) -> int:
    """A row of `L` is the paths from its entries up the elimination tree (Liu, 1990)."""
    parents, visitors = np.full(len(order), NOWHERE, np.uint32), np.empty(len(order), np.uint32)
    count = len(order)
    for row in range(len(order)):
        visitors[row] = row
        for column in columns[offsets[order[row]] : offsets[order[row] + 1]]:
            node = places[column]
            while node < row and visitors[node] != row:
                visitors[node], count = row, count + 1
                parents[node] = min(parents[node], row)
                node = parents[node]
        if count > most:
            break
    return count
