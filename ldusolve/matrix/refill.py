"""Takes a SciPy matrix's next values onto the faces that an earlier one gave, on all threads."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..runtime import inputs
from ..runtime.inputs import NOWHERE, Floats, Indices
from ..runtime.jit import Ranged, inline
from ..runtime.lanes import Size, count_of, size_of
from ..runtime.team import started_team
from .ldu import LduMatrix, on_topology
from .sparse import indices_of, is_mirrored


class Refill:
    """Its matrices share one array, so each lasts until the next."""

    def __init__(self, M: Any, A: LduMatrix) -> None:
        """`A` was made from `M`."""
        self._topology, self._size, self._counts = A.topology, A.block_size, (M.shape, M.nnz)
        self._values: Floats | None = None

    def __call__(self, M: Any) -> LduMatrix | None:
        """None, unless it is sound CSR of float64, with as many entries, all on these faces."""
        is_plain = getattr(M, "format", "") == "csr" and M.dtype == np.float64
        if not (is_plain and (M.shape, M.nnz) == self._counts and M.indices.dtype == np.int32):
            return None
        topology, size, team, n = self._topology, self._size, started_team(), self._topology.n_cells
        if len(M.indptr) != n * size + 1 or M.indptr[0] or len(M.indices) > len(M.data):
            return None
        if self._values is None:
            self._values = np.empty((n + 2 * topology.n_faces, size, size)[: 3 if size > 1 else 1])
        (pattern, sides, _, _), fits = topology.rows_by(team), np.ones(1, np.bool_)
        team.run(
            _refill, n, size_of(size), *indices_of(M), inputs.floats("A", M.data), pattern.offsets,
            pattern.columns, sides, topology.n_faces, self._values.ravel(), fits,
            rows=M.nnz // 6 + 1,
        )  # fmt: skip
        diag, upper, lower = np.split(self._values, [n, n + topology.n_faces])
        is_shared = size == 1 and is_mirrored(upper, lower)
        return on_topology(topology, diag, upper, None if is_shared else lower) if fits[0] else None


@inline
def _copy_in_order(
    cell: int, size: Size, starts: Indices, indices: Indices, entries: Floats, offsets: Indices,
    columns: Indices, sides: Indices, n_faces: int, values: Floats,
) -> bool:  # fmt: skip
    """Returns whether the cell's rows are sorted, and hold each entry of its blocks once."""
    k, n, one = np.uint64(count_of(size)), np.uint64(len(offsets) - 1), np.uint64(1)
    own, low, high = np.uint64(cell), np.uint64(offsets[cell]), np.uint64(offsets[cell + 1])
    for i in range(k):
        start, end = np.uint64(starts[k * own + i]), np.uint64(starts[k * own + i + one])
        if end != start + k * (high - low + one) or end > len(indices):
            return False
        slot = low
        for entry in range(start, end, k):
            other, place = own, own
            if slot < high and indices[entry] != k * own:
                other, side = np.uint64(columns[slot]), np.uint64(sides[slot])
                place, slot = n + (side >> one) + np.uint64(n_faces) * (side & one), slot + one
            for j in range(k):
                if indices[entry + j] != k * other + j:
                    return False
                values[(place * k + i) * k + j] = entries[entry + j]
        if slot < high:
            return False
    return True


@Ranged
def _refill(
    first: int, last: int, size: Size, starts: Indices, indices: Indices, entries: Floats,
    offsets: Indices, columns: Indices, sides: Indices, n_faces: int, values: Floats,
    fits: NDArray[np.bool_],
) -> None:  # fmt: skip
    k, n = np.uint32(count_of(size)), len(offsets) - 1
    slots = np.zeros(n, np.uint32)  # for each cell, its entry in the present row, if that has one
    for cell in range(np.uint32(first), np.uint32(last)):
        rows = starts, indices, entries, offsets, columns, sides
        if _copy_in_order(cell, size, *rows, n_faces, values):
            continue
        for i in range(k * k):
            values[k * k * cell + i] = 0
        for slot in range(offsets[cell], offsets[cell + 1]):
            slots[columns[slot]], place = slot, n + (sides[slot] >> 1) + n_faces * (sides[slot] & 1)
            for i in range(k * k):
                values[np.uint64(k * k * place + i)] = 0
        for i in range(k):
            start, end = starts[k * cell + i], starts[k * cell + i + 1]
            if not start <= end <= len(indices):
                fits[0] = False
                return
            for entry in range(start, end):
                other, place = indices[entry] // k, np.int64(cell)
                if other != cell:
                    slot = slots[other] if other < n else NOWHERE
                    if not (offsets[cell] <= slot < offsets[cell + 1] and columns[slot] == other):
                        fits[0] = False
                        return
                    place = n + (sides[slot] >> 1) + n_faces * (sides[slot] & 1)
                values[np.uint64((place * k + i) * k + indices[entry] % k)] += entries[entry]
