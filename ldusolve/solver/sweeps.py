"""The light path: a few sweeps over the faces of a strongly dominant system, with no set-up.

A sweep adds `M⁻¹r` to `x`, where `M = (P + L) P⁻¹ (P + U)` is DILU. The backward half leaves `Ux`,
so the next forward half has the true residual `b − Dx − Lx − Ux` for free, and each half reads one
triangle. The first forward half also surveys the rows, and finds the pivots `P`.

It serves a host that brings a new matrix to every solve, and stops by OpenFOAM's rule.
"""

import math
from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..matrix.penalty import PENALTY_RATIO
from ..matrix.snapshot import WEAK_DOMINANCE
from ..runtime.inputs import Floats, Indices
from ..runtime.jit import inline, kernel
from ..runtime.ranks import Ranks
from ..runtime.team import available_threads
from .choice import is_dominant
from .scaling import Scaling
from .stopping import Criteria

_MOST_SWEEPS = 24  # beyond which a Krylov method repays its set-up
_THREADS, _THREADED_CELLS = 8, 500_000  # from where one on threads beats sweeps on one

_RESIDUAL, _NORM_FACTOR, _WEAK, _UNSUITED = range(4)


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


class Swept(NamedTuple):
    initial_residual: float
    final_residual: float
    iterations: int
    success: bool


def sweep(
    diag: Floats, faces: Faces, couplings: Couplings | None, b: Floats, x: Floats,
    criteria: Criteria, ranks: Ranks, *, symmetric: bool,
) -> Swept | None:  # fmt: skip
    """Solve into `x`. Or leave it as it was, if the system needs more, and return None."""
    is_threaded = available_threads() >= _THREADS * ranks.seat.sharers and len(x) > _THREADED_CELLS
    ranks.add_up(sums := np.array([_total(x), len(x), is_threaded], np.float64))
    total, n_cells, is_threaded = sums.tolist()
    if is_threaded or not n_cells:
        return None

    carried, surveyed, work = _scratch(len(x))
    if couplings:
        _couple(*couplings[:2], couplings.across(x), carried, surveyed)
    _begin(*faces, diag, b, x, total / n_cells, carried, surveyed, work, sums := np.empty(4))
    ranks.add_up(sums)
    residual, norm_factor, weak, unsuited = sums.tolist()
    if unsuited or not is_dominant(weak / n_cells, symmetric=symmetric):
        return None

    unit = Scaling().of_residual(criteria.norm, norm_factor)
    history = [residual / unit]
    tolerance = max(criteria.atol, criteria.rtol * history[0])
    while math.isfinite(history[-1] + unit):
        done, is_met = len(history) - 1, history[-1] <= tolerance
        if done >= (criteria.min_iter if is_met else criteria.most_iterations):
            return Swept(history[0], history[-1], done, is_met)
        if done and not is_met and not _is_promising(history, tolerance, criteria):
            break
        _backward(faces.owner, faces.neighbour, faces.upper, x, work)
        if couplings:
            _couple(*couplings[:2], couplings.across(x), carried, surveyed[:0])
        sums[0] = _forward(faces.owner, faces.neighbour, faces.lower, diag, b, x, carried, work)
        ranks.add_up(sums[:1])
        history.append(float(sums[0]) / unit)
    x[:] = work[_GUESS]
    return None


def _is_promising(history: list[float], tolerance: float, criteria: Criteria) -> bool:
    """Whether the last sweep's rate would end the solve soon enough."""
    if not history[-1] < history[-2]:
        return False
    left = _MOST_SWEEPS - (len(history) - 1)
    reached = history[-1] * (history[-1] / history[-2]) ** max(left, 0)
    return criteria.most_iterations <= _MOST_SWEEPS or reached <= tolerance


# What the rows before a cell have left for it. Each cell clears its own, for the next half.
_LOWER_X, _LOWER_STEP = range(2)
_ROW_SUM, _REACH, _PIVOT = range(3)
# For each cell: 1/P, Ux, the next x but for the backward half, and the caller's x.
_INVERSE, _UPPER_X, _HALF, _GUESS = range(4)


@lru_cache(maxsize=4)
def _scratch(size: int) -> tuple[Floats, Floats, Floats]:
    return np.zeros((size, 2)), np.zeros((size, 3)), np.empty((4, size))


@kernel
def _total(x: Floats) -> float:
    a = b = c = d = 0.0
    for i in range(len(x) // 4):
        a, b, c, d = a + x[4 * i], b + x[4 * i + 1], c + x[4 * i + 2], d + x[4 * i + 3]
    for i in range(len(x) // 4 * 4, len(x)):
        a += x[i]
    return a + b + c + d


@kernel
def _couple(
    rows: Indices, entries: Floats, across: Floats, carried: Floats, surveyed: Floats
) -> None:
    for k in range(len(rows)):
        carried[rows[k], _LOWER_X] += entries[k] * across[k]
        if len(surveyed):
            surveyed[rows[k], _ROW_SUM] += entries[k]
            surveyed[rows[k], _REACH] += abs(entries[k])


@inline
def _advance(cell: int, residual: float, x: Floats, carried: Floats, work: Floats) -> float:
    """The cell's step in the forward half, times its pivot: the next cell waits for it."""
    step = residual - carried[cell, _LOWER_STEP]
    work[_HALF, cell] = x[cell] + work[_INVERSE, cell] * (work[_UPPER_X, cell] + step)
    carried[cell, _LOWER_X] = carried[cell, _LOWER_STEP] = 0
    return step  # type: ignore[no-any-return]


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
    carried: Floats,
    surveyed: Floats,
    work: Floats,
    sums: Floats,
) -> None:
    magnitudes = norm_factor = most = most_dominant = 0.0
    weak, is_ordered = 0, True
    face, n_faces, one = np.uint64(0), np.uint64(len(owner)), np.uint64(1)
    for cell in range(np.uint64(len(x))):
        first, upper_x = face, 0.0
        row_sum, reach = diag[cell] + surveyed[cell, _ROW_SUM], surveyed[cell, _REACH]
        while face < n_faces and owner[face] == cell:
            upper_x += upper[face] * x[neighbour[face]]
            row_sum, reach = row_sum + upper[face], reach + abs(upper[face])
            is_ordered &= neighbour[face] > cell
            face += one

        inverse = 1 / (diag[cell] - surveyed[cell, _PIVOT])
        work[_INVERSE, cell], work[_UPPER_X, cell], work[_GUESS, cell] = inverse, upper_x, x[cell]
        surveyed[cell, _ROW_SUM] = surveyed[cell, _REACH] = surveyed[cell, _PIVOT] = 0
        product = diag[cell] * x[cell] + upper_x + carried[cell, _LOWER_X]
        step, value = _advance(cell, b[cell] - product, x, carried, work), x[cell]
        for each in range(first, face):
            other, entry = neighbour[each], lower[each]
            carried[other, _LOWER_X] += entry * value
            carried[other, _LOWER_STEP] += (entry * inverse) * step
            surveyed[other, _ROW_SUM] += entry
            surveyed[other, _REACH] += abs(entry)
            surveyed[other, _PIVOT] += (entry * upper[each]) * inverse

        size = abs(diag[cell])
        magnitudes += abs(b[cell] - product)
        norm_factor += abs(product - mean * row_sum) + abs(b[cell] - mean * row_sum)
        weak += reach > WEAK_DOMINANCE * size
        if size > PENALTY_RATIO * reach:
            most_dominant = max(most_dominant, size)
        else:
            most = max(most, size)

    if not is_ordered:
        for cell in range(np.uint64(len(x))):
            carried[cell, _LOWER_X] = carried[cell, _LOWER_STEP] = 0
            surveyed[cell, _ROW_SUM] = surveyed[cell, _REACH] = surveyed[cell, _PIVOT] = 0
    has_penalty = 0 < PENALTY_RATIO * most < most_dominant  # such rows would swamp the residual
    sums[_RESIDUAL], sums[_NORM_FACTOR], sums[_WEAK] = magnitudes, norm_factor, weak
    sums[_UNSUITED] = has_penalty or not is_ordered or face < n_faces


@kernel
def _forward(
    owner: Indices,
    neighbour: Indices,
    lower: Floats,
    diag: Floats,
    b: Floats,
    x: Floats,
    carried: Floats,
    work: Floats,
) -> float:
    """Returns the sum of the residual's magnitudes."""
    magnitudes = 0.0
    face, n_faces, one = np.uint64(0), np.uint64(len(owner)), np.uint64(1)
    for cell in range(np.uint64(len(x))):
        value, inverse = x[cell], work[_INVERSE, cell]
        residual = b[cell] - diag[cell] * value - work[_UPPER_X, cell] - carried[cell, _LOWER_X]
        magnitudes += abs(residual)
        step = _advance(cell, residual, x, carried, work)
        while face < n_faces and owner[face] == cell:
            other, entry = neighbour[face], lower[face]
            carried[other, _LOWER_X] += entry * value
            carried[other, _LOWER_STEP] += (entry * inverse) * step
            face += one
    return magnitudes


@kernel
def _backward(owner: Indices, neighbour: Indices, upper: Floats, x: Floats, work: Floats) -> None:
    left, one = np.uint64(len(owner)), np.uint64(1)
    for done in range(len(x)):
        cell, upper_x = np.uint64(len(x) - 1 - done), 0.0
        while left and owner[left - one] == cell:
            left -= one
            upper_x += upper[left] * x[neighbour[left]]
        work[_UPPER_X, cell] = upper_x
        x[cell] = work[_HALF, cell] - work[_INVERSE, cell] * upper_x
