"""Plans the coarse matrix `PᵀAP` as sums of fine values, so that a refresh is one gather.

A coarse off-diagonal is the sum of the fine entries between two aggregates. A coarse row sum
is the sum of the members' row sums, less their links to cells that have no aggregate. No sum
cancels for an M-matrix, so float32 is enough.
"""

import numpy as np

from ..program.operations import NEGATED
from ..runtime.inputs import NOWHERE, Indices
from ..runtime.jit import Ranged
from ..runtime.team import Team
from ..storage.slices import Placed
from .graph import table_size


def plan_product(
    fine: Placed, coarse: Placed, parents: Indices, groups: tuple[Indices, Indices], team: Team
) -> tuple[Indices, Indices]:
    """For each coarse value, a segment of the fine values that add up to it."""
    rows, count = fine.pattern.n_rows, coarse.pattern.n_rows
    targets = np.empty(fine.pattern.n_entries, np.uint32)
    cursors = np.zeros(coarse.layout.n_values + 2, np.uint32)
    shared = *groups, fine.pattern.offsets, targets, cursors
    arrays = parents, fine.pattern.columns, *vars(coarse.pattern).values(), coarse.places
    team.run(_count, count, table_size(coarse.pattern.offsets), *shared, *arrays, rows=rows)
    np.cumsum(cursors, out=cursors)
    indices = np.empty(cursors[-1], np.uint32)
    team.run(_fill, count, *shared, fine.places, indices, rows=rows)
    return cursors[:-1], indices


@Ranged
def _count(
    first: int,
    last: int,
    n_slots: int,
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
    # A hash table from a coarse column to its entry. An earlier row's entry is a free slot.
    entries, mask = np.full(n_slots, NOWHERE, np.uint32), np.uint32(n_slots - 1)
    for aggregate in range(first, last):
        for entry in range(coarse_offsets[aggregate], coarse_offsets[aggregate + 1]):
            slot = coarse_columns[entry] & mask
            while coarse_offsets[aggregate] <= entries[slot] < entry:
                slot = np.uint32(slot + 1) & mask
            entries[slot] = entry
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
                    slot = other & mask
                    while coarse_columns[entries[slot]] != other:
                        slot = np.uint32(slot + 1) & mask
                    target = coarse_places[entries[slot]]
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
