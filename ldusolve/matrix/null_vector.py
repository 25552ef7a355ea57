"""The left null vector `w` of floating regions: a source balances there if `w·b = 0`.

Where columns sum to zero as rows do, `w` is constant. Where rows were divided by their cells'
volumes, it is those volumes. In general it takes a solve.
"""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from ..runtime.inputs import NOWHERE, Floats, Indices
from ..runtime.jit import kernel
from .gathered import MAX_GATHERED, arrays_of, count_entries, gathered
from .ldu import epsilon_of
from .snapshot import Snapshot

Solve: TypeAlias = Callable[[Any, Floats], Floats]  # its best x for a SciPy matrix

SLACK = 1e-11  # of its terms: what a weighted column may sum to


def left_null_vector(snapshot: Snapshot, labels: Indices, solve: Solve) -> Floats | None:
    """This rank's part: at most 1 in each region, and 1 outside. None if it was not found."""
    halo, parts = snapshot.topology.halo, list[Floats | None]()
    if halo.is_split and count_entries(snapshot) > MAX_GATHERED:
        return None
    M, labelled = gathered(snapshot), halo.ranks.collect(labels)
    if M is not None:
        whole = np.concatenate(labelled)
        cells, weights = np.flatnonzero(whole != NOWHERE), np.ones(len(whole))
        M = M if len(cells) == len(whole) else M[cells][:, cells]
        found = _find(M, whole[cells], max(SLACK, 100 * epsilon_of(snapshot.matrix)), solve)
        parts = [None] * len(labelled)
        if found is not None:
            weights[cells] = found
            parts[:] = np.split(weights, np.cumsum([len(each) for each in labelled])[:-1])
    return halo.ranks.deal(parts)


def _find(M: Any, labels: Indices, slack: float, solve: Solve) -> Floats | None:
    for find in _by_ratios, lambda M, labels: _by_solving(M, labels, solve):
        with np.errstate(all="ignore"):
            weights = find(M, labels)
            weights /= _largest(np.abs(weights), labels)
            terms = np.abs(weights) @ abs(M)
            if np.all(np.abs(weights @ M) <= slack * (terms + 1e-3 * _largest(terms, labels))):
                return weights
    return None


def _largest(values: Floats, labels: Indices) -> Floats:
    """For each cell, its region's."""
    if not labels.any():
        return np.full(len(values), values.max())
    np.maximum.at(largest := np.full(labels.max() + 1, -np.inf), labels, values)
    return largest[labels]


def _by_ratios(M: Any, labels: Indices) -> Floats:
    """If scaling its rows makes the matrix symmetric, then `wᵢaᵢⱼ = wⱼaⱼᵢ` on every face."""
    fractions, exponents = np.zeros(len(labels)), np.zeros(len(labels))
    _spread_ratios(*arrays_of(M), M.tocsc().data, fractions, exponents)
    return np.asarray(fractions * np.exp2(exponents - _largest(exponents, labels)))


@kernel
def _spread_ratios(
    offsets: Indices,
    columns: Indices,
    entries: Floats,
    mirrors: Floats,
    fractions: Floats,
    exponents: Floats,
) -> None:
    """Breadth first, from each cell that is still 0. Convection can spread weights past float64."""
    queue = np.empty(len(fractions), np.uint32)
    for root in range(len(fractions)):
        first, end = 0, int(fractions[root] == 0)
        if end:
            queue[0], fractions[root] = root, 1
        while first < end:
            cell, first = queue[first], first + 1
            for k in range(offsets[cell], offsets[cell + 1]):
                other = columns[k]
                if fractions[other] == 0 and entries[k] != 0 and mirrors[k] != 0:
                    fractions[other], gained = math.frexp(
                        fractions[cell] * (entries[k] / mirrors[k])
                    )
                    exponents[other], queue[end] = exponents[cell] + gained, other
                    end += fractions[other] != 0


def _by_solving(M: Any, labels: Indices, solve: Solve) -> Floats:
    """Hold one cell of each region that all its others depend on, and solve with the transpose."""
    from scipy.sparse import diags_array
    from scipy.sparse.csgraph import connected_components

    links = (M != 0).tocoo()
    count, classes = connected_components(links, connection="strong")
    is_closed = np.ones(count, np.bool_)
    is_closed[classes[links.row[classes[links.row] != classes[links.col]]]] = False
    candidates = np.flatnonzero(is_closed[classes])
    held = candidates[np.unique(classes[candidates], return_index=True)[1]]
    if len(held) != labels.max() + 1:  # a region has several null vectors
        return np.full(len(labels), np.nan)
    inverses, source = 1 / (abs(M) @ np.ones(len(labels))), np.zeros(len(labels))
    source[held] = np.where(M.diagonal()[held] < 0, -1, 1)
    return np.asarray(inverses * solve((diags_array(inverses) @ M).T + diags_array(source), source))
