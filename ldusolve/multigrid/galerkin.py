"""Plans the coarse matrix `PᵀAP` as sums of fine values, so that a refresh is one gather.

A coarse off-diagonal is the sum of the fine entries between two aggregates. A coarse row sum
is the sum of the members' row sums, less their links to cells that have no aggregate. No sum
cancels for an M-matrix, so float32 is enough.
"""

import numpy as np

from ..program.engine import Engine
from ..program.operations import NEGATED
from ..runtime.inputs import NOWHERE, Indices
from ..runtime.jit import Ranged
from ..storage.slices import Placed
from ..storage.summation import Segments
from .aggregation import Aggregates
from .graph import table_size


def plan_product(fine: Placed, coarse: Placed, aggregates: Aggregates, engine: Engine) -> Segments:
    """For each coarse value, a segment of the fine values that add up to it."""
    (parents, members), above, below = aggregates, fine.pattern, coarse.pattern
    turns = members.longest * above.longest * (3 + below.longest.bit_length())
    builder, rows = engine.builder(above.n_rows, above.n_entries, turns), above.n_entries // 4
    targets, counts = builder.empty(above.n_entries), builder.full(coarse.layout.n_values, 0)
    shared = *map(builder.hold, (*members[:2], above.offsets)), targets, counts
    arrays = parents, above.columns, below.offsets, below.columns, coarse.places
    builder.run(_count_terms, members.size, table_size(below.longest), *shared, *arrays, rows=rows)
    (scan,) = builder.scan(counts)
    indices = builder.empty(scan.total)
    builder.run(_list_terms, members.size, *shared, scan.offsets, fine.places, indices, rows=rows)
    return Segments(scan.offsets, indices, scan.longest)


@Ranged
def _count_terms(
    first: int, last: int, n_slots: int, groups: Indices, members: Indices, offsets: Indices,
    targets: Indices, counts: Indices, parents: Indices, columns: Indices,
    coarse_offsets: Indices, coarse_columns: Indices, coarse_places: Indices,
) -> None:  # fmt: skip
    """Find each fine entry's coarse value, and count it there."""
    # A hash table from a coarse column to its entry. An earlier row's entry is a free slot.
    entries, mask = np.full(n_slots, NOWHERE, np.uint32), np.uint32(n_slots - 1)
    for aggregate in range(first, last):
        for entry in range(coarse_offsets[aggregate], coarse_offsets[aggregate + 1]):
            slot = coarse_columns[entry] & mask
            while coarse_offsets[aggregate] <= entries[slot] < entry:
                slot = np.uint32(slot + 1) & mask
            entries[slot] = entry
        counts[aggregate] += groups[aggregate + 1] - groups[aggregate]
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
                counts[target] += 1


@Ranged
def _list_terms(
    first: int, last: int, groups: Indices, members: Indices, offsets: Indices, targets: Indices,
    counts: Indices, starts: Indices, places: Indices, indices: Indices,
) -> None:  # fmt: skip
    """Each segment fills from its end, as its count runs down."""
    for aggregate in range(first, last):
        for member in range(groups[aggregate], groups[aggregate + 1]):
            cell = members[member]
            counts[aggregate] -= 1
            indices[starts[aggregate] + counts[aggregate]] = cell
            for k in range(offsets[cell], offsets[cell + 1]):
                target = targets[k]
                if target != NOWHERE:
                    counts[target] -= 1
                    term = places[k] + NEGATED * (target == aggregate)
                    indices[starts[target] + counts[target]] = term
