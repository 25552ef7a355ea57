"""Turns a SciPy sparse matrix into faces."""

from typing import Any

import numpy as np
import scipy.sparse

from . import inputs
from .inputs import EPSILON, EPSILON_32, Floats, Indices
from .jit import kernel


def to_faces(M: Any) -> tuple[Indices, Indices, Floats, Floats, Floats | None, float]:
    """owner, neighbour, diag, upper, lower (None if equal to upper) and the type's epsilon."""
    rows = _canonical(M)
    columns = rows.tocsc()
    most = rows.nnz
    owner, neighbour = np.empty(most, np.uint32), np.empty(most, np.uint32)
    diag, upper, lower = np.zeros(rows.shape[0]), np.zeros(most), np.zeros(most)
    count = _pair_up(*_arrays(rows), *_arrays(columns), owner, neighbour, diag, upper, lower)
    upper, lower = upper[:count].copy(), lower[:count]
    distinct = None if np.array_equal(upper, lower) else lower.copy()
    epsilon = EPSILON_32 if M.dtype == np.float32 else EPSILON
    return owner[:count], neighbour[:count], diag, upper, distinct, epsilon


def _canonical(M: Any) -> Any:
    """`M` as float64 CSR with sorted, distinct columns. `M` itself is left as it is."""
    if not scipy.sparse.issparse(M):
        raise ValueError(
            f"A must be an LduMatrix or a SciPy sparse matrix, not {type(M).__name__}."
            " For a dense array, pass scipy.sparse.csr_array(A)"
        )
    matrix: Any = M
    if len(matrix.shape) != 2 or matrix.shape[0] != matrix.shape[1]:
        raise ValueError(f"A must be square, but has shape {matrix.shape}")
    if matrix.dtype.kind == "c":
        raise ValueError("A is complex, and complex values are not supported")
    inputs.require_size(max(matrix.shape[0], matrix.nnz))
    matrix = matrix.copy()
    if hasattr(matrix, "check_format"):  # SciPy's conversions trust the indices
        try:
            matrix.check_format(full_check=True)
        except ValueError as error:
            raise ValueError(f"A is not a valid {matrix.format} matrix: {error}") from None
    if matrix.format in ("coo", "csr", "csc", "bsr"):  # so that duplicates add in float64
        matrix.data = matrix.data.astype(np.float64, copy=False)
    rows = matrix.tocsr().astype(np.float64, copy=False)
    rows.sum_duplicates()
    return rows


def _arrays(compressed: Any) -> tuple[Indices, Indices, Floats]:
    offsets, indices = compressed.indptr, compressed.indices
    return offsets.astype(np.uint32), indices.astype(np.uint32), compressed.data


@kernel
def _pair_up(
    row_offsets: Indices,
    row_indices: Indices,
    row_values: Floats,
    column_offsets: Indices,
    column_indices: Indices,
    column_values: Floats,
    owner: Indices,
    neighbour: Indices,
    diag: Floats,
    upper: Floats,
    lower: Floats,
) -> int:
    """Merge each cell's row with its column: a face exists where either side does."""
    n, face = len(diag), 0
    for cell in range(n):
        r, c = np.int64(row_offsets[cell]), np.int64(column_offsets[cell])
        while r < row_offsets[cell + 1] or c < column_offsets[cell + 1]:
            in_row = row_indices[r] if r < row_offsets[cell + 1] else n
            in_column = column_indices[c] if c < column_offsets[cell + 1] else n
            other = min(in_row, in_column)
            if other == cell:
                diag[cell] = row_values[r]
            elif other > cell:
                owner[face], neighbour[face] = cell, other
                upper[face] = row_values[r] if in_row == other else 0.0
                lower[face] = column_values[c] if in_column == other else 0.0
                face += 1
            r += in_row == other
            c += in_column == other
    return face
