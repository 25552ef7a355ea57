"""Turns a SciPy sparse matrix into faces."""

import copy
from typing import Any

import numpy as np
import scipy.sparse

from ..runtime import inputs
from ..runtime.inputs import EPSILON, EPSILON_32, Floats, Indices, Scalars, frozen
from ..runtime.jit import kernel
from ..runtime.lanes import Size, count_of, size_of
from . import blocks

_GLANCE = 101  # faces between those that are compared first


def to_faces(M: Any, size: int) -> tuple[Indices, Indices, Scalars, Scalars, Scalars | None, float]:
    """owner, neighbour, diag, upper, lower (None if it mirrors upper) and the type's epsilon.

    Each cell has `size` rows.
    """
    inputs.require_count("block_size", size, least=1)
    rows = _canonical(M) if size == 1 else checked_rows(M)
    if rows.shape[0] % size:
        raise ValueError(f"block_size is {size}, which does not divide {rows.shape[0]:,} unknowns")
    is_plain = size == 1 and blocks.are_plain(rows.data)
    owner, neighbour, diag, upper, lower = _paired(rows) if is_plain else _in_blocks(rows, size)
    is_shared = is_mirrored(blocks.transposed(upper), lower)
    epsilon = EPSILON_32 if M.dtype in (np.float32, np.complex64) else EPSILON
    return owner, neighbour, diag, upper, None if is_shared else lower, epsilon


def is_mirrored(upper: Scalars, lower: Scalars) -> bool:
    return all(np.array_equal(upper[::step], lower[::step]) for step in (_GLANCE, 1))


def _in_blocks(rows: Any, size: int) -> tuple[Indices, Indices, Scalars, Scalars, Scalars]:
    """The cells' faces are paired with a number for each block, which then finds its place."""
    inputs.require_size(size * rows.shape[0])
    n, (offsets, columns) = rows.shape[0] // size, indices_of(rows)
    starts, cells = np.zeros(n + 1, np.uint32), np.empty(len(columns), np.uint32)
    count = _list_blocks(size_of(size), offsets, columns, starts, cells)
    numbered = np.arange(1.0, count + 1), cells[:count].astype(np.int32), starts.view(np.int32)
    pattern = scipy.sparse.csr_array(numbered, shape=(n, n))
    pattern.sort_indices()
    owner, neighbour, *numbers = _paired(pattern)
    inputs.require_size(size**2 * (total := n + 2 * len(owner)))
    places = np.empty(count + 1, np.uint32)
    places[np.concatenate(numbers).astype(np.intp)] = np.arange(total, dtype=np.uint32)
    values = np.zeros((total, size, size)[: 3 if size > 1 else 1], rows.dtype)
    _scatter(size_of(size), offsets, columns, rows.data, starts, cells, places[1:], values.ravel())
    diag, upper, lower = np.split(values, [n, n + len(owner)])
    return owner, neighbour, diag, upper, lower


@kernel
def _list_blocks(
    size: Size, offsets: Indices, columns: Indices, starts: Indices, cells: Indices
) -> int:
    """The cells that each cell's rows meet, as they first appear."""
    k, count, last_met = np.uint32(count_of(size)), 0, np.zeros(len(starts), np.uint32)
    for cell in range(1, len(starts)):
        for entry in range(offsets[k * (cell - 1)], offsets[k * cell]):
            other = columns[entry] // k
            if last_met[other] != cell:
                last_met[other], cells[count], count = cell, other, count + 1
        starts[cell] = count
    return count


@kernel
def _scatter(
    size: Size, offsets: Indices, columns: Indices, entries: Scalars, starts: Indices,
    cells: Indices, places: Indices, values: Scalars,
) -> None:  # fmt: skip
    k, place_of = np.uint32(count_of(size)), np.empty(len(starts), np.uint32)
    for cell in range(len(starts) - 1):
        for block in range(starts[cell], starts[cell + 1]):
            place_of[cells[block]] = places[block]
        for i in range(k):
            for entry in range(offsets[k * cell + i], offsets[k * cell + i + 1]):
                column = columns[entry]
                values[(place_of[column // k] * k + i) * k + column % k] += entries[entry]


def indices_of(rows: Any) -> tuple[Indices, Indices]:
    offsets, columns = (
        frozen(np.require(a, np.int32, ["C"]).view(np.uint32)) for a in (rows.indptr, rows.indices)
    )
    return offsets, columns


def _paired(rows: Any) -> tuple[Indices, Indices, Floats, Floats, Floats]:
    while True:
        owner, neighbour = (np.empty(rows.nnz // 2, np.uint32) for _ in range(2))
        diag, upper, lower = np.zeros(rows.shape[0]), np.empty(len(owner)), np.empty(len(owner))
        offsets, columns = indices_of(rows)
        values = inputs.floats("A", rows.data)
        count = _pair_up(
            offsets, columns, values, offsets.copy(), owner, neighbour, diag, upper, lower
        )
        if count >= 0:
            return owner[:count], neighbour[:count], diag, upper[:count], lower[:count]
        rows = _mirrored(rows)


def checked_rows(M: Any, name: str = "A") -> Any:
    """`M` as CSR in double precision. `M` is left as it is. Only `A` must be square."""
    if not scipy.sparse.issparse(M):
        advice = " For a dense array, pass scipy.sparse.csr_array(A)"
        raise ValueError(
            f"A must be an LduMatrix or a SciPy sparse matrix, not {type(M).__name__}."
            + advice * isinstance(M, np.ndarray | list)
        )
    matrix: Any = M
    if len(matrix.shape) != 2 or (name == "A" and matrix.shape[0] != matrix.shape[1]):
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
            raise ValueError(f"{name} is not a valid {matrix.format} matrix: {error}") from None
    rows = matrix.tocsr().astype(dtype, copy=False)
    # A new object, because SciPy remembers an answer that later edits may have made wrong.
    return scipy.sparse.csr_array((rows.data, rows.indices, rows.indptr), shape=rows.shape)


def _canonical(M: Any) -> Any:
    """The same, with sorted, distinct columns."""
    if not (rows := checked_rows(M)).has_canonical_format:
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
