"""The weighted graph that aggregation works on, and its contraction."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..matrix.halo import Halo
from ..matrix.pattern import Pattern
from ..matrix.snapshot import Snapshot
from ..runtime.inputs import NOWHERE, Floats, Indices
from ..runtime.jit import Ranged
from ..runtime.team import Team

_SHORT = 256  # entries in a row, up to which counting is quicker than sorting


@dataclass(frozen=True, eq=False)
class Graph:
    """A matrix's symmetric part, with the sign of a positive definite one.

    A row's entries lie in `starts[i]:ends[i]`, in any order. There may be gaps between rows.
    Columns may be ghosts.
    """

    starts: Indices
    ends: Indices
    columns: Indices
    strengths: Floats  # −(aᵢⱼ + aⱼᵢ)/2
    excess: Floats  # the diagonal, less the strengths
    halo: Halo

    @property
    def n_cells(self) -> int:
        return len(self.starts)

    @property
    def arrays(self) -> tuple[Indices, Indices, Indices, Floats, Floats]:
        return self.starts, self.ends, self.columns, self.strengths, self.excess

    def packed(self, team: Team) -> tuple["Graph", Pattern]:
        """The same graph sorted and without gaps, and its pattern."""
        offsets = np.zeros(self.n_cells + 1, np.uint32)
        np.cumsum(self.ends - self.starts, out=offsets[1:])
        columns, strengths = np.empty(offsets[-1], np.uint32), np.empty(offsets[-1], np.float32)
        arrays = self.starts, self.columns, self.strengths, offsets, columns, strengths
        team.run(_pack, self.n_cells, *arrays)
        graph = Graph(offsets[:-1], offsets[1:], columns, strengths, self.excess, self.halo)
        return graph, Pattern(offsets, columns)

    def gathered(self, team: Team) -> "Graph":
        """The graph of all ranks' cells, whole on each of them."""
        own, pattern = self.packed(team)
        columns = self.halo.numbers(own.columns).astype(np.uint32)
        parts = self.halo.ranks.gather((np.diff(pattern.offsets), columns, *own.arrays[3:]))
        lengths, columns, strengths, excess = map(np.concatenate, zip(*parts, strict=True))
        ends = np.cumsum(lengths, dtype=np.uint32)
        return Graph(ends - lengths, ends, columns, strengths, excess, Halo(len(ends)))


def table_size(offsets: Indices) -> int:
    """For a hash table of any one row's columns: a power of two that leaves it half empty."""
    return max(1024, 2 << int(np.diff(offsets).max(initial=0)).bit_length())


def graph_of(snapshot: Snapshot, team: Team) -> Graph:
    pattern, sides, _, _ = snapshot.topology.rows
    strengths = np.empty(pattern.n_entries, np.float32)
    excess = np.empty(pattern.n_rows, np.float32)
    arrays = pattern.offsets, sides, *snapshot.coefficients, snapshot.scale, strengths, excess
    team.run(_symmetrise, pattern.n_rows, *arrays)
    rows = pattern.offsets[:-1], pattern.offsets[1:], pattern.columns
    return Graph(*rows, strengths, excess, snapshot.topology.halo)


class Groups(NamedTuple):
    """Each aggregate's cells, and where its row starts if it has room for all their entries."""

    offsets: Indices
    members: Indices
    room: Indices


def contract(graph: Graph, parents: Indices, groups: Groups, halo: Halo, team: Team) -> Graph:
    """The graph of the aggregates, whose halo is given. A link to a cell without one is excess."""
    count, (offsets, members, room) = halo.n_cells, groups
    coarse = Graph(
        room[:count], np.empty(count, np.uint32), np.empty(room[count], np.uint32),
        np.empty(room[count], np.float32), np.empty(count, np.float32), halo,
    )  # fmt: skip
    arrays = parents, offsets, members, *graph.arrays, *coarse.arrays
    team.run(_contract, count, table_size(room[: count + 1]), *arrays, rows=graph.n_cells)
    return coarse


@Ranged
def _symmetrise(
    first: int,
    last: int,
    offsets: Indices,
    sides: Indices,
    diag: Floats,
    upper: Floats,
    lower: Floats,
    scale: float,
    strengths: Floats,
    excess: Floats,
) -> None:
    for row in range(first, last):
        half = -0.5 * scale if diag[row] > 0 else 0.5 * scale
        rest = abs(scale * diag[row])
        for k in range(offsets[row], offsets[row + 1]):
            face = np.uint32(sides[k] >> 1)
            strengths[k] = strength = half * upper[face] + half * lower[face]
            rest -= strength
        excess[row] = max(rest, 0.0)


@Ranged
def _contract(
    first: int,
    last: int,
    n_slots: int,
    parents: Indices,
    offsets: Indices,
    members: Indices,
    starts: Indices,
    ends: Indices,
    columns: Indices,
    strengths: Floats,
    excess: Floats,
    new_starts: Indices,
    new_ends: Indices,
    new_columns: Indices,
    new_strengths: Floats,
    new_excess: Floats,
) -> None:
    # A hash table from a column to its place. A place outside the present row is a free slot.
    places, mask = np.full(n_slots, NOWHERE, np.uint32), np.uint32(n_slots - 1)
    for aggregate in range(first, last):
        start = end = np.uint64(new_starts[aggregate])
        rest = np.float32(0)
        for member in range(offsets[aggregate], offsets[aggregate + 1]):
            cell = members[member]
            rest += excess[cell]
            for k in range(starts[cell], ends[cell]):
                other = parents[columns[k]]
                if other == aggregate:
                    continue
                if other == NOWHERE:
                    rest += strengths[k]
                    continue
                slot = other & mask
                while start <= places[slot] < end and new_columns[places[slot]] != other:
                    slot = np.uint32(slot + 1) & mask
                if start <= places[slot] < end:
                    new_strengths[places[slot]] += strengths[k]
                else:
                    places[slot], new_columns[end], new_strengths[end] = end, other, strengths[k]
                    end += np.uint64(1)
        new_ends[aggregate], new_excess[aggregate] = end, max(rest, np.float32(0))


@Ranged
def _pack(
    first: int,
    last: int,
    starts: Indices,
    columns: Indices,
    strengths: Floats,
    offsets: Indices,
    new_columns: Indices,
    new_strengths: Floats,
) -> None:
    for row in range(first, last):
        start, length = starts[row], offsets[row + 1] - offsets[row]
        own = columns[start : start + length]
        if len(own) > _SHORT:
            for rank, k in enumerate(np.argsort(own, kind="mergesort")):
                place = offsets[row] + rank
                new_columns[place], new_strengths[place] = own[k], strengths[start + np.uint32(k)]
            continue
        for k in range(len(own)):
            rank = 0
            for other in range(len(own)):
                rank += own[other] < own[k]
            place = offsets[row] + rank
            new_columns[place], new_strengths[place] = own[k], strengths[start + np.uint32(k)]
