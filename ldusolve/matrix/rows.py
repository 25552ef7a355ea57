"""Turns a mesh's faces into rows.

Each thread takes a range of rows, and reads the blocks of faces that reach into it. So no two
write to one row, and every row gets its faces in their order, however many threads there are.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..runtime.arrays import running_totals
from ..runtime.inputs import Indices
from ..runtime.jit import Ranged, kernel
from ..runtime.team import Team
from .pattern import Pattern

_BLOCK = 1024  # faces
_SHORT = 32  # entries in a row, up to which insertion is the quickest sort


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
    n_faces, parts = len(owner), team.divide(n_cells).threads
    spans = np.empty((-(-n_faces // _BLOCK), 4), np.uint32)
    has_loops = np.empty(len(spans), np.bool_)
    team.run(_span_blocks, len(spans), owner, neighbour, spans, has_loops, rows=n_faces // 8)
    loops = np.flatnonzero(owner == neighbour if has_loops.any() else []).astype(np.uint32)

    faces, cursors = (parts, owner, neighbour, spans), np.empty(n_cells, np.uint32)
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
def _span_blocks(
    first: int, last: int, owner: Indices, neighbour: Indices, spans: Indices,
    has_loops: NDArray[np.bool_],
) -> None:  # fmt: skip
    """The least and the greatest owner of each block, and the same of its neighbours."""
    for block in range(first, last):
        part = slice(block * _BLOCK, (block + 1) * _BLOCK)
        ours, theirs, loops = owner[part], neighbour[part], False
        a, b, c, d = ours[0], ours[0], theirs[0], theirs[0]
        for i in range(len(ours)):
            a, b, c, d = min(a, ours[i]), max(b, ours[i]), min(c, theirs[i]), max(d, theirs[i])
            loops |= ours[i] == theirs[i]
        spans[block, 0], spans[block, 1], spans[block, 2], spans[block, 3] = a, b, c, d
        has_loops[block] = loops


@Ranged
def _count_sides(
    first: int, last: int, parts: int, owner: Indices, neighbour: Indices, spans: Indices,
    counts: Indices,
) -> None:  # fmt: skip
    low, high = len(counts) * first // parts, len(counts) * last // parts
    counts[low:high] = 0
    for block in range(len(spans)):
        a, b, c, d = spans[block, 0], spans[block, 1], spans[block, 2], spans[block, 3]
        if (a < high and b >= low) or (c < high and d >= low):
            end = min((block + 1) * _BLOCK, len(owner))
            for face in range(np.uint64(block * _BLOCK), np.uint64(end)):
                i, j = owner[face], neighbour[face]
                if low <= i < high and i != j:
                    counts[i] += 1
                if low <= j < high and i != j:
                    counts[j] += 1


@Ranged
def _place_sides(
    first: int, last: int, parts: int, owner: Indices, neighbour: Indices, spans: Indices,
    offsets: Indices, cursors: Indices, columns: Indices, sides: Indices,
) -> None:  # fmt: skip
    low, high = len(cursors) * first // parts, len(cursors) * last // parts
    for row in range(np.uint64(low), np.uint64(high)):
        cursors[row] = offsets[row]
    for block in range(len(spans)):
        a, b, c, d = spans[block, 0], spans[block, 1], spans[block, 2], spans[block, 3]
        if (a < high and b >= low) or (c < high and d >= low):
            end = min((block + 1) * _BLOCK, len(owner))
            for face in range(np.uint64(block * _BLOCK), np.uint64(end)):
                i, j = owner[face], neighbour[face]
                if low <= i < high and i != j:
                    place = cursors[i]
                    columns[place], sides[place], cursors[i] = j, face + face, place + 1
                if low <= j < high and i != j:
                    place, side = cursors[j], np.uint32(face + face) + 1
                    columns[place], sides[place], cursors[j] = i, side, place + 1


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
        if end - start > _SHORT:
            order = np.argsort(columns[start:end], kind="mergesort")
            unsorted = columns[start:end].copy(), sides[start:end].copy()
            for k in range(len(order)):
                columns[start + k], sides[start + k] = unsorted[0][order[k]], unsorted[1][order[k]]
        for k in range(start + 1, end):
            column, side, place = columns[k], sides[k], k
            while place > start and columns[place - 1] > column:
                columns[place], sides[place] = columns[place - 1], sides[place - 1]
                place -= 1
            columns[place], sides[place] = column, side
            if place > start and columns[place - 1] == column:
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
