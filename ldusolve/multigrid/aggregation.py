"""Groups cells into aggregates, by pairing them several times over.

A pair's quality is `μ = 1 / (strength (1/mᵢ + 1/mⱼ))`, where a mass `m` is the sum of the
diagonals that the smoother sees. The worst `μ` bounds the two-grid condition number (Napov and
Notay, 2012), so each cell takes the partner with the least. No randomness enters.
"""

import numpy as np
from numpy.typing import NDArray

from ..runtime.inputs import NOWHERE, Floats, Indices
from ..runtime.jit import Ranged, kernel
from ..runtime.team import Team
from .graph import Graph, Groups, contract

_DOMINANCE = 5.0  # a row this dominant is left to the smoother
_WEAK = 0.7  # a link below this share of a cell's best is not worth a pair
_TIE = 1.15  # a later partner must be this much better, which keeps aggregates regular
_CLOSED = 0.55  # of its mass: an aggregate with less diagonal is long or flat, and stops growing
_HUB = 4  # times its partner's links: such a cell takes all its leaves at once
_TIED = 0.3  # of a leaf's mass, which its link to the hub must reach
_NEARLY = 2.5  # times the coarsest level's size: too few cells for a level of their own

_FREE, _SINGLE = NOWHERE - 1, NOWHERE - 2  # parents of cells that still need one


def aggregate(graph: Graph, passes: int, enough: int, team: Team) -> tuple[Indices, Graph]:
    """Each cell's and each ghost's aggregate or NOWHERE, and the aggregates' graph.

    It stops early once all ranks have at most `enough`, and goes on a little if that is near.
    No aggregate spans two ranks.
    """
    masses, dominant = _diagonals(graph, team)
    pairs = np.where(dominant, np.uint32(NOWHERE), np.uint32(_FREE))
    for done in range(passes + 2):
        n, halo = graph.n_cells, graph.halo
        if done:
            pairs = np.full(n, _FREE, np.uint32)
        if 2 <= done < passes:
            pairs[_diagonals(graph, team)[0] < _CLOSED * masses] = _SINGLE
        # A ghost is no partner, but a strong link to one still rules out a weak pair.
        pairs, joined = halo.extend(pairs), np.empty_like(masses)
        pairs[n:][pairs[n:] == _FREE] = _SINGLE
        groups = Groups(*(np.empty(n + 1, np.uint32) for _ in range(3)))
        count = _pair(*graph.arrays[:4], halo.extend(masses), pairs, joined, *groups)
        halo, pairs = halo.coarsened(pairs[:n], count)
        if not done:
            parents = pairs
        else:
            team.run(_compose, len(parents), parents, pairs)
        graph, masses = contract(graph, pairs, groups, halo, team), joined[:count]
        if halo.total <= enough or (done + 1 >= passes and halo.total > _NEARLY * enough):
            break
    return parents, graph


def _diagonals(graph: Graph, team: Team) -> tuple[Floats, NDArray[np.bool_]]:
    """Each row's diagonal, and whether it is dominant."""
    diagonals, dominant = np.empty(graph.n_cells, np.float32), np.empty(graph.n_cells, np.bool_)
    arrays = graph.starts, graph.ends, graph.strengths, graph.excess
    team.run(_sum_rows, graph.n_cells, *arrays, diagonals, dominant)
    return diagonals, dominant


@Ranged
def _sum_rows(
    first: int,
    last: int,
    starts: Indices,
    ends: Indices,
    strengths: Floats,
    excess: Floats,
    diagonals: Floats,
    dominant: NDArray[np.bool_],
) -> None:
    for cell in range(first, last):
        diagonal, reach = excess[cell], np.float32(0)
        for k in range(starts[cell], ends[cell]):
            diagonal += strengths[k]
            reach += abs(strengths[k])
        diagonals[cell], dominant[cell] = max(diagonal, reach), diagonal >= _DOMINANCE * reach


@kernel
def _pair(
    starts: Indices,
    ends: Indices,
    columns: Indices,
    strengths: Floats,
    masses: Floats,
    parents: Indices,
    joined: Floats,
    offsets: Indices,
    members: Indices,
    room: Indices,
) -> int:
    """Give each waiting cell an aggregate. Returns their number.

    `joined` gets their masses, and the last three arguments are their `Groups`.
    """
    count = placed = offsets[0] = room[0] = 0
    entries = np.int64(0)
    for cell in range(len(starts)):
        if parents[cell] != _FREE and parents[cell] != _SINGLE:
            continue
        best = best_free = np.float32(0)
        partner = cell
        if parents[cell] == _FREE:
            lightness = np.float32(1) / masses[cell]
            for k in range(starts[cell], ends[cell]):
                other = columns[k]
                merit = strengths[k] * (lightness + np.float32(1) / masses[other])
                if parents[other] != NOWHERE:
                    best = max(best, merit)
                if parents[other] == _FREE and merit > np.float32(_TIE) * best_free:
                    best_free, partner = merit, other
        parents[cell], members[placed], mass = count, cell, masses[cell]
        placed, entries = placed + 1, entries + np.int64(ends[cell] - starts[cell])
        if partner != cell and best_free >= _WEAK * best:
            parents[partner], members[placed], mass = count, partner, mass + masses[partner]
            placed, entries = placed + 1, entries + np.int64(ends[partner] - starts[partner])
            own, theirs = ends[cell] - starts[cell], ends[partner] - starts[partner]
            hub, degree = (cell, own) if own > theirs else (np.int64(partner), theirs)
            for k in range(starts[hub], ends[hub] if degree >= _HUB * min(own, theirs) else 0):
                leaf = columns[k]
                if parents[leaf] == _FREE and strengths[k] >= _TIED * masses[leaf]:
                    length = np.int64(ends[leaf] - starts[leaf])
                    if _HUB * length <= degree:
                        parents[leaf], members[placed], mass = count, leaf, mass + masses[leaf]
                        placed, entries = placed + 1, entries + length
        joined[count], offsets[count + 1], room[count + 1] = mass, placed, entries
        count += 1
    return count


@Ranged
def _compose(first: int, last: int, parents: Indices, pairs: Indices) -> None:
    for cell in range(first, last):
        if parents[cell] != NOWHERE:
            parents[cell] = pairs[parents[cell]]
