"""Finds how many unknowns each cell of a SciPy matrix has, from a sample of its rows."""

from functools import partial
from typing import Any

import numpy as np

from ..runtime import inputs
from ..runtime.inputs import Floats, Indices
from ..runtime.jit import kernel
from .sparse import checked_rows, indices_of

_LARGEST, _FEWEST = 8, 16  # unknowns in a cell, and cells that show a pattern
_SAMPLES, _STRIDE = 101, 1_000_003  # and a prime step between them
# Wide rows nest by chance, so from this many groups on, a cell must meet most of their columns.
_WIDE, _WHOLE, _LONGEST = 12, 0.9, 1000
_NESTED = 0.9  # of the cells: the rest may lie at a front, or have their values fixed


def find_block_size(M: Any) -> int:
    """An M-matrix needs no blocks, and a stencil has none. Otherwise BSR's are taken.

    In another format, some row of a cell meets all the cells that its other rows meet. The least
    size for which that holds may be part of a cell, so multiples of it are tried too.
    """
    n, is_bsr = M.shape[0], M.format == "bsr" and M.blocksize[0] == M.blocksize[1] > 1
    sizes = [size for size in range(2, _LARGEST + 1) if n % size == 0 and n >= _FEWEST * size]
    if not (sizes or (is_bsr and n)) or M.shape != (n, n):
        return 1
    if is_bsr and not _may_be_m_matrix(M):
        return int(M.blocksize[0])
    rows = M if M.format == "csr" and M.dtype == np.float64 else checked_rows(M)
    offsets, columns = indices_of(rows)
    if len(offsets) != n + 1 or offsets.max() > min(len(columns), len(rows.data)):
        return 1  # it is damaged, and will be refused
    if rows.dtype.kind != "c" and _is_m_matrix(offsets, columns, inputs.floats("A", rows.data)):
        return 1
    if (
        not is_bsr
        and rows.dtype.kind != "c"
        and _has_constraints_apart(offsets, columns, inputs.floats("A", rows.data))
    ):
        return 1
    if is_bsr or _is_stencil(offsets, columns):
        return int(M.blocksize[0]) if is_bsr else 1
    nests = partial(_nests, offsets, columns, np.empty(n // 2 + 1, np.uint32))
    if not (least := next((size for size in sizes if nests(size, size)), 0)):
        return 1
    return max(size for size in sizes if size % least == 0 and nests(size, least))


def _may_be_m_matrix(M: Any) -> bool:
    """By a glance at BSR's blocks, which saves converting it: most of its values have one sign."""
    values = M.data[:: len(M.data) // _SAMPLES + 1]
    if values.dtype.kind == "c":
        return False
    signs = np.sign(values[:, ~np.eye(M.blocksize[0], dtype=np.bool_)])
    return bool(signs.max(initial=0) - signs.min(initial=0) < 2)


@kernel
def _is_m_matrix(offsets: Indices, columns: Indices, values: Floats) -> bool:
    for sample in range(_SAMPLES):
        row, diagonal, others, reach = sample * _STRIDE % (len(offsets) - 1), 0.0, 0.0, 0.0
        for k in range(offsets[row], offsets[row + 1]):
            if columns[k] == row:
                diagonal += values[k]
            else:
                others, reach = others + values[k], reach + abs(values[k])
        if not (np.sign(diagonal) * others <= -0.999 * reach and reach <= 1.001 * abs(diagonal)):
            return False
    return True


@kernel
def _has_constraints_apart(offsets: Indices, columns: Indices, values: Floats) -> bool:
    """Whether long runs of diagonals differ in their sign, as pressures after velocities do."""
    n, runs = len(offsets) - 1, np.zeros(3, np.int64)
    for sample in range(5 * _SAMPLES):
        top, signs = sample * _STRIDE % (n - _LARGEST), 0
        for row in range(top, top + _LARGEST):
            diagonal = 0.0
            for k in range(offsets[row], offsets[row + 1]):
                diagonal += values[k] * (columns[k] == row)
            is_fixed = offsets[row + 1] - offsets[row] < 2
            signs |= 7 if is_fixed else 1 << (diagonal > 0) + (diagonal >= 0)
        for sign in range(3):
            runs[sign] += signs == 1 << sign
    return bool(runs.sum() - runs.max() > 2 and runs.sum() > 4 * _SAMPLES)


@kernel
def _is_stencil(offsets: Indices, columns: Indices) -> bool:
    """Whether most rows repeat the one before, a column further on, but for what a wall cuts."""
    repeats = 0
    for sample in range(_SAMPLES):
        row = 1 + sample * _STRIDE % (len(offsets) - 2)
        before, start, end = (
            np.int64(offsets[row - 1]),
            np.int64(offsets[row]),
            np.int64(offsets[row + 1]),
        )
        i, j, common = before, start, np.int64(0)
        while i < start and j < end:
            lead = np.int64(columns[j]) - np.int64(columns[i]) - 1
            i, j, common = i + (lead >= 0), j + (lead <= 0), common + (lead == 0)
        lengths = start - before, end - start
        repeats += int(common == min(lengths) and 2 * common > max(lengths))
    return 5 * repeats > 3 * _SAMPLES


@kernel
def _count_columns(offsets: Indices, columns: Indices, top: int, size: int) -> int:
    """The distinct ones in a cell's rows."""
    own, count = columns[offsets[top] : offsets[top + size]], 0
    for k in range(min(len(own), _LONGEST)):
        is_new = True
        for earlier in range(k):
            is_new &= own[earlier] != own[k]
        count += is_new
    return count if len(own) <= _LONGEST else len(own)


@kernel
def _nests(offsets: Indices, columns: Indices, last_rows: Indices, size: int, grain: int) -> bool:
    """Whether in most cells of `size` rows, one meets all groups of `grain` columns that any does.

    `last_rows` is for each group one more than the last row that met it.
    """
    nested, last_group = 0, len(last_rows) - 1
    for sample in range(_SAMPLES):
        cell = sample * _STRIDE % ((len(offsets) - 1) // size)
        top, met_by_any, met_by_one = size * cell, 0, 0
        for k in range(offsets[top], offsets[top + size]):
            last_rows[min(columns[k] // grain, last_group)] = 0
        for row in range(top, top + size):
            met = 0
            for k in range(offsets[row], offsets[row + 1]):
                group = min(columns[k] // grain, last_group)
                if group * grain // size != cell and last_rows[group] <= row:
                    met, met_by_any = met + 1, met_by_any + (last_rows[group] == 0)
                    last_rows[group] = row + 1
            met_by_one = max(met_by_one, met)
        is_whole = (
            met_by_any < _WIDE
            or _count_columns(offsets, columns, top, size) >= _WHOLE * grain * met_by_any + size
        )
        nested += met_by_one == met_by_any and is_whole
    return nested >= _NESTED * _SAMPLES
