"""Stiff faces tie cells into a cluster, which only its weak faces hold in place.

A residual there moves `x` by its ratio to the weak faces, and not to the diagonal.
"""

import numpy as np

from ..runtime.inputs import EPSILON, Floats, Indices, frozen
from ..runtime.jit import Ranged, inline
from ..runtime.team import Team
from .components import components_of
from .ldu import LduMatrix, values_of
from .topology import Coefficients

STIFF = 1e4  # the contrast from which strong faces can hide weak ones

_STRONG = 10 / STIFF  # the strength that joins a cluster. A weak face's other share may exceed 1


def stiffness(A: LduMatrix, unit_ratio: float, team: Team) -> float:
    """The most by which the faces inside a cluster outweigh those that leave it.

    Clusters are joined by the strength `aᵢⱼaⱼᵢ / aᵢᵢaⱼⱼ` (Vaněk, Mandel and Brezina, 1996), which
    no scaling of rows or columns changes. How that divides between a face's two rows depends on
    the units, so it is taken at its worst within `unit_ratio`. A cluster of dominant rows holds
    itself.
    """
    topology, halo, n = A.topology, A.topology.halo, A.n_cells
    diag, upper, lower = topology.fold(*values_of(A))
    sizes, joins = halo.extend(np.abs(diag)), np.empty(topology.n_faces)
    faces = topology.owner, topology.neighbour, sizes, upper, lower
    team.run(_mark_joins, len(joins), *faces, joins, rows=len(joins) // 2 + 1)
    labels, count = components_of(topology, team, Coefficients(diag, frozen(joins), frozen(joins)))
    if count == 1 and n > 2 and not halo.is_split:  # no face leaves it
        return 1.0
    labels = np.append(labels, np.full(halo.n_ghosts, count, np.uint32))
    cells = np.bincount(labels[:n], minlength=count + 1)
    (pattern, sides, _, _), found = topology.rows, np.empty((4, n))
    rows = pattern.offsets, pattern.columns, sides, sizes, upper, lower
    team.run(_measure_rows, n, *rows, labels, cells, unit_ratio, found)
    team.run(_gather_largest, 4, labels, found, largest := np.zeros((4, count + 1)), rows=n + 1)
    inner, outer, reach, pairs = largest[:, cells > 1]
    with np.errstate(all="ignore"):
        contrasts = np.fmax(np.where(inner > 0, outer / inner, 1), pairs)
        contrasts = np.minimum(contrasts, 1 / np.maximum(1 - reach, 0))
    return float(halo.ranks.largest(contrasts.max(initial=1))[0])


@inline
def _strength(ours: float, theirs: float) -> float:
    product = ours * theirs
    return product if product < np.inf else 0.0


@Ranged
def _mark_joins(
    first: int, last: int, owner: Indices, neighbour: Indices, sizes: Floats, upper: Floats,
    lower: Floats, joins: Floats,
) -> None:  # fmt: skip
    for face in range(np.uint64(first), np.uint64(last)):
        shares = abs(upper[face]) / sizes[owner[face]], abs(lower[face]) / sizes[neighbour[face]]
        joins[face] = _strength(*shares) >= _STRONG


@Ranged
def _measure_rows(
    first: int, last: int, offsets: Indices, columns: Indices, sides: Indices, sizes: Floats,
    upper: Floats, lower: Floats, labels: Indices, cells: Indices, unit_ratio: float, found: Floats,
) -> None:  # fmt: skip
    """The largest shares of its leaving faces, here and beyond; its reach; its pair's contrast."""
    for row in range(np.uint64(first), np.uint64(last)):
        inner = outer = reach = pair = 0.0
        for k in range(offsets[row], offsets[row + np.uint64(1)]):
            face, other = np.uint32(sides[k] >> 1), columns[k]
            ours, theirs = (
                (lower[face], upper[face]) if sides[k] & 1 else (upper[face], lower[face])
            )
            reach += abs(ours)
            if labels[other] == labels[row] and cells[labels[row]] != 2:
                continue
            share = abs(theirs) / sizes[other]
            strength = _strength(abs(ours) / sizes[row], share)
            # What is lost in the rounding of the diagonals holds nothing.
            if labels[other] != labels[row] and strength > EPSILON / 100:
                share = min(share * unit_ratio, 1.0)
                inner, outer = max(inner, strength / share), max(outer, share)
            # A cluster of two is singular as its face's strength nears 1, whatever lies around it.
            if cells[labels[row]] == 2 and abs(1 - strength) > 4 * EPSILON:
                pair = max(pair, 1 / abs(1 - strength))
        found[0, row], found[1, row], found[3, row] = inner, outer, pair
        found[2, row] = reach / sizes[row] if sizes[row] else np.inf


@Ranged
def _gather_largest(first: int, last: int, labels: Indices, found: Floats, largest: Floats) -> None:
    for kind in range(first, last):
        for row in range(found.shape[1]):
            if found[kind, row] > largest[kind, labels[row]]:
                largest[kind, labels[row]] = found[kind, row]
