"""One pass over a matrix's rows, on the host's threads. A GPU makes the same in survey.wgsl."""

import math
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from ..runtime.inputs import EPSILON, Floats, Indices
from ..runtime.jit import Ranged, inline, kernel
from ..runtime.team import Team
from .penalty import PENALTY_RATIO
from .rows import Rows
from .stiffness import STIFF
from .topology import Coefficients

WEAK_DOMINANCE = 0.97  # the share of the diagonal that off-diagonals reach in a weak row

# What a row can be. The first eight are kept for each row. survey.wgsl repeats them.
FLAGS = [1 << bit for bit in range(10)]
(
    BALANCED,  # it sums to zero
    COLUMN_UNBALANCED,  # it does, but its column does not
    HUGE_DIAGONAL,  # as of a penalty, beside its other entries
    UNUSABLE,  # it is empty, or not finite
    ZERO_DIAGONAL,
    CUT,  # it has a face that is zero on both sides
    POSITIVE,  # its diagonal's sign
    NEGATIVE,
    NOT_DOMINANT,
    UNBALANCED,
) = FLAGS

_BLOCK = 1024  # rows
_LEAST, _LEAST_HUGE, _WEAKEST, _MOST, _MOST_HUGE, _CONTRAST, _REACH, _WEAK, _ANY = range(9)


class Summary(NamedTuple):
    """Of all rows. The first five are sizes of entries, which a scaling of the matrix changes."""

    least: float  # of the ordinary diagonals
    least_huge: float  # of those that dwarf their rows
    weakest_face: float
    most: float
    most_huge: float
    contrast: float  # this and the next as in `Snapshot`
    reach: float
    weak: float  # the count of rows that are at most weakly dominant
    flags: float  # all that any row has

    @classmethod
    def of(cls, blocks: Floats, scale: float = 1.0) -> "Summary":
        """Each block has a row with these fields, of a matrix that was multiplied by `scale`."""
        fields = _join(blocks)
        return cls(*(size / scale for size in fields[:_CONTRAST]), *fields[_CONTRAST:])


class Survey(Protocol):
    @property
    def summary(self) -> Summary: ...

    @property
    def row_sums(self) -> Floats:
        """Exactly 0 where they vanish to rounding."""

    @property
    def flags(self) -> NDArray[np.uint8]: ...


class HostSurvey(NamedTuple):
    summary: Summary
    row_sums: Floats
    flags: NDArray[np.uint8]


def survey_rows(
    rows: Rows, coefficients: Coefficients, epsilon: float, team: Team, row_sums: Floats,
    flags: NDArray[np.uint8],
) -> HostSurvey:  # fmt: skip
    """It fills the last two arguments."""
    pattern, blocks = rows.pattern, np.empty((-(-len(flags) // _BLOCK), len(Summary._fields)))
    team.run(
        _survey, len(blocks), pattern.offsets, pattern.columns, rows.sides, *coefficients,
        coefficients.shares_lower, epsilon, row_sums, flags, blocks, rows=len(flags),
    )  # fmt: skip
    return HostSurvey(Summary.of(blocks), row_sums, flags)


@kernel
def _join(blocks: Floats) -> tuple[float, ...]:
    least = least_huge = weakest = np.inf
    most = most_huge = contrast = reach = weak = 0.0
    flags = 0
    for k in range(len(blocks)):
        least, least_huge = min(least, blocks[k, _LEAST]), min(least_huge, blocks[k, _LEAST_HUGE])
        most, most_huge = max(most, blocks[k, _MOST]), max(most_huge, blocks[k, _MOST_HUGE])
        weakest, contrast = min(weakest, blocks[k, _WEAKEST]), max(contrast, blocks[k, _CONTRAST])
        reach, weak = max(reach, blocks[k, _REACH]), weak + blocks[k, _WEAK]
        flags |= int(blocks[k, _ANY])
    return least, least_huge, weakest, most, most_huge, contrast, reach, weak, float(flags)


@inline
def _sides(side: int, upper: Floats, lower: Floats, symmetric: bool) -> tuple[float, float]:
    """A face's entry in this row, and in the other."""
    face = np.uint32(side >> 1)
    if symmetric:
        return upper[face], upper[face]
    return (lower[face], upper[face]) if side & 1 else (upper[face], lower[face])


@inline
def _contrast(
    row: int, offsets: Indices, columns: Indices, sides: Indices, diag: Floats, upper: Floats,
    lower: Floats,
) -> float:  # fmt: skip
    """By the faces' shares of the diagonals, which no scaling of rows changes.

    A face that is faint here and matters to its other cell is the mark of a stiff cluster. But
    upwinding has such faces too, so it counts only as far as some face is strong on both sides.
    A face that is all of both its rows makes a cluster, whatever their unknowns' units.
    """
    one_sided = mutual = 0.0
    for k in range(offsets[row], offsets[row + 1]):
        ours, theirs = _sides(sides[k], upper, lower, False)
        if ours != 0 and columns[k] < len(diag) and diag[columns[k]] != 0:
            ours, theirs = abs(ours / diag[row]), abs(theirs / diag[columns[k]])
            one_sided, mutual = max(one_sided, min(theirs, 1.0) / ours), max(mutual, ours * theirs)
    return max(one_sided * min(16 * mutual, 1.0), 1 / max(abs(1 - mutual), EPSILON))


@Ranged
def _survey(
    first: int, last: int, offsets: Indices, columns: Indices, sides: Indices, diag: Floats,
    upper: Floats, lower: Floats, symmetric: bool, epsilon: float, row_sums: Floats,
    flags: NDArray[np.uint8], blocks: Floats,
) -> None:  # fmt: skip
    for block in range(first, last):
        least = least_huge = weakest = np.inf
        most = most_huge = most_contrast = most_reach = 0.0
        weak = seen = 0
        stop = min((block + 1) * _BLOCK, len(diag))
        for row in range(np.uint32(block * _BLOCK), np.uint32(stop)):
            row_sum = column_sum = diag[row]
            reach, faintest, strongest = 0.0, np.inf, 0.0
            start, end = offsets[row], offsets[row + np.uint32(1)]
            for k in range(start, end):
                ours, theirs = _sides(sides[k], upper, lower, symmetric)
                row_sum += ours
                column_sum += theirs
                reach += abs(ours)
                faintest = faintest if faintest < abs(ours) else abs(ours)
                strongest = strongest if strongest > abs(ours) else abs(ours)

            size, length = abs(diag[row]), np.float64(np.uint32(end - start))
            flag = POSITIVE if diag[row] > 0 else NEGATIVE
            # The rounding of the caller's sums, and of ours.
            rounding = epsilon * (1 + math.sqrt(length)) / 2 + EPSILON * (2 + length / 4)
            noise = rounding * (size + reach)
            if abs(row_sum) <= noise:
                row_sum = 0.0
                flag |= BALANCED if abs(column_sum) <= noise else BALANCED | COLUMN_UNBALANCED
            else:
                flag |= UNBALANCED
            if not reach + noise < size and not (row_sum == 0 and reach <= size + noise):
                flag |= NOT_DOMINANT | ZERO_DIAGONAL * (size == 0)
                size = size or reach
                most_reach = max(most_reach, reach / size if size else 0.0)
            if not 0 < size + reach < np.inf:
                flag |= UNUSABLE
            if STIFF * faintest <= abs(diag[row]) or 0 < 0.999 * abs(diag[row]) < strongest:
                flag |= _zero_faces(start, end, sides, upper, lower, row_sum)
                contrast = _contrast(row, offsets, columns, sides, diag, upper, lower)
                is_floating_pair = row_sum == 0 and strongest == reach
                if contrast > STIFF and size <= PENALTY_RATIO * reach and not is_floating_pair:
                    most_contrast = max(most_contrast, contrast)
                    weakest = min(weakest, size / contrast)
            if size > PENALTY_RATIO * reach:
                flag |= HUGE_DIAGONAL
                least_huge, most_huge = min(least_huge, size), max(most_huge, size)
            else:
                least, most = min(least, size), max(most, size)
            weak += reach > WEAK_DOMINANCE * size
            row_sums[row], flags[row] = row_sum, flag & 255
            seen |= flag
        summary = blocks[block]
        summary[_LEAST], summary[_MOST], summary[_WEAK], summary[_ANY] = least, most, weak, seen
        summary[_LEAST_HUGE], summary[_MOST_HUGE] = least_huge, most_huge
        summary[_CONTRAST], summary[_WEAKEST] = most_contrast, weakest
        summary[_REACH] = most_reach


@inline
def _zero_faces(
    first: int, last: int, sides: Indices, upper: Floats, lower: Floats, row_sum: float
) -> int:
    """Balanced rows may float behind faces that are zero on both sides, or only on theirs."""
    flag = 0
    for k in range(first, last):
        ours, theirs = _sides(sides[k], upper, lower, False)
        if ours == 0:
            flag |= CUT if theirs == 0 else NOT_DOMINANT * (row_sum == 0)
    return flag
