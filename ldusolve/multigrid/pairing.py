"""Pairs cells along paths, which any number of threads finds alike.

A pair's quality is `μ = 1 / (strength (1/mᵢ + 1/mⱼ))`, where a mass `m` is the sum of the
diagonals that the smoother sees. The worst `μ` bounds the two-grid condition number (Napov and
Notay, 2012), so a link's merit is `1/μ`.

In each round, a free cell chooses among its best free neighbours the nearest in number above it,
and the nearest below. Links that both ends chose form paths, along which cells pair off. On a
regular mesh these are its lines, so aggregates are as regular as the mesh.
"""

from typing import NamedTuple

import numpy as np

from ..program.builder import Array, Builder
from ..runtime.inputs import NOWHERE, Floats, Indices
from ..runtime.jit import Ranged
from .graph import Graph

_ROUNDS = 3
_WEAK = 0.6  # a link below this share of a cell's best is not worth a pair
# Links above this share of the best free one count as equal. Against convection, which makes
# an unsymmetric matrix, an aggregate must not grow long across a stronger link.
_TIE = {True: 0.77, False: 0.87}
_WALK = 2048  # pairs that one thread makes along a path
_HUB = 4  # times a leaf's links: such a cell takes all its leaves at once
_TIED = 0.3  # of a leaf's mass, which its link to the hub must reach


class Cells(NamedTuple):
    """The state of a pairing."""

    lightness: Array  # 1/m while a cell is free, then −1/m; 0 if it gets no aggregate
    leaders: Array  # the first cell of its group
    successors: Array  # the next cell of its group, or NOWHERE
    hubs: Array  # a leaf's hub, a hub itself, or NOWHERE


def pair(graph: Graph, cells: Cells, builder: Builder, *, symmetric: bool) -> None:
    """Chain the free cells in pairs, and let each hub's leaves name it."""
    n, rows = graph.n_cells, len(graph.columns) // 4
    above, below = builder.empty(n), builder.empty(n)
    for done in range(_ROUNDS):
        # Where a path was too long for one walk, later rounds cut the rest of it short.
        span = _WALK if done else 0
        arrays = *graph[:4], cells.lightness, above, below
        builder.run(_choose, n, _TIE[symmetric], _WEAK, span, graph.longest, *arrays, rows=rows)
        builder.run(_walk, n, _WALK, above, below, *cells[:3], rows=n // 2)
    arrays = *graph[:4], cells.lightness, cells.leaders, cells.hubs
    builder.run(_name_hubs, n, n, _HUB, _TIED, *arrays, rows=n // 2)


@Ranged
def _choose(
    first: int, last: int, tie: float, weak: float, span: int, longest: int, starts: Indices,
    lengths: Indices, columns: Indices, strengths: Floats, lightness: Floats, above: Indices,
    below: Indices,
) -> None:  # fmt: skip
    """With a `span`, no link crosses a multiple of about that many times its own stride."""
    merits = np.empty(longest, np.float32)  # of one row, negated where the neighbour is not free
    zero, nowhere, neither = np.float32(0), np.uint32(NOWHERE), np.uint32(1 << 31)
    for cell in range(np.uint32(first), np.uint32(last)):
        above[cell] = below[cell] = nowhere
        own = lightness[cell]
        if not own > 0:
            continue
        start, end = np.uint64(starts[cell]), starts[cell] + lengths[cell]
        best_free = best_taken = zero
        for k in range(start, end):
            theirs, strength = lightness[columns[k]], strengths[k]
            link = strength if (strength > 0) & (theirs != 0) else zero
            merits[k - start] = merit = link * (theirs + np.copysign(own, theirs))
            best_free = merit if merit > best_free else best_free
            best_taken = merit if merit < best_taken else best_taken
        least = max(np.float32(tie) * best_free, np.float32(-weak) * best_taken)
        if not best_free >= least > 0:
            continue
        up = down = neither
        for k in range(start, end):
            # Unsigned strides wrap, so that those on the wrong side are never the least.
            stride = np.uint32(columns[k] - cell)
            stride = stride if merits[k - start] >= least else neither
            up, down = min(up, stride), min(down, np.uint32(0 - stride))
        higher = np.uint32(cell + up)
        is_cut = span > 0 and (cell ^ higher) >= span * np.int64(up)
        above[cell] = higher if up < neither and not is_cut else nowhere
        below[cell] = np.uint32(cell - down) if down < neither else nowhere


@Ranged
def _walk(
    first: int, last: int, most: int, above: Indices, below: Indices, lightness: Floats,
    leaders: Indices, successors: Indices,
) -> None:  # fmt: skip
    """The lowest cell of each path pairs the cells along it."""
    for head in range(np.uint32(first), np.uint32(last)):
        if above[head] == NOWHERE or (below[head] != NOWHERE and above[below[head]] == head):
            continue
        cell = np.uint32(head)
        for _ in range(most):
            partner = above[cell]
            if partner == NOWHERE or below[partner] != cell:
                break
            leaders[partner], successors[cell] = cell, partner
            lightness[cell], lightness[partner] = -lightness[cell], -lightness[partner]
            cell = above[partner]
            if cell == NOWHERE or below[cell] != partner:
                break


@Ranged
def _name_hubs(
    first: int, last: int, n: int, ratio: int, tied: float, starts: Indices, lengths: Indices,
    columns: Indices, strengths: Floats, lightness: Floats, leaders: Indices, hubs: Indices,
) -> None:  # fmt: skip
    """A cell that is still free joins the first neighbour that is a hub to it, and is not free."""
    for cell in range(first, last):
        if lightness[cell] > 0:
            for k in range(np.uint64(starts[cell]), starts[cell] + lengths[cell]):
                hub = columns[k]
                if hub >= n or lengths[hub] < ratio * lengths[cell]:
                    continue
                if strengths[k] * lightness[cell] >= np.float32(tied) and lightness[hub] < 0:
                    hubs[cell], hubs[hub], leaders[cell] = hub, hub, leaders[hub]
                    break
