"""One pass over a matrix's rows, which checks it and finds what a solver must know."""

import math
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..runtime.inputs import EPSILON, Floats, Indices, frozen
from ..runtime.jit import Ranged, inline
from ..runtime.team import Team
from .ldu import LduMatrix, epsilon_of, first_asymmetry, require_finite, values_of
from .penalty import PENALTY_RATIO, Penalty, find_penalty
from .skew import Transport, has_little_skew, is_convective
from .stiffness import STIFF
from .topology import Coefficients, Topology

WEAK_DOMINANCE = 0.97  # the share of the diagonal that off-diagonals reach in a weak row
OTHER_UNITS = 1e3  # the ratio above which units clearly differ. A zero diagonal counts as that much

# What a row can be. The first eight are kept for each row.
_FLAGS = [1 << bit for bit in range(9)]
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
) = _FLAGS

_SAME_UNITS = 30  # times its diagonal, that a row of a high-order element or a solid may reach
_WILD = 1e12  # a range of diagonals that only units explain, unless all rows are dominant
_WIDEST = 1e40  # the most by which units are taken to differ
_BLOCK = 4096
_LEAST, _LEAST_HUGE, _WEAKEST, _MOST, _MOST_HUGE, _CONTRAST, _REACH, _WEAK, _ANY = range(9)


class Regularity(Enum):
    """What is known of whether a matrix is singular, beyond its floating regions."""

    REGULAR = auto()  # its factors have shown that rounding changes `x` little
    DOMINANT = auto()  # its diagonal proves it regular, though it may be ill-conditioned
    UNKNOWN = auto()
    SINGULAR = auto()  # to working precision, as its factors have shown


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A checked matrix. Its arrays may be the caller's, so use it at once and drop it.

    The arrays are one rank's. The rest holds for the whole matrix.
    """

    matrix: LduMatrix
    topology: Topology
    coefficients: Coefficients
    row_sums: Floats  # exactly 0 where they vanish to rounding
    flags: NDArray[np.uint8]  # for each row, the first eight
    any_flags: int
    magnitude: float  # of an ordinary diagonal
    weak_share: float  # of the rows that are at most weakly dominant
    penalty: Penalty | None
    contrast: float  # the most that `stiffness` can find, if the unknowns share their units
    weakest_face: float  # of those that hold a row with such a contrast
    reach: float  # the most by which a row's other magnitudes outweigh its nonzero diagonal
    most: float
    least: float  # of the ordinary diagonals, like the last
    row_weights: Floats | None = None  # that make the columns of floating regions sum to zero

    @property
    def exponent(self) -> int:
        return math.frexp(self.magnitude)[1]

    @property
    def scale(self) -> float:
        """The power of two that brings the matrix to order one."""
        return 2.0**-self.exponent

    @cached_property
    def asymmetry(self) -> tuple[int, int] | None:
        """The row and column of an entry that differs from its mirror by more than rounding."""
        if self.coefficients.shares_lower:
            return None
        return first_asymmetry(self.matrix, self.coefficients)

    @cached_property
    def is_nearly_symmetric(self) -> bool:
        """Symmetric, or so but for a little in few rows, as along an interpolating interface."""
        return self.asymmetry is None or has_little_skew(self.topology, self.coefficients)

    @cached_property
    def transport(self) -> Transport:
        if self.is_nearly_symmetric:
            return Transport.DIFFUSION
        convects = is_convective(self.topology, self.coefficients)
        return Transport.CONVECTION if convects else Transport.MIXED

    @property
    def unit_ratio(self) -> float:
        """How far the units of the unknowns seem to differ: 1, unless columns look scaled."""
        spread = self.most / self.least if self.any_flags & NOT_DOMINANT else 1.0
        ratio = max(self.reach * (self.reach > _SAME_UNITS), spread * (spread > _WILD))
        return min(max(ratio, OTHER_UNITS if self.any_flags & ZERO_DIAGONAL else 1.0), _WIDEST)

    @property
    def has_mixed_signs(self) -> bool:
        return bool(self.any_flags & POSITIVE and self.any_flags & NEGATIVE)

    def kept(self) -> "Snapshot":
        """A copy whose coefficients and row sums outlast the caller's next change."""
        coefficients = Coefficients(*(frozen(array.copy()) for array in self.coefficients))
        return replace(self, coefficients=coefficients, row_sums=self.row_sums.copy())

    def transposed(self) -> "Snapshot":
        """The coefficients and row sums of `Aᵀ`, with this one's scale and penalty rows."""
        (pattern, sides, _, _), (diag, upper, lower) = self.topology.rows, self.coefficients
        rows = np.repeat(np.arange(pattern.n_rows), np.diff(pattern.offsets))
        gains = (lower - upper)[sides >> 1] * np.where(sides & 1, -1, 1)
        column_sums = self.row_sums + np.bincount(rows, gains, pattern.n_rows)
        return replace(self, coefficients=Coefficients(diag, lower, upper), row_sums=column_sums)


class RowScanner:
    """Takes snapshots of the matrices on one topology, in arrays that it keeps."""

    def __init__(self, topology: Topology, team: Team, *, needs_diagonal: bool = False) -> None:
        self.topology, self._team, self._needs_diagonal = topology, team, needs_diagonal
        self.caps = True  # the diagonals of penalty rows
        self._row_sums = np.empty(topology.n_cells)
        self._flags = np.empty(topology.n_cells, np.uint8)

    def scan(self, A: LduMatrix, *, invertible: bool = True) -> Snapshot:
        """Refuses non-finite values. If `invertible`, also an empty row, and caps penalties."""
        n, (pattern, sides, _, _) = A.n_cells, self.topology.rows_by(self._team)
        with np.errstate(invalid="ignore", over="ignore"):
            coefficients = self.topology.fold(*values_of(A))
        blocks = np.empty((-(-n // _BLOCK), 9))
        self._team.run(
            _scan, len(blocks), pattern.offsets, pattern.columns, sides, *coefficients,
            coefficients.shares_lower, epsilon_of(A), self._row_sums, self._flags, blocks, rows=n,
        )  # fmt: skip
        own_flags = int(np.bitwise_or.reduce(blocks[:, _ANY].astype(np.uint16)))
        if own_flags & (refused := UNUSABLE | ZERO_DIAGONAL * self._needs_diagonal):
            self._refuse(A, coefficients.diag, refused * invertible)

        halo = self.topology.halo
        lows = blocks[:, :_MOST].min(axis=0, initial=np.inf)
        highs = blocks[:, _MOST:_WEAK].max(axis=0, initial=0)
        found = halo.ranks.largest(*-lows, *highs, *(own_flags & flag for flag in _FLAGS))
        least, least_huge, weakest = (-float(low) for low in found[:_MOST])
        most, most_huge, contrast, reach = map(float, found[_MOST:_WEAK])
        any_flags = int(sum(found[_WEAK:]))
        weak = halo.ranks.total(blocks[:, _WEAK].sum(keepdims=True))
        if most == 0:  # every diagonal is huge
            least = most = least_huge
        magnitude = math.sqrt(least) * math.sqrt(most) if 0 < least < np.inf else 1.0
        penalty = None
        if invertible and self.caps and most_huge / PENALTY_RATIO > least:
            dominant = (self._flags & HUGE_DIAGONAL) != 0
            penalty = find_penalty(self.topology, coefficients, dominant, most)
        if penalty:
            diag = coefficients.diag.copy()
            diag[penalty.rows] *= penalty.factors
            self._row_sums[penalty.rows] *= penalty.factors
            coefficients = coefficients._replace(diag=frozen(diag))
        return Snapshot(
            A, self.topology, coefficients, self._row_sums, self._flags, any_flags,
            min(max(magnitude, 1e-300), 1e300), weak[0] / max(halo.total, 1), penalty,
            max(contrast, 1.0), weakest, reach, most, least,
        )  # fmt: skip

    def _refuse(self, A: LduMatrix, diag: Floats, refused: int) -> None:
        require_finite(A)
        if not refused:
            return
        row = np.argmax((self._flags & refused) != 0)
        if diag[row] != 0:
            raise ValueError(f"the coefficients of row {row} overflow float64 when summed")
        if self._flags[row] & UNUSABLE:
            raise ValueError(f"zero diagonal in row {row}, which is empty: no x can solve it")
        raise ValueError(
            f"zero diagonal in row {row}, by which this preconditioner would divide. Choose"
            " 'auto', 'ilu' or 'lu'"
        )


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
def _scan(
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
