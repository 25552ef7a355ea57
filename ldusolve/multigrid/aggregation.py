"""Groups cells into aggregates, by pairing them several times over. No randomness enters."""

from typing import NamedTuple

import numpy as np

from ..program.builder import Array, Builder
from ..program.engine import Engine
from ..runtime.inputs import NOWHERE, Floats, Indices
from ..runtime.jit import Ranged
from ..storage.summation import Segments
from .graph import Graph, Groups, contract
from .pairing import Cells, pair

_PAIRINGS = {True: 3, False: 2}  # aggregates of up to 8 cells if symmetric or large, and else 4
_DOMINANCE = 5.0  # a row this dominant is left to the smoother
_CLOSED = 0.55  # of its mass: an aggregate with less diagonal is long or flat, and stops growing
_NEARLY = 2.5  # times the coarsest level's size: too few cells for a level of their own
_TURNS = 24  # of a pass's loops for each entry of a row, at most: two hubs may pair


class Aggregates(NamedTuple):
    parents: Array  # each cell's and each ghost's aggregate, or NOWHERE
    members: Segments


def aggregate(
    graph: Graph, enough: int, engine: Engine, *, symmetric: bool, large: bool = False
) -> tuple[Aggregates, Graph]:
    """The aggregates and their graph.

    It stops early once all ranks have at most `enough`, and goes on a little if that is near.
    No aggregate spans two ranks.
    """
    size, passes = (graph.n_cells, len(graph.columns)), _PAIRINGS[symmetric or large]
    builder = engine.builder(*size, _TURNS * graph.longest)
    masses, members, parents = builder.empty(graph.n_cells, np.float32), None, None
    for done in range(passes + 2):
        graph = graph.on(builder)
        cells = _open(graph, masses, _CLOSED * (2 <= done < passes), builder, is_first=not done)
        pair(graph, cells, builder, symmetric=symmetric)
        groups, masses, members = _number(graph, cells, masses, members, builder)
        # For the contraction, and for the next pass, whose groups copy their cells' members.
        turns = max(groups.longest, 2 * members.longest + _TURNS) * (groups.longest + 2)
        builder = engine.builder(*size, turns)
        graph = contract(graph, groups, builder)
        if parents is None:
            parents = groups.parents
        else:
            earlier, parents = parents, builder.empty(len(parents))
            builder.run(_compose, len(parents), earlier, groups.parents, parents, rows=size[0] // 4)
        total = graph.halo.total
        if total <= enough or (done + 1 >= passes and total > _NEARLY * enough):
            break
    assert members
    return Aggregates(parents, members), graph


def _open(graph: Graph, masses: Array, closed: float, builder: Builder, *, is_first: bool) -> Cells:
    """Each cell by itself. The first pass finds the masses."""
    n, halo = graph.n_cells, graph.halo
    cells = Cells(builder.empty(n, np.float32), *(builder.empty(n) for _ in range(3)))
    arrays = graph.starts, graph.lengths, graph.strengths, graph.excess, masses, *cells
    builder.run(_open_cells, n, is_first, _DOMINANCE, closed, *arrays)
    if not halo.is_split:
        return cells
    # A ghost is no partner, but a strong link to one still rules out a weak pair.
    lightness = halo.extend(cells.lightness)
    lightness[n:] = -abs(lightness[n:])
    return cells._replace(lightness=lightness)


def _number(
    graph: Graph, cells: Cells, masses: Array, members: Segments | None, builder: Builder
) -> tuple[Groups, Array, Segments]:
    """The groups in the order of their leaders, their masses, and their cells on the fine level.

    `members` are those of the graph's cells, unless these are the fine level's.
    """
    n, is_first = graph.n_cells, members is None
    offsets, indices = members[:2] if members else [builder.empty(1)] * 2
    counts = [builder.empty(n) for _ in range(3)]
    builder.run(_count_groups, n, n, is_first, *graph[:3], offsets, *cells[1:], *counts)
    numbers, rooms, sizes = builder.scan(*counts)

    count = numbers.total
    parents, leaders, starts = builder.empty(n), builder.empty(count), builder.empty(count)
    joined = builder.empty(count, np.float32)
    new = Segments(builder.empty(count + 1), builder.empty(sizes.total), sizes.longest)
    builder.run(
        _number_groups, n + 1, n, is_first, numbers.offsets, rooms.offsets, sizes.offsets,
        cells.leaders, cells.successors, masses, offsets, indices, parents, leaders, starts, joined,
        new.offsets, new.indices,
    )  # fmt: skip
    halo, parents = graph.halo.coarsened(parents, count)
    groups = Groups(parents, leaders, cells.successors, starts, rooms.total, rooms.longest, halo)
    return groups, joined, new


@Ranged
def _open_cells(
    first: int, last: int, is_first: bool, dominance: float, closed: float, starts: Indices,
    lengths: Indices, strengths: Floats, excess: Floats, masses: Floats, lightness: Floats,
    leaders: Indices, successors: Indices, hubs: Indices,
) -> None:  # fmt: skip
    for cell in range(np.uint32(first), np.uint32(last)):
        diagonal, reach = excess[cell], np.float32(0)
        if is_first or closed > 0:
            for k in range(np.uint64(starts[cell]), starts[cell] + lengths[cell]):
                diagonal += strengths[k]
                reach += abs(strengths[k])
        if is_first:
            masses[cell] = max(diagonal, reach)
        is_left = is_first and diagonal >= np.float32(dominance) * reach
        sign = np.float32(-1 if max(diagonal, reach) < np.float32(closed) * masses[cell] else 1)
        lightness[cell], leaders[cell] = (0, NOWHERE) if is_left else (sign / masses[cell], cell)
        successors[cell] = hubs[cell] = NOWHERE


@Ranged
def _count_groups(
    first: int, last: int, n: int, is_first: bool, starts: Indices, lengths: Indices,
    columns: Indices, offsets: Indices, leaders: Indices, successors: Indices, hubs: Indices,
    counts: Indices, rooms: Indices, sizes: Indices,
) -> None:  # fmt: skip
    """A leader chains the leaves of its group's hubs to it, and counts entries and members."""
    for leader in range(np.uint32(first), np.uint32(last)):
        room = size = 0
        leads = leaders[leader] == leader
        cell = np.uint32(leader if leads else NOWHERE)
        while cell != NOWHERE:
            room += lengths[cell]
            size += 1 if is_first else int(offsets[cell + 1]) - int(offsets[cell])
            if hubs[cell] == cell:
                for k in range(np.uint64(starts[cell]), starts[cell] + lengths[cell]):
                    leaf = columns[k]
                    if leaf < n and hubs[leaf] == cell:
                        successors[leaf], successors[cell] = successors[cell], leaf
            cell = successors[cell]
        counts[leader], rooms[leader], sizes[leader] = leads, room, size


@Ranged
def _number_groups(
    first: int, last: int, n: int, is_first: bool, numbers: Indices, rooms: Indices,
    sizes: Indices, leaders: Indices, successors: Indices, masses: Floats, offsets: Indices,
    members: Indices, parents: Indices, new_leaders: Indices, new_starts: Indices,
    new_masses: Floats, new_offsets: Indices, new_members: Indices,
) -> None:  # fmt: skip
    """One item past the cells ends the offsets."""
    for leader in range(np.uint32(first), np.uint32(last)):
        group, place = numbers[leader], sizes[leader]
        if leader == n:
            new_offsets[group] = place
            break
        parents[leader] = NOWHERE if leaders[leader] == NOWHERE else numbers[leaders[leader]]
        if leaders[leader] != leader:
            continue
        new_leaders[group], new_starts[group], new_offsets[group] = leader, rooms[leader], place
        mass, cell = np.float32(0), np.uint32(leader)
        while cell != NOWHERE:
            mass += masses[cell]
            if is_first:
                new_members[place], place = cell, np.uint32(place + 1)
            else:
                for k in range(offsets[cell], offsets[cell + 1]):
                    new_members[place], place = members[k], np.uint32(place + 1)
            cell = successors[cell]
        new_masses[group] = mass


@Ranged
def _compose(first: int, last: int, earlier: Indices, later: Indices, parents: Indices) -> None:
    for cell in range(np.uint32(first), np.uint32(last)):
        parents[cell] = NOWHERE if earlier[cell] == NOWHERE else later[earlier[cell]]
