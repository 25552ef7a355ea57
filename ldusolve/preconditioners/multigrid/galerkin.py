"""Plans the coarse matrix `PᵀAP` as sums of fine values, so that a refresh is one gather.

A coarse off-diagonal is the sum of the fine entries between two aggregates. A coarse row sum
is the sum of the members' row sums, less their links to cells that have no aggregate. No sum
cancels for an M-matrix, so float32 is enough.
"""

import numpy as np

from ...backends.layout import Placed
from ...backends.operations import NEGATED, NOWHERE
from ...inputs import Indices
from ...jit import Ranged
from ...team import Team

_TABLE = 1024


def plan_product(
    fine: Placed, coarse: Placed, parents: Indices, groups: tuple[Indices, Indices], team: Team
) -> tuple[Indices, Indices]:
    """For each coarse value, a segment of the fine values that add up to it."""
    rows, count = fine.pattern.n_rows, coarse.pattern.n_rows
    targets = np.empty(fine.pattern.n_entries, np.uint32)
    cursors = np.zeros(coarse.layout.n_values + 2, np.uint32)
    shared = *groups, fine.pattern.offsets, targets, cursors
    arrays = parents, fine.pattern.columns, *vars(coarse.pattern).values(), coarse.places
    team.run(_count, count, *shared, *arrays, rows=rows)
    np.cumsum(cursors, out=cursors)
    indices = np.empty(cursors[-1], np.uint32)
    team.run(_fill, count, *shared, fine.places, indices, rows=rows)
    return cursors[:-1], indices


@Ranged
def _count(
    first: int,
    last: int,
    groups: Indices,
    members: Indices,
    offsets: Indices,
    targets: Indices,
    cursors: Indices,
    parents: Indices,
    columns: Indices,
    coarse_offsets: Indices,
    coarse_columns: Indices,
    coarse_places: Indices,
) -> None:
    """Find each fine entry's coarse value, and count it two places up in `cursors`."""
    entries = np.zeros(_TABLE, np.uint32)  # hints, by a column's low bits
    for aggregate in range(first, last):
        for entry in range(coarse_offsets[aggregate], coarse_offsets[aggregate + 1]):
            entries[coarse_columns[entry] & (_TABLE - 1)] = entry
        cursors[aggregate + 2] += groups[aggregate + 1] - groups[aggregate]
        for member in range(groups[aggregate], groups[aggregate + 1]):
            cell = members[member]
            for k in range(offsets[cell], offsets[cell + 1]):
                other = parents[columns[k]]
                if other == aggregate:
                    targets[k] = NOWHERE
                    continue
                target = np.uint32(aggregate)
                if other != NOWHERE:
                    entry = entries[other & (_TABLE - 1)]
                    if coarse_columns[entry] != other:
                        entry = coarse_offsets[aggregate]
                        while coarse_columns[entry] != other:
                            entry += 1
                    target = coarse_places[entry]
                targets[k] = target
                cursors[target + 2] += 1


@Ranged
def _fill(
    first: int,
    last: int,
    groups: Indices,
    members: Indices,
    offsets: Indices,
    targets: Indices,
    cursors: Indices,
    places: Indices,
    indices: Indices,
) -> None:
    for aggregate in range(first, last):
        for member in range(groups[aggregate], groups[aggregate + 1]):
            cell = members[member]
            indices[cursors[aggregate + 1]] = cell
            cursors[aggregate + 1] += 1
            for k in range(offsets[cell], offsets[cell + 1]):
                target = targets[k]
                if target != NOWHERE:
                    indices[cursors[target + 1]] = places[k] + NEGATED * (target == aggregate)
                    cursors[target + 1] += 1
