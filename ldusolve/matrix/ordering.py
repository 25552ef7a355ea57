"""The order in which factors eliminate the unknowns, and the fill that it foretells."""

from importlib.util import find_spec
from typing import Any, Literal, NamedTuple

import numpy as np

from ..runtime.inputs import NOWHERE, Indices
from ..runtime.jit import kernel
from .gathered import arrays_of

SYMMETRIC: dict[str, Any] = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}

_DISSECTION_COST = 150  # for each entry: from that cube of a separator, it repays its own time
_MOST_COUNTED = 2**31  # entries: SuperLU's indices can hold no more


class Ordering(NamedTuple):
    """The counts are those of `L` and `U` together, if no rows are exchanged."""

    order: Indices  # the unknowns, first to last
    entries: int
    multiplications: float


def symmetric_ordering(M: Any) -> Ordering:
    """For a symmetric pattern with its whole diagonal: minimum degree, or nested dissection.

    Dense rows would slow both, so they go last.
    """
    is_dense = _dense_rows(M)
    sparse, dense = np.flatnonzero(~is_dense), np.flatnonzero(is_dense)
    part = M[sparse][:, sparse].sorted_indices() if len(dense) else M
    # The work goes with the cube of a separator, in two dimensions and in three.
    dissects = separator(M) ** 3 > _DISSECTION_COST * M.nnz and find_spec("pymetis")
    order = _nested_dissection(part) if dissects else _superlu_order(part, "MMD_AT_PLUS_A")
    return _counted(M, np.append(sparse[order], dense))


def pivoted_entries(M: Any) -> int:
    """Those of any matrix's factors in SuperLU's own order, which allows for exchanges of rows."""
    from scipy.sparse import eye_array

    pattern = (abs(M) + abs(M).T + eye_array(M.shape[0])).tocsr().sorted_indices()
    return _counted(pattern, _superlu_order(pattern, "COLAMD")).entries


def _superlu_order(M: Any, name: Literal["COLAMD", "MMD_AT_PLUS_A"]) -> Any:
    """SciPy tells it only with some factors, so it gets the cheapest on this pattern."""
    from scipy.sparse import csc_array
    from scipy.sparse.linalg import spilu

    if not M.shape[0]:
        return np.empty(0, int)
    stand_in = csc_array((np.where(_is_diagonal(M), 1, 1e-9), M.indices, M.indptr), shape=M.shape)
    mode = {} if name == "COLAMD" else SYMMETRIC
    return np.argsort(spilu(stand_in, 0.5, 1, permc_spec=name, **mode).perm_c)


def _nested_dissection(M: Any) -> Any:
    import pymetis

    index = pymetis.zero_copy_dtype()
    offsets, columns = M.indptr - np.arange(len(M.indptr)), M.indices[~_is_diagonal(M)]
    graph = pymetis.CSRAdjacency(offsets.astype(index), columns.astype(index))
    return np.asarray(pymetis.nested_dissection(graph, options=pymetis.Options(niter=1))[0])


def _is_diagonal(M: Any) -> Any:
    return np.repeat(np.arange(M.shape[0], dtype=M.indices.dtype), np.diff(M.indptr)) == M.indices


def _dense_rows(M: Any) -> Any:
    return np.diff(M.indptr) > 10 * np.sqrt(M.shape[0])


def separator(M: Any) -> int:
    """The most cells at one distance from a far corner: a quick sign of the factors' size."""
    return int(_widest_front(*arrays_of(M)[:2], _dense_rows(M), np.empty(M.shape[0], np.uint32)))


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


def _counted(M: Any, order: Any) -> Ordering:
    order, places = order.astype(np.uint32), np.argsort(order).astype(np.uint32)
    _count_columns(*arrays_of(M)[:2], order, places, counts := np.ones(len(order), np.uint32))
    lengths = counts.astype(np.float64)
    return Ordering(order, 2 * int(lengths.sum()), float(np.square(lengths).sum()))


@kernel
def _count_columns(
    offsets: Indices, columns: Indices, order: Indices, places: Indices, counts: Indices
) -> None:
    """A row of `L` is the paths from its entries up the elimination tree (Liu, 1990)."""
    parents, visitors = np.full(len(order), NOWHERE, np.uint32), np.empty(len(order), np.uint32)
    total = 0
    for row in range(len(order)):
        visitors[row] = row
        for column in columns[offsets[order[row]] : offsets[order[row] + 1]]:
            node = places[column]
            while node < row and visitors[node] != row:
                visitors[node], total = row, total + 1
                counts[node] += 1
                parents[node] = min(parents[node], row)
                node = parents[node]
        if total > _MOST_COUNTED // 2:
            break
