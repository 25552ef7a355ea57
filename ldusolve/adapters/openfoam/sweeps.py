"""The light path: a few sweeps over the faces of a strongly dominant system, with no set-up.

A sweep adds `M⁻¹r` to `x`, where `M = (P + L) P⁻¹ (P + U)` is DILU. The backward half leaves `Ux`,
so the next forward half has the true residual `b − Dx − Lx − Ux` for free, and each half reads one
triangle. The first forward half also surveys the rows, and finds the pivots `P`.

It serves a host that brings a new matrix to every solve, and stops by OpenFOAM's rule.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ...matrix.penalty import PENALTY_RATIO
from ...matrix.survey import WEAK_DOMINANCE
from ...runtime import arrays
from ...runtime.inputs import Floats, Indices
from ...runtime.jit import inline, kernel
from ...runtime.lanes import prefetch
from ...runtime.ranks import Ranks
from ...runtime.team import Team, available_threads
from ...solver.auto.choice import is_dominant
from ...solver.loop.criteria import Criteria
from ...solver.system.scaling import Scaling

Flags = NDArray[np.bool_]

_MOST_SWEEPS = 16  # beyond which a Krylov method repays its set-up
_THREADS, _THREADED_CELLS = 8, 500_000  # from where one on threads beats sweeps on one

_CACHED, _AHEAD = 2**15, 48  # a longer ring leaves the cache, and is fetched this many faces ahead

_RESIDUAL, _NORM_FACTOR, _WEAK, _UNSUITED, _PENALTY_RESIDUAL, _PENALTY_FACTOR = range(6)


class Faces(NamedTuple):
    """Only OpenFOAM's order can be swept: owners ascend, and each lies below its neighbour."""

    owner: Indices
    neighbour: Indices
    upper: Floats
    lower: Floats


class Couplings(NamedTuple):
    """Further entries, such as those to other ranks. A sweep takes their columns' last values."""

    rows: Indices
    entries: Floats
    across: Callable[[Floats], Floats]  # of x: the value in each entry's column. It is collective


def sweep(
    diag: Floats, faces: Faces, couplings: Couplings | None, b: Floats, x: Floats,
    criteria: Criteria, ranks: Ranks, *, symmetric: bool,
) -> list[float] | None:  # fmt: skip
    """Solve into `x`, and return the residuals. If the system needs more, leave `x` as it was."""
    is_threaded = available_threads() >= _THREADS * ranks.seat.sharers and len(x) > _THREADED_CELLS
    ranks.add_up(sums := np.array([arrays.total(Team(), x), len(x), is_threaded], np.float64))
    total, n_cells, is_threaded = sums.tolist()
    if is_threaded or not n_cells:
        return None

    scratch = _scratch(len(x))
    across = couplings.across(x) if couplings else x
    while True:
        if couplings:
            _couple(*couplings[:2], across, *scratch.border)
        sums, kept = np.empty(6), (*scratch.rows, *scratch.border, scratch.carried)
        bandwidth = _begin(*faces, diag, b, x, total / n_cells, *kept, scratch.surveyed, sums)
        if bandwidth < len(scratch.carried):
            break
        scratch.widen(bandwidth)
    ranks.add_up(sums)
    residual, norm_factor, weak, unsuited, penalty_residual, penalty_factor = sums.tolist()
    is_swamped = 2 * penalty_residual > residual or 2 * penalty_factor > norm_factor
    if unsuited or is_swamped or not is_dominant(weak / n_cells, symmetric=symmetric):
        return None

    unit = Scaling().of_residual(criteria.norm, norm_factor)
    history = [residual / unit]
    tolerance = max(criteria.atol, criteria.rtol * history[0])
    while math.isfinite(history[-1] + unit):
        done, is_met = len(history) - 1, history[-1] <= tolerance
        if is_met and done >= criteria.min_iter:
            return history
        if not (is_met or _is_promising(history, tolerance, criteria)):
            break
        _backward(faces.neighbour, faces.upper, x, *scratch.rows)
        if couplings:
            _couple(*couplings[:2], couplings.across(x), *scratch.border)
        sums[0] = _forward(faces.neighbour, faces.lower, diag, b, x, *kept)
        ranks.add_up(sums[:1])
        history.append(float(sums[0]) / unit)
    x[:] = scratch.rows[0][_GUESS]
    return None


def _is_promising(history: list[float], tolerance: float, criteria: Criteria) -> bool:
    """Whether the last sweep's rate would meet the tolerance soon enough."""
    left = min(_MOST_SWEEPS, criteria.most_iterations) - (len(history) - 1)
    if left <= 0 or len(history) == 1:
        return left > 0
    rate = history[-1] / history[-2] if history[-1] < history[-2] else 1.0
    return history[-1] * rate**left <= tolerance


_PRODUCT, _STEP = range(2)  # of `carried`: Lx, and L times the forward half's steps
_ROW_SUM, _REACH, _PIVOT = range(3)  # of `surveyed`. `outer` has its product in the last place
_INVERSE, _UPPER_X, _GUESS = range(3)  # of `work`: 1/P, Ux, and the caller's x
_HALF = _UPPER_X  # x after the forward half. Each half reads the one, and leaves the other


class _Scratch:
    """Memory is the limit, so what a row leaves for later ones lies in a ring that stays in cache.

    Each row clears what it takes from there, and from the couplings.
    """

    def __init__(self, size: int) -> None:
        # `work`, and how many faces each cell owns
        self.rows: tuple[Any, Any] = np.empty((3, size)), np.empty(size, np.uint8)
        # Which cells have couplings, and `outer`
        self.border: tuple[Any, Any] = np.zeros(size, np.bool_), np.zeros((size, 3))
        self.widen(0)

    def widen(self, bandwidth: int) -> None:
        length = 1 << bandwidth.bit_length()
        self.carried, self.surveyed = np.zeros((length, 2)), np.zeros((length, 3))


_scratch = lru_cache(maxsize=8)(_Scratch)


@kernel
def _couple(rows: Indices, entries: Floats, across: Floats, coupled: Flags, outer: Floats) -> None:
    for k in range(len(rows)):
        row, entry = rows[k], entries[k]
        coupled[row] = True
        outer[row, _ROW_SUM] += entry
        outer[row, _REACH] += abs(entry)
        outer[row, -1] += entry * across[k]


@inline
def _take(sums: Floats, row: Any) -> tuple[float, float, float]:
    taken = sums[row, 0], sums[row, 1], sums[row, 2]
    sums[row, 0] = sums[row, 1] = sums[row, 2] = 0
    return taken


@inline
def _from_couplings(cell: int, coupled: Flags, outer: Floats) -> tuple[float, float, float]:
    if not coupled[cell]:
        return 0.0, 0.0, 0.0
    coupled[cell] = False
    return _take(outer, cell)


@inline
def _step(cell: int, slot: Any, residual: float, x: Floats, work: Floats, carried: Floats) -> float:
    """The cell's step in the forward half, times its pivot: the next cell waits for it."""
    step: float = residual - carried[slot, _STEP]
    work[_HALF, cell] = x[cell] + work[_INVERSE, cell] * (work[_UPPER_X, cell] + step)
    carried[slot, _PRODUCT] = carried[slot, _STEP] = 0
    return step


@kernel
def _begin(
    owner: Indices,
    neighbour: Indices,
    upper: Floats,
    lower: Floats,
    diag: Floats,
    b: Floats,
    x: Floats,
    mean: float,
    work: Floats,
    counts: NDArray[np.uint8],
    coupled: Flags,
    outer: Floats,
    carried: Floats,
    surveyed: Floats,
    sums: Floats,
) -> int:
    """The first forward half. Returns the bandwidth: if the ring was too short, all is void."""
    magnitudes = norm_factor = most = most_dominant = most_alone = 0.0
    least, dominant_magnitudes, dominant_factor = np.inf, 0.0, 0.0
    weak, bandwidth, can_sweep, is_scattered = 0, 0, True, len(carried) > _CACHED
    face, n_faces, mask = np.uint64(0), np.uint64(len(owner)), np.uint64(len(carried) - 1)
    for cell in range(np.uint64(len(x))):
        first, slot, upper_x = face, cell & mask, 0.0
        row_sum, reach, eliminated = _take(surveyed, slot)
        outer_sum, outer_reach, outer_x = _from_couplings(cell, coupled, outer)
        while face < n_faces and owner[face] == cell:
            upper_x += upper[face] * x[neighbour[face]]
            row_sum, reach = row_sum + upper[face], reach + abs(upper[face])
            bandwidth = max(bandwidth, int(np.int64(neighbour[face]) - np.int64(cell)))
            can_sweep &= neighbour[face] > cell
            face += np.uint64(1)
        counts[cell] = face - first
        can_sweep &= counts[cell] == face - first

        value, inverse = x[cell], 1 / (diag[cell] - eliminated)
        work[_INVERSE, cell], work[_UPPER_X, cell], work[_GUESS, cell] = inverse, upper_x, value
        product = diag[cell] * value + upper_x + outer_x + carried[slot, _PRODUCT]
        step = _step(cell, slot, b[cell] - product, x, work, carried)
        for each in range(first, face):
            if is_scattered and each + np.uint64(_AHEAD) < n_faces:
                ahead = neighbour[each + np.uint64(_AHEAD)]
                prefetch(x, ahead)
                prefetch(carried, np.uint64(2) * (ahead & mask))
                prefetch(surveyed, np.uint64(3) * (ahead & mask))
            later, entry = neighbour[each] & mask, lower[each]
            carried[later, _PRODUCT] += entry * value
            carried[later, _STEP] += (entry * inverse) * step
            surveyed[later, _ROW_SUM] += entry
            surveyed[later, _REACH] += abs(entry)
            surveyed[later, _PIVOT] += (entry * upper[each]) * inverse

        size, level = abs(diag[cell]), mean * (diag[cell] + row_sum + outer_sum)
        magnitude, term = abs(b[cell] - product), abs(product - level) + abs(b[cell] - level)
        magnitudes, norm_factor = magnitudes + magnitude, norm_factor + term
        weak += reach + outer_reach > WEAK_DOMINANCE * size
        least = min(least, size)
        if size > PENALTY_RATIO * (reach + outer_reach):
            dominant_magnitudes += magnitude
            dominant_factor += term
            if reach + outer_reach == 0:
                most_alone = max(most_alone, size)
            else:
                most_dominant = max(most_dominant, size)
        else:
            most = max(most, size)

    for left in range(0 if can_sweep else len(carried)):
        carried[left, _PRODUCT] = carried[left, _STEP] = 0
        _take(surveyed, left)
    # Penalty rows can swamp the residual. But OpenFOAM cuts a wall cell's faces and leaves it an
    # ordinary diagonal, which may well dwarf the least.
    has_penalty = max(most_dominant / least, most_alone / max(most, least)) > PENALTY_RATIO
    sums[_RESIDUAL], sums[_NORM_FACTOR], sums[_WEAK] = magnitudes, norm_factor, weak
    sums[_UNSUITED] = not can_sweep or face < n_faces
    sums[_PENALTY_RESIDUAL] = dominant_magnitudes if has_penalty else 0
    sums[_PENALTY_FACTOR] = dominant_factor if has_penalty else 0
    return bandwidth


@kernel
def _forward(
    neighbour: Indices,
    lower: Floats,
    diag: Floats,
    b: Floats,
    x: Floats,
    work: Floats,
    counts: NDArray[np.uint8],
    coupled: Flags,
    outer: Floats,
    carried: Floats,
) -> float:
    """Returns the sum of the residual's magnitudes."""
    magnitudes, end, mask = 0.0, np.uint64(0), np.uint64(len(carried) - 1)
    for cell in range(np.uint64(len(x))):
        value, inverse, slot = x[cell], work[_INVERSE, cell], cell & mask
        known = diag[cell] * value + work[_UPPER_X, cell] + _from_couplings(cell, coupled, outer)[2]
        residual = b[cell] - (known + carried[slot, _PRODUCT])
        magnitudes += abs(residual)
        step = _step(cell, slot, residual, x, work, carried)
        face, end = end, end + counts[cell]
        while face < end:
            later, entry = neighbour[face] & mask, lower[face]
            carried[later, _PRODUCT] += entry * value
            carried[later, _STEP] += (entry * inverse) * step
            face += np.uint64(1)
    return magnitudes


@kernel
def _backward(
    neighbour: Indices, upper: Floats, x: Floats, work: Floats, counts: NDArray[np.uint8]
) -> None:
    face = np.uint64(len(neighbour))
    for done in range(len(x)):
        cell, upper_x = np.uint64(len(x) - 1 - done), 0.0
        first = face - counts[cell]
        while face > first:
            face -= np.uint64(1)
            upper_x += upper[face] * x[neighbour[face]]
        x[cell] = work[_HALF, cell] - work[_INVERSE, cell] * upper_x
        work[_UPPER_X, cell] = upper_x
