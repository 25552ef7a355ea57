"""Which links are strong, and the aggregates that they make."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...matrix.compressed import Compressed
from ...matrix.halo import Halo
from ...runtime.inputs import NOWHERE, Floats, Indices
from ...runtime.jit import Ranged, kernel
from ...runtime.lanes import Size, count_of, size_of
from ...runtime.team import Team

_DOMINANCE = 10  # a row this dominant has its value fixed, and is left to the smoother
_NOISE = 1e-10  # a link that is the rounding of a zero, as between a bubble and its element
_HUB, _SHORT = 8, 256  # times the mean length, and the least length, of a row that would fill all


class HostLevel(NamedTuple):
    """A level's matrix on the host."""

    rows: Compressed
    values: Floats  # flat, in float64
    size: int  # of its blocks
    halo: Halo  # of its cells


class Strength(NamedTuple):
    links: Floats  # for each entry
    least: Floats  # for each cell, the strength from which its links are strong
    roots: Floats  # for each unknown, the square root of its diagonal's size
    is_free: NDArray[np.bool_]  # for each unknown, unless its value is fixed


def measure(A: HostLevel, leading: int, fields: Indices, share: float, team: Team) -> Strength:
    """A link's strength is `‖a‖ − tr(a)/√k`, for its scaled block's `leading` k×k part.

    For a scalar, that counts negative entries alone. Cells in different `fields` have none.
    A link is strong from that `share` of its row's strongest. It is collective.
    """
    rows, n, k = A.rows, A.rows.n_rows, A.size
    diagonal = np.einsum("cii->ci", A.values[: n * k * k].reshape(n, k, k))
    roots = np.sqrt(abs(diagonal))
    scales = A.halo.extend(np.divide(1, roots, np.zeros((n, k)), where=roots > 0))
    links, most = np.empty(rows.n_entries, np.float32), np.empty(n, np.float32)
    is_free = np.empty((n, k), np.bool_)
    team.run(
        _measure, n, size_of(k), size_of(leading), rows.offsets, rows.columns, rows.places,
        A.values, scales.ravel(), A.halo.extend(fields), links, most, is_free.ravel(),
        rows=len(links) + 1,
    )  # fmt: skip
    is_hub = np.diff(rows.offsets) > max(_SHORT, _HUB * rows.n_entries / max(n, 1))
    least = np.where(is_hub, np.float32(np.inf), share * most)
    return Strength(links, least, roots, is_free)


def aggregate(A: HostLevel, strength: Strength) -> tuple[Indices, int]:
    """Each cell's aggregate or NOWHERE, and their count. No aggregate spans two ranks."""
    parents = np.full(A.rows.n_rows, NOWHERE, np.uint32)
    return parents, _aggregate(A.rows.offsets, A.rows.columns, *strength[:2], parents)


@Ranged
def _measure(
    first: int, last: int, size: Size, leading: Size, offsets: Indices, columns: Indices,
    places: Indices, values: Floats, scales: Floats, fields: Indices, links: Floats, most: Floats,
    is_free: NDArray[np.bool_],
) -> None:  # fmt: skip
    k, lead, reach = count_of(size), count_of(leading), np.empty(count_of(size))
    for cell in range(np.uint32(first), np.uint32(last)):
        start, strongest = offsets[cell], 0.0
        sign = np.sign(values[np.uint64(k * k * cell)]) / np.sqrt(lead)
        for i in range(k):
            reach[i] = 0
        for entry in range(start, offsets[cell + 1]):
            other, at, squares, trace = columns[entry], k * k * places[entry], 0.0, 0.0
            for j in range(k):
                for i in range(k):
                    value = values[np.uint64(at + k * j + i)] * scales[np.uint64(k * cell + i)]
                    scaled = value * scales[np.uint64(k * other + j)]
                    reach[i] += abs(value)
                    if i < lead and j < lead:
                        squares, trace = squares + scaled * scaled, trace + scaled * (i == j)
            link = (abs(trace) if lead == 1 else np.sqrt(squares)) - sign * trace
            if entry == start or fields[other] != fields[cell]:
                link = 0.0
            links[entry], strongest = link, max(strongest, link)
        has_free = False
        for i in range(k):
            is_free[k * cell + i] = reach[i] * scales[k * cell + i] > 1 + 1 / _DOMINANCE
            has_free |= is_free[k * cell + i]
        most[cell] = strongest if has_free and strongest > _NOISE else 0


@kernel
def _aggregate(
    offsets: Indices, columns: Indices, links: Floats, least: Floats, parents: Indices
) -> int:
    """A cell whose strong neighbours are all free takes them. The rest join their strongest."""
    n, count = len(parents), 0
    for is_first in True, False:
        for cell in range(n):
            if parents[cell] != NOWHERE or least[cell] == 0:
                continue
            found, is_clear = False, True
            for k in range(offsets[cell], offsets[cell + 1]):
                other = columns[k]
                if other < n and least[other] and links[k] ** 2 >= least[cell] * least[other]:
                    found, is_clear = True, parents[other] == NOWHERE
                    if not is_clear:
                        break
            if is_first and not (found and is_clear):
                continue
            for k in range(offsets[cell], offsets[cell + 1]):
                other = columns[k]
                if other < n and least[other] and links[k] ** 2 >= least[cell] * least[other]:
                    parents[other] = min(parents[other], count)
            parents[cell], count = count, count + 1
        taken = parents.copy()
        for cell in range(n if is_first else 0):
            if taken[cell] != NOWHERE or least[cell] == 0:
                continue
            best = least[cell]
            for k in range(offsets[cell], offsets[cell + 1]):
                if columns[k] < n and links[k] >= best and taken[columns[k]] != NOWHERE:
                    parents[cell], best = taken[columns[k]], links[k] * np.float32(1.001)
    return count
