"""The weighted graph that aggregation works on, and its contraction."""

from typing import NamedTuple

import numpy as np

from ..matrix.block_survey import BlockSurvey
from ..matrix.halo import Halo
from ..matrix.pattern import Pattern
from ..matrix.snapshot import Snapshot
from ..program.builder import Array, Builder
from ..program.engine import Engine
from ..runtime.inputs import NOWHERE, Floats, Indices
from ..runtime.jit import Ranged
from ..runtime.sorting import sort_row
from ..storage.slices import Placed
from ..storage.stored import StoredBlocks, StoredFaces, StoredMatrix

_SHORT = 256  # entries in a row, up to which counting is quicker than sorting
_HELD = 8.0  # times its links: an excess that keeps a fixed value out of the aggregates


class Graph(NamedTuple):
    """A matrix's symmetric part, with the sign of a positive definite one.

    A row's entries lie in any order, and there may be gaps between rows. Columns may be ghosts.
    """

    starts: Array
    lengths: Array
    columns: Array
    strengths: Array  # −(aᵢⱼ + aⱼᵢ)/2
    excess: Array  # the diagonal, less the strengths
    longest: int  # no row has more entries
    halo: Halo

    @property
    def n_cells(self) -> int:
        return len(self.lengths)

    def on(self, builder: Builder) -> "Graph":
        starts, lengths, columns, strengths, excess = map(builder.hold, self[:5])
        return Graph(starts, lengths, columns, strengths, excess, self.longest, self.halo)

    def packed(self, engine: Engine) -> tuple["Graph", Pattern]:
        """The same graph sorted and without gaps, and its pattern."""
        n, room = self.n_cells, len(self.columns)
        ((offsets, total, longest),) = engine.builder(n, room, 0).scan(self.lengths)
        builder = engine.builder(n, room, longest**2)
        columns, strengths = builder.empty(total), builder.empty(total, np.float32)
        arrays = self.starts, self.columns, self.strengths, offsets, columns, strengths
        builder.run(_pack, n, *arrays, rows=total // 2)
        graph = Graph(offsets, self.lengths, columns, strengths, self.excess, longest, self.halo)
        return graph, Pattern(offsets, columns, longest)

    def gathered(self, engine: Engine) -> "Graph":
        """The graph of all ranks' cells, whole on each of them."""
        own, _ = self.packed(engine)
        columns = self.halo.numbers(own.columns).astype(np.uint32)
        parts = self.halo.ranks.gather((own.lengths, columns, own.strengths, own.excess))
        lengths, columns, strengths, excess = map(np.concatenate, zip(*parts, strict=True))
        ((starts, _, longest),) = Builder(engine.team).scan(lengths)
        return Graph(starts, lengths, columns, strengths, excess, longest, Halo(len(lengths)))


def table_size(longest: int) -> int:
    """For a hash table of any one row's columns: a power of two that leaves it half empty."""
    return max(1024, 2 << longest.bit_length())


def graph_of(stored: StoredMatrix, blocks_stand_in: Floats | None = None) -> tuple[Graph, Placed]:
    """The graph of the coefficients that were last loaded, and where those lie."""
    engine, topology = stored.engine, stored.topology
    if isinstance(stored, StoredFaces):
        (placed, sides), gap = stored.take_arrangement(), stored.lower_gap
        faces, holds_sums = engine.elements(stored.faces), engine.dtype is np.float32
    else:
        assert isinstance(stored, StoredBlocks)
        placed, sides, gap = stored.placed, topology.rows.sides, topology.n_faces
        faces, holds_sums = blocks_stand_in, False
    arrays = placed.pattern, sides, faces, gap
    return symmetric_part(*arrays, topology.halo, engine, holds_sums=holds_sums), placed


def stand_in(snapshot: Snapshot) -> Floats:
    """For blocks, the faces of one scalar matrix: the mean operator of the leading fields.

    A cell's row is weighed with `|det D|^(1/k)`, so that stiff cells stay stiff.
    """
    assert isinstance(snapshot.survey, BlockSurvey)
    topology, chosen = snapshot.topology, [each.coefficients for each in snapshot.leading_fields]
    masses = np.exp2(np.clip(snapshot.survey.log_masses - snapshot.exponent, -60, 60))
    shares = topology.halo.extend(masses) / len(chosen)
    upper = shares[topology.owner] * sum(each.upper for each in chosen)
    lower = shares[topology.neighbour] * sum(each.lower for each in chosen)
    return np.concatenate([masses, upper, lower], dtype=np.float32)


def symmetric_part(
    pattern: Pattern,
    sides: Array,
    faces: Array,
    gap: int,
    halo: Halo,
    engine: Engine,
    *,
    holds_sums: bool = False,
) -> Graph:
    """`faces` holds the diagonal or the row sums, then `upper`, and `lower` a `gap` further on."""
    n, offsets, n_entries = pattern.n_rows, pattern.offsets, pattern.n_entries
    builder = engine.builder(n, n_entries, 2 * pattern.longest)
    lengths, excess = builder.empty(n), builder.empty(n, np.float32)
    strengths = builder.empty(n_entries, np.float32)
    arrays = faces, offsets, sides, lengths, strengths, excess
    builder.run(_symmetrise, n, n, gap, holds_sums, *arrays)
    rows = offsets, lengths, pattern.columns
    return Graph(*rows, strengths, excess, pattern.longest, halo)


class Groups(NamedTuple):
    """Groups of cells. Each is a chain, which runs from its leader through the successors."""

    parents: Array  # each cell's and each ghost's group, or NOWHERE
    leaders: Array
    successors: Array
    starts: Array  # of the groups' rows, if each has room for all its cells' entries
    room: int  # for all rows
    longest: int
    halo: Halo


def contract(graph: Graph, groups: Groups, builder: Builder) -> Graph:
    """The graph of the groups. A link to a cell without one is excess."""
    count, room = groups.halo.n_cells, groups.room
    coarse = Graph(
        groups.starts, builder.empty(count), builder.empty(room), builder.empty(room, np.float32),
        builder.empty(count, np.float32), groups.longest, groups.halo,
    )  # fmt: skip
    arrays = *groups[:3], *graph[:5], *coarse[:5]
    builder.run(_contract, count, table_size(groups.longest), *arrays, rows=room // 4)
    return coarse


@Ranged
def _symmetrise(
    first: int, last: int, upper: int, gap: int, holds_sums: bool, faces: Floats,
    offsets: Indices, sides: Indices, lengths: Indices, strengths: Floats, excess: Floats,
) -> None:  # fmt: skip
    uppers, lowers = faces[upper:], faces[upper + gap :]
    for row in range(first, last):
        start, end, diagonal = offsets[row], offsets[row + 1], np.float64(faces[row])
        for k in range(start, end if holds_sums else start):
            diagonal -= faces[upper + (sides[k] >> 1) + gap * (sides[k] & 1)]
        half, rest = -0.5 if diagonal > 0 else 0.5, abs(diagonal)
        reach, is_fixed = 0.0, True
        for k in range(start, end):
            face = sides[k] >> np.uint32(1)
            strengths[k] = strength = half * (uppers[face] + lowers[face])
            rest, reach = rest - strength, reach + abs(strength)
            is_fixed &= (lowers[face] if sides[k] & 1 else uppers[face]) == 0
        lengths[row], excess[row] = end - start, max(rest, _HELD * reach if is_fixed else 0.0)


@Ranged
def _contract(
    first: int, last: int, n_slots: int, parents: Indices, leaders: Indices, successors: Indices,
    starts: Indices, lengths: Indices, columns: Indices, strengths: Floats, excess: Floats,
    new_starts: Indices, new_lengths: Indices, new_columns: Indices, new_strengths: Floats,
    new_excess: Floats,
) -> None:  # fmt: skip
    """A new row lists its columns as they first appear."""
    # A hash table from a column to its place. A place outside the present row is a free slot.
    places, mask = np.full(n_slots, NOWHERE, np.uint32), np.uint32(n_slots - 1)
    for group in range(first, last):
        start = end = np.uint64(new_starts[group])
        rest, cell = np.float32(0), leaders[group]
        while cell != NOWHERE:
            rest += excess[cell]
            for k in range(np.uint64(starts[cell]), starts[cell] + lengths[cell]):
                other = parents[columns[k]]
                if other == group:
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
            cell = successors[cell]
        new_lengths[group], new_excess[group] = end - start, max(rest, np.float32(0))


@Ranged
def _pack(
    first: int, last: int, starts: Indices, columns: Indices, strengths: Floats, offsets: Indices,
    new_columns: Indices, new_strengths: Floats,
) -> None:  # fmt: skip
    """In a short row, an entry's place is the count of lesser columns. A long one is sorted."""
    for row in range(first, last):
        start, length = starts[row], offsets[row + 1] - offsets[row]
        own, begin = columns[start : start + length], np.int64(offsets[row])
        if length > _SHORT:
            for k in range(len(own)):
                new_columns[begin + k] = own[k]
                new_strengths[begin + k] = strengths[start + np.uint32(k)]
            sort_row(new_columns, new_strengths, begin, begin + length)
            continue
        for k in range(len(own)):
            rank = 0
            for other in range(len(own)):
                rank += own[other] < own[k]
            place = offsets[row] + rank
            new_columns[place], new_strengths[place] = own[k], strengths[start + np.uint32(k)]
