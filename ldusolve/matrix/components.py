"""The connected parts of a mesh."""

import numpy as np
from numpy.typing import NDArray

from ..runtime.inputs import Floats, Indices, frozen
from ..runtime.jit import Ranged, inline, kernel
from ..runtime.team import Team
from .topology import Coefficients, Topology


def components_of(
    topology: Topology, team: Team, cut_by: Coefficients | None = None
) -> tuple[Indices, int]:
    """Each own cell's component, numbered in the order of their first cells, and their count.

    Faces on which `cut_by` is zero join nothing.
    """
    (pattern, sides, _, _), n = topology.rows, topology.n_cells
    if cut_by is None:
        team.run(_find_orphans, n, pattern.offsets, pattern.columns, found := np.zeros(1, np.bool_))
        if not found[0]:  # each cell but the first has an earlier neighbour
            return np.zeros(n, np.uint32), min(n, 1)
    upper, lower = cut_by[1:] if cut_by else [frozen(np.empty(0))] * 2
    faces, labels = (pattern.offsets, pattern.columns, sides, upper, lower), np.empty(n, np.uint32)
    parts = team.divide(n).threads
    team.run(_join_within, parts, parts, *faces, labels, rows=n)
    return labels, _join_across(parts, *faces, labels)


@Ranged
def _find_orphans(
    first: int, last: int, offsets: Indices, columns: Indices, found: NDArray[np.bool_]
) -> None:
    for row in range(max(first, 1), last):
        if offsets[row] == offsets[row + 1] or columns[offsets[row]] > row:
            found[0] = True
            break


@inline
def _root(parents: Indices, cell: int) -> int:
    while parents[cell] != cell:
        parents[cell] = parents[parents[cell]]
        cell = parents[cell]
    return cell


@inline
def _join(
    row: int, low: int, high: int, offsets: Indices, columns: Indices, sides: Indices,
    upper: Floats, lower: Floats, parents: Indices,
) -> None:  # fmt: skip
    """A row and its neighbours in a range, by union-find in which parents precede children."""
    ours = parents[row]
    for k in range(offsets[row], offsets[row + 1]):
        other = columns[k]
        if other >= high:
            break
        if other < low or parents[other] == ours:
            continue
        if not len(upper) or upper[sides[k] >> 1] != 0 or lower[sides[k] >> 1] != 0:
            one, two = _root(parents, ours), _root(parents, other)
            parents[max(one, two)] = ours = np.uint32(min(one, two))


@Ranged
def _join_within(
    first: int, last: int, parts: int, offsets: Indices, columns: Indices, sides: Indices,
    upper: Floats, lower: Floats, parents: Indices,
) -> None:  # fmt: skip
    low = len(parents) * first // parts
    for row in range(low, len(parents) * last // parts):
        parents[row] = row
        _join(row, low, row, offsets, columns, sides, upper, lower, parents)


@kernel
def _join_across(
    parts: int, offsets: Indices, columns: Indices, sides: Indices, upper: Floats, lower: Floats,
    parents: Indices,
) -> int:  # fmt: skip
    """`parents` ends as the labels. Returns their count."""
    for part in range(1, parts):
        low = len(parents) * part // parts
        for row in range(low, len(parents) * (part + 1) // parts):
            _join(row, 0, low, offsets, columns, sides, upper, lower, parents)
    count = 0
    for cell in range(len(parents)):
        if parents[cell] == cell:
            parents[cell], count = count, count + 1
        else:
            parents[cell] = parents[parents[cell]]
    return count
