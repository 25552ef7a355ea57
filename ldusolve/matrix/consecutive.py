"""Turns each rank's consecutive rows, with global columns, into a local matrix and interfaces."""

from typing import Any

import numpy as np
import scipy.sparse

from ..runtime import inputs
from ..runtime.inputs import Scalars, Words
from ..runtime.ranks import Ranks
from .halo import Halo
from .ldu import LduMatrix
from .refill import Refill
from .sparse import checked_rows

Border = list[tuple[int, Words, Scalars]]  # for each interface: its rank, cells and coefficients


def parted(rows: Any, ranks: Ranks) -> tuple[Any, Any]:
    """The square of this rank's own columns, and the rest. It is collective."""
    given, is_sparse = rows, scipy.sparse.issparse(rows)
    if not is_sparse or rows.ndim != 2:
        raise ValueError(f"rows must be a SciPy sparse matrix, not {type(rows).__name__}")
    rows, numbering = checked_rows(given, "rows"), Halo(given.shape[0], ranks)
    if rows.shape[1] != numbering.total:
        raise ValueError(
            f"rows has {rows.shape[1]:,} columns, but the ranks have {numbering.total:,} rows"
        )
    inputs.require_finite("rows.data", rows.data)
    first, n = int(numbering.firsts[ranks.rank]), rows.shape[0]
    outer = np.flatnonzero((rows.indices < first) | (rows.indices >= first + n))
    arrays = rows.data[outer], rows.indices[outer], np.searchsorted(outer, rows.indptr)
    dtype = given.dtype if given.dtype in (np.float32, np.complex64) else rows.dtype
    square = rows[:, first : first + n].astype(dtype, copy=False)
    return square, scipy.sparse.csr_array(arrays, shape=rows.shape)


class Assembly:
    """It keeps what one pattern has shown for the next matrix, whose arrays are this one's."""

    def __init__(self, ranks: Ranks, size: int = 1) -> None:
        """Each cell has `size` rows."""
        self._ranks, self._size = ranks, size
        self._refill: Refill | None = None
        self._pattern: list[Words] = []

    def __call__(self, square: Any, outer: Any) -> tuple[LduMatrix, Border]:
        """Both are CSR. It is collective."""
        if not (local := self._refill and self._refill(square)):
            local = LduMatrix.from_scipy(square, block_size=self._size)
            self._refill = Refill(square, local)
        pattern = [np.array(outer.shape), outer.indptr, outer.indices]
        if not self._ranks.all(self._pattern and all(map(np.array_equal, pattern, self._pattern))):
            self._pattern = []
            self._plan(outer, Halo(local.n_cells, self._ranks))
            self._pattern = [each.copy() for each in pattern]
        count = sum(map(len, self._cells.values()))
        values = np.zeros((count, *local.diag.shape[1:]), np.result_type(outer.dtype, local.diag))
        np.add.at(values.reshape(-1), self._places, outer.data)
        parts = np.split(values, np.cumsum([len(cells) for cells in self._cells.values()]))
        return local, [
            (*each, part) for each, part in zip(self._cells.items(), parts, strict=False)
        ]

    def _plan(self, outer: Any, numbering: Halo) -> None:
        """A face is there if either side has an entry. Its key is the pair of its cells."""
        ranks, size, total = self._ranks, self._size, numbering.total
        rows = np.repeat(np.arange(outer.shape[0]), np.diff(outer.indptr))
        ours, theirs = numbering.numbers(rows // size), outer.indices.astype(np.int64) // size
        keys, homes = (
            total * np.minimum(ours, theirs) + np.maximum(ours, theirs),
            numbering.rank_of(theirs),
        )
        reached = ranks.gather(set(np.flatnonzero(np.bincount(homes)).tolist()))
        others = [
            r for r, each in enumerate(reached) if ranks.rank in each or r in reached[ranks.rank]
        ]
        sent = {rank: np.unique(keys[homes == rank]) for rank in others}
        self._cells, faces, count = dict[int, Words](), np.empty(len(keys), np.int64), 0
        for rank, received in numbering.swap(sent).items():
            both = np.union1d(sent[rank], received)
            faces[homes == rank] = count + np.searchsorted(both, keys[homes == rank])
            own = both // total if ranks.rank < rank else both % total
            self._cells[rank], count = own - numbering.firsts[ranks.rank], count + len(both)
        self._places = (faces * size + rows % size) * size + outer.indices % size
