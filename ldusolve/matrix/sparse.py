"""Turns a SciPy sparse matrix into faces."""

import copy
from typing import Any

import numpy as np
import scipy.sparse

from ..runtime import inputs
from ..runtime.inputs import EPSILON, EPSILON_32, Floats, Indices, frozen
from ..runtime.jit import kernel


def to_faces(M: Any) -> tuple[Indices, Indices, Floats, Floats, Floats | None, float]:
    """owner, neighbour, diag, upper, lower (None if equal to upper) and the type's epsilon."""
    rows = _canonical(M)
    while True:
        owner, neighbour = (np.empty(rows.nnz // 2, np.uint32) for _ in range(2))
        diag, upper, lower = np.zeros(rows.shape[0]), np.empty(len(owner)), np.empty(len(owner))
        offsets, columns = (
            frozen(np.require(a, np.int32, ["C"]).view(np.uint32))
            for a in (rows.indptr, rows.indices)
        )
        values = inputs.floats("A", rows.data)
        count = _pair_up(
            offsets, columns, values, offsets.copy(), owner, neighbour, diag, upper, lower
        )
        if count >= 0:
            break
        rows = _mirrored(rows)
    upper, lower = upper[:count], lower[:count]
    distinct = None if np.array_equal(upper, lower) else lower
    epsilon = EPSILON_32 if M.dtype == np.float32 else EPSILON
    return owner[:count], neighbour[:count], diag, upper, distinct, epsilon


def _canonical(M: Any) -> Any:
    """`M` as float64 CSR with sorted, distinct columns. `M` itself is left as it is."""
    if not scipy.sparse.issparse(M):
        advice = " For a dense array, pass scipy.sparse.csr_array(A)"
        raise ValueError(
            f"A must be an LduMatrix or a SciPy sparse matrix, not {type(M).__name__}."
            + advice * isinstance(M, np.ndarray | list)
        )
    matrix: Any = M
    if len(matrix.shape) != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"A must be square, but has shape {matrix.shape}")
    if matrix.dtype.kind == "c":
        raise ValueError("A is complex, and complex values are not supported")
    inputs.require_size(max(matrix.shape[0], matrix.nnz))
    if matrix.format in ("coo", "csr", "csc", "bsr"):  # so that duplicates add in float64
        matrix = copy.copy(matrix)
        matrix.data = matrix.data.astype(np.float64, copy=False)
    if hasattr(matrix, "check_format"):  # SciPy's conversions trust the indices
        try:
            matrix.check_format(full_check=True)
        except ValueError as error:
            raise ValueError(f"A is not a valid {matrix.format} matrix: {error}") from None
    rows = matrix.tocsr().astype(np.float64, copy=False)
    # A new object, because SciPy remembers an answer that later edits may have made wrong.
    rows = scipy.sparse.csr_array((rows.data, rows.indices, rows.indptr), shape=rows.shape)
    if not rows.has_canonical_format:
        rows = rows.copy()
        rows.sum_duplicates()
    return rows


def _mirrored(rows: Any) -> Any:
    """The same matrix, with a zero wherever only the mirror entry was stored."""
    inputs.require_size(2 * rows.nnz)
    entries = rows.tocoo()
    places = np.append(entries.row, entries.col), np.append(entries.col, entries.row)
    values = np.append(entries.data, np.zeros(entries.nnz))
    return scipy.sparse.csr_array((values, places), shape=rows.shape)


@kernel
def _pair_up(
    offsets: Indices,
    columns: Indices,
    values: Floats,
    cursors: Indices,
    owner: Indices,
    neighbour: Indices,
    diag: Floats,
    upper: Floats,
    lower: Floats,
) -> int:
    """Returns the number of faces, or -1 if an entry lacks its mirror.

    Rows ascend, so an upper entry's mirror is the first unread entry of the other row.
    """
    face = 0
    for row in range(len(diag)):
        for k in range(cursors[row], offsets[row + 1]):
            other = columns[k]
            if other == row:
                diag[row] = values[k]
                continue
            mirror = cursors[other]
            if other < row or mirror == offsets[other + 1] or columns[mirror] != row:
                return -1
            owner[face], neighbour[face] = row, other
            upper[face], lower[face] = values[k], values[mirror]
            cursors[other] += 1
            face += 1
    return face
