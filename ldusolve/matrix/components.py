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

    Faces on which `cut_by` is zero join nothing. It is union-find in which parents precede their
    children. Threads may overwrite each other's joins, so they repeat until none is missing.
    """
    (pattern, sides, _, _), n = topology.rows, topology.n_cells
    if cut_by is None:
        team.run(_find_orphans, n, pattern.offsets, pattern.columns, found := np.zeros(1, np.bool_))
        if not found[0]:  # each cell but the first has an earlier neighbour
            return np.zeros(n, np.uint32), min(n, 1)
    upper, lower = cut_by[1:] if cut_by else [frozen(np.empty(0))] * 2
    faces = pattern.offsets, pattern.columns, sides, upper, lower
    labels, has_joined = np.arange(n, dtype=np.uint32), np.ones(1, np.bool_)
    while has_joined[0]:
        has_joined[0] = False
        team.run(_join, n, *faces, labels, has_joined)
        has_joined[0] &= team.divide(n).threads > 1
    return labels, _number(labels)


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
    """It halves the path, but writes nothing where that is short, as other threads read it."""
    parent: int = parents[cell]
    while parents[parent] != parent:
        parents[cell] = above = parents[parent]
        cell, parent = above, parents[above]
    return parent


@Ranged
def _join(
    first: int, last: int, offsets: Indices, columns: Indices, sides: Indices, upper: Floats,
    lower: Floats, parents: Indices, has_joined: NDArray[np.bool_],
) -> None:  # fmt: skip
    """Each row and its earlier neighbours."""
    joins = False
    for row in range(np.uint32(first), np.uint32(last)):
        ours = _root(parents, row)
        for k in range(offsets[row], offsets[row + np.uint32(1)]):
            if columns[k] > row:
                break
            if parents[columns[k]] == ours:
                continue
            if not len(upper) or upper[sides[k] >> 1] != 0 or lower[sides[k] >> 1] != 0:
                theirs = _root(parents, columns[k])
                if theirs != ours:
                    parents[max(ours, theirs)] = min(ours, theirs)
                    ours, joins = min(ours, theirs), True
    if joins:
        has_joined[0] = True


@kernel
def _number(parents: Indices) -> int:
    """`parents` ends as the labels. Returns their count."""
    count = 0
    for cell in range(len(parents)):
        if parents[cell] == cell:
            parents[cell], count = count, count + 1
        else:
            parents[cell] = parents[parents[cell]]
    return count
