"""Turns a SciPy sparse matrix into faces."""

import copy
from typing import Any

import numpy as np
import scipy.sparse

from ..runtime import inputs
from ..runtime.inputs import EPSILON, EPSILON_32, Floats, Indices, Scalars, frozen
from ..runtime.jit import kernel
from . import blocks


def to_faces(M: Any, size: int) -> tuple[Indices, Indices, Scalars, Scalars, Scalars | None, float]:
    """owner, neighbour, diag, upper, lower (None if it mirrors upper) and the type's epsilon.

    Each cell has `size` rows.
    """
    inputs.require_count("block_size", size, least=1)
    rows = _canonical(M)
    if rows.shape[0] % size:
        raise ValueError(f"block_size is {size}, which does not divide {rows.shape[0]:,} unknowns")
    if size > 1:
        inputs.require_size(size * rows.shape[0])
        (rows := rows.tobsr((size, size))).sort_indices()
    # The faces are paired with a number for each block, which then picks it.
    values, is_plain = rows.data, blocks.are_plain(rows.data)
    if not is_plain:
        numbered = np.arange(1.0, len(values) + 1), rows.indices, rows.indptr
        rows = scipy.sparse.csr_array(numbered, shape=(len(rows.indptr) - 1,) * 2)
    owner, neighbour, *arrays = _paired(rows)
    if not is_plain:
        values = np.concatenate([np.zeros((1, *values.shape[1:])), values])
        arrays = [values[numbers.astype(np.intp)] for numbers in arrays]
    diag, upper, lower = arrays
    distinct = None if np.array_equal(blocks.transposed(upper), lower) else lower
    epsilon = EPSILON_32 if M.dtype in (np.float32, np.complex64) else EPSILON
    return owner, neighbour, diag, upper, distinct, epsilon


def _paired(rows: Any) -> tuple[Indices, Indices, Floats, Floats, Floats]:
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
            return owner[:count], neighbour[:count], diag, upper[:count], lower[:count]
        rows = _mirrored(rows)


def _canonical(M: Any) -> Any:
    """`M` as CSR in double precision, with sorted, distinct columns. `M` is left as it is."""
    if not scipy.sparse.issparse(M):
        advice = " For a dense array, pass scipy.sparse.csr_array(A)"
        raise ValueError(
            f"A must be an LduMatrix or a SciPy sparse matrix, not {type(M).__name__}."
            + advice * isinstance(M, np.ndarray | list)
        )
    matrix: Any = M
    if len(matrix.shape) != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"A must be square, but has shape {matrix.shape}")
    dtype = np.complex128 if matrix.dtype.kind == "c" else np.float64
    inputs.require_size(max(matrix.shape[0], matrix.nnz))
    if matrix.format in ("coo", "csr", "csc", "bsr"):  # so that duplicates add in float64
        matrix = copy.copy(matrix)
        matrix.data = matrix.data.astype(dtype, copy=False)
    if hasattr(matrix, "check_format"):  # SciPy's conversions trust the indices
        try:
            matrix.check_format(full_check=True)
        except ValueError as error:
            raise ValueError(f"A is not a valid {matrix.format} matrix: {error}") from None
    rows = matrix.tocsr().astype(dtype, copy=False)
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
