"""Turns a mesh's faces into rows.

Each thread takes a range of rows, and reads the blocks of faces that reach into it. So no two
write to one row, and every row gets its faces in their order, however many threads there are.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..runtime.arrays import running_totals
from ..runtime.inputs import Indices
from ..runtime.jit import Ranged, inline, kernel
from ..runtime.sorting import sort_row
from ..runtime.team import Team
from .pattern import Pattern

_BLOCK = 32  # faces
_MOST_PARTS = 63  # a bit for each, and one for a face that joins a cell to itself
_LOOP = np.uint64(1 << 63)

Marks = NDArray[np.uint64]


class Rows(NamedTuple):
    """The faces, seen row by row.

    A side is `2 * face` in the owner's row, where the coefficient is `upper[face]`, and
    `2 * face + 1` in the neighbour's. Of several faces between two cells, the pattern
    holds the first.
    """

    pattern: Pattern
    sides: Indices  # one for each entry of the pattern
    repeats: Indices  # pairs: a side of a later face, and the first face's side in that row
    loops: Indices  # faces that join a cell to itself


def rows_of(owner: Indices, neighbour: Indices, n_cells: int, team: Team) -> Rows:
    """Ghosts, which are numbered from `n_cells` on, get no rows."""
    n_faces, parts = len(owner), min(team.divide(n_cells).threads, _MOST_PARTS)
    share, reaches = -(-n_cells // parts), np.empty(-(-n_faces // _BLOCK), np.uint64)
    team.run(_mark_blocks, len(reaches), share, owner, neighbour, reaches, rows=n_faces // 4)
    has_loops = reaches.max(initial=0) >= _LOOP
    loops = np.flatnonzero(owner == neighbour if has_loops else []).astype(np.uint32)

    faces, cursors = (share, owner, neighbour, reaches), np.empty(n_cells, np.uint32)
    team.run(_count_sides, parts, *faces, cursors, rows=n_cells)
    offsets, total, longest = running_totals(team, cursors)
    columns, sides = np.empty(total, np.uint32), np.empty(total, np.uint32)
    team.run(_place_sides, parts, *faces, offsets, cursors, columns, sides, rows=n_cells)
    has_repeats = np.zeros(1, np.bool_)
    team.run(_sort_rows, n_cells, offsets, columns, sides, has_repeats)
    repeats = np.empty((total if has_repeats[0] else 0, 2), np.uint32)
    kept = _merge(offsets, columns, sides, repeats) if has_repeats[0] else total
    pattern = Pattern(offsets, columns[:kept], longest)
    return Rows(pattern, sides[:kept], repeats[: total - kept].copy(), loops)


@Ranged
def _mark_blocks(
    first: int, last: int, share: int, owner: Indices, neighbour: Indices, reaches: Marks
) -> None:
    """Which parts each block reaches into. A ghost may mark any."""
    inverse, one = 1 / max(share, 1), np.uint64(1)
    for block in range(first, last):
        part = slice(block * _BLOCK, (block + 1) * _BLOCK)
        ours, theirs, marks = owner[part], neighbour[part], np.uint64(0)
        for i in range(len(ours)):
            marks |= one << np.uint64((ours[i] + 0.5) * inverse)
            marks |= one << np.uint64(min((theirs[i] + 0.5) * inverse, _MOST_PARTS - 1))
            marks |= _LOOP * np.uint64(ours[i] == theirs[i])
        reaches[block] = marks


@inline
def _part(first: int, last: int, share: int, n_cells: int) -> tuple[int, int, np.uint64]:
    """The first row of these parts, the row after them, and their marks."""
    marks = (np.uint64(1) << np.uint64(last)) - (np.uint64(1) << np.uint64(first))
    return min(share * first, n_cells), min(share * last, n_cells), marks


@inline
def _list_sides(
    block: int, low: int, high: int, owner: Indices, neighbour: Indices, rows: Indices,
    sides: Indices,
) -> int:  # fmt: skip
    """Those of a block that lie in these rows. No branch could be foreseen, so there is none."""
    count, first, span = np.uint64(0), np.uint32(low), np.uint32(high - low)
    for face in range(np.uint64(block * _BLOCK), np.uint64(min((block + 1) * _BLOCK, len(owner)))):
        i, j = owner[face], neighbour[face]
        rows[count], sides[count] = i, face + face
        count += np.uint64((np.uint32(i - first) < span) & (i != j))
        rows[count], sides[count] = j, face + face + np.uint64(1)
        count += np.uint64((np.uint32(j - first) < span) & (i != j))
    return int(count)


@Ranged
def _count_sides(
    first: int, last: int, share: int, owner: Indices, neighbour: Indices, reaches: Marks,
    counts: Indices,
) -> None:  # fmt: skip
    low, high, own = _part(first, last, share, len(counts))
    rows, found = np.empty(2 * _BLOCK, np.uint32), np.empty(2 * _BLOCK, np.uint32)
    counts[low:high] = 0
    for block in range(len(reaches)):
        if reaches[block] & own:
            for k in range(_list_sides(block, low, high, owner, neighbour, rows, found)):
                counts[rows[k]] += 1


@Ranged
def _place_sides(
    first: int, last: int, share: int, owner: Indices, neighbour: Indices, reaches: Marks,
    offsets: Indices, cursors: Indices, columns: Indices, sides: Indices,
) -> None:  # fmt: skip
    low, high, own = _part(first, last, share, len(cursors))
    rows, found = np.empty(2 * _BLOCK, np.uint32), np.empty(2 * _BLOCK, np.uint32)
    for row in range(np.uint64(low), np.uint64(high)):
        cursors[row] = offsets[row]
    for block in range(len(reaches)):
        if reaches[block] & own:
            for k in range(_list_sides(block, low, high, owner, neighbour, rows, found)):
                row, place, face = rows[k], cursors[rows[k]], np.uint32(found[k] >> 1)
                columns[place], sides[place] = owner[face] ^ neighbour[face] ^ row, found[k]
                cursors[row] = place + 1


@Ranged
def _sort_rows(
    first: int, last: int, offsets: Indices, columns: Indices, sides: Indices,
    has_repeats: NDArray[np.bool_],
) -> None:  # fmt: skip
    """Equal columns keep their order. Faces in OpenFOAM's order give rows that ascend already."""
    for row in range(first, last):
        start, end, ascends = np.int64(offsets[row]), np.int64(offsets[row + 1]), True
        for k in range(start + 1, end):
            ascends &= columns[np.uint64(k - 1)] < columns[np.uint64(k)]
        if ascends:
            continue
        sort_row(columns, sides, start, end)
        for k in range(start + 1, end):
            if columns[np.uint64(k - 1)] == columns[np.uint64(k)]:
                has_repeats[0] = True


@kernel
def _merge(offsets: Indices, columns: Indices, sides: Indices, repeats: Indices) -> int:
    kept = start = 0
    for row in range(len(offsets) - 1):
        end = offsets[row + 1]
        for k in range(start, end):
            if k > start and columns[k] == columns[kept - 1]:
                repeats[k - kept, 0], repeats[k - kept, 1] = sides[k], sides[kept - 1]
            else:
                columns[kept], sides[kept] = columns[k], sides[k]
                kept += 1
        start, offsets[row + 1] = end, kept
    return kept
