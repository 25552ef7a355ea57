"""A matrix that has been checked, with all that a solver must know of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..runtime.inputs import Floats, frozen
from ..runtime.team import Team
from .ldu import LduMatrix, epsilon_of, first_asymmetry, require_finite, values_of
from .penalty import PENALTY_RATIO, Penalty, find_penalty
from .skew import Transport, has_little_skew, is_convective
from .survey import (
    FLAGS,
    HUGE_DIAGONAL,
    NEGATIVE,
    NOT_DOMINANT,
    POSITIVE,
    UNUSABLE,
    ZERO_DIAGONAL,
    HostSurvey,
    Survey,
    survey_rows,
)
from .topology import Coefficients, Topology

OTHER_UNITS = 1e3  # the ratio above which units clearly differ. A zero diagonal counts as that much

_SAME_UNITS = 30  # times its diagonal, that a row of a high-order element or a solid may reach
_WILD = 1e12  # a range of diagonals that only units explain, unless all rows are dominant
_WIDEST = 1e40  # the most by which units are taken to differ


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
    survey: Survey
    any_flags: int
    magnitude: float  # of an ordinary diagonal
    weak_share: float  # of the rows that are at most weakly dominant
    penalty: Penalty | None
    contrast: float  # the most that `stiffness` can find, if the unknowns share their units
    weakest_face: float  # of those that hold a row with such a contrast
    reach: float  # the most by which a row's other magnitudes outweigh its nonzero diagonal
    most: float
    least: float  # of the ordinary diagonals, like the last
    team: Team  # for what is found later
    row_weights: Floats | None = None  # that make the columns of floating regions sum to zero

    @property
    def row_sums(self) -> Floats:
        return self.survey.row_sums

    @property
    def flags(self) -> NDArray[np.uint8]:
        return self.survey.flags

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
        return first_asymmetry(self.matrix, self.coefficients, self.team)

    @cached_property
    def is_nearly_symmetric(self) -> bool:
        """Symmetric, or so but for a little in few rows, as along an interpolating interface."""
        return self.asymmetry is None or has_little_skew(
            self.topology, self.coefficients, self.team
        )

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
        return self._with(coefficients, self.row_sums.copy())

    def transposed(self) -> "Snapshot":
        """The coefficients and row sums of `Aᵀ`, with this one's scale and penalty rows."""
        (pattern, sides, _, _), (diag, upper, lower) = self.topology.rows, self.coefficients
        rows = np.repeat(np.arange(pattern.n_rows), np.diff(pattern.offsets))
        gains = (lower - upper)[sides >> 1] * np.where(sides & 1, -1, 1)
        column_sums = self.row_sums + np.bincount(rows, gains, pattern.n_rows)
        return self._with(Coefficients(diag, lower, upper), column_sums)

    def _with(self, coefficients: Coefficients, row_sums: Floats) -> "Snapshot":
        survey = HostSurvey(self.survey.summary, row_sums, self.flags)
        return replace(self, coefficients=coefficients, survey=survey)


class RowScanner:
    """Takes snapshots of the matrices on one topology, in arrays that it keeps."""

    def __init__(self, topology: Topology, team: Team, *, needs_diagonal: bool = False) -> None:
        self.topology, self._team, self._needs_diagonal = topology, team, needs_diagonal
        self.caps = True  # the diagonals of penalty rows
        self._row_sums = np.empty(topology.n_cells)
        self._flags = np.empty(topology.n_cells, np.uint8)

    def scan(
        self, A: LduMatrix, *, invertible: bool = True,
        surveyor: Callable[[Coefficients, float], Survey | None] | None = None,
    ) -> Snapshot:  # fmt: skip
        """Refuses non-finite values. If `invertible`, also an empty row, and caps penalties.

        A `surveyor` is asked first, with the coefficients and their rounding.
        """
        rows, epsilon, halo = self.topology.rows_by(self._team), epsilon_of(A), self.topology.halo
        coefficients = self.topology.fold(*values_of(A))
        survey = (surveyor and surveyor(coefficients, epsilon)) or survey_rows(
            rows, coefficients, epsilon, self._team, self._row_sums, self._flags
        )
        own_flags = int((own := survey.summary).flags)
        if own_flags & (refused := UNUSABLE | ZERO_DIAGONAL * self._needs_diagonal):
            _refuse(A, coefficients.diag, survey.flags, refused * invertible)

        lows, flags = (-low for low in own[:3]), (own_flags & flag for flag in FLAGS)
        found = halo.ranks.largest(*lows, *own[3:7], *flags)
        least, least_huge, weakest = (-float(low) for low in found[:3])
        most, most_huge, contrast, reach = map(float, found[3:7])
        weak = halo.ranks.total(np.array([own.weak]))
        if most == 0:  # every diagonal is huge
            least = most = least_huge
        magnitude = math.sqrt(least) * math.sqrt(most) if 0 < least < np.inf else 1.0
        penalty = None
        if invertible and self.caps and most_huge / PENALTY_RATIO > least:
            dominant = (survey.flags & HUGE_DIAGONAL) != 0
            penalty = find_penalty(self.topology, coefficients, dominant, most)
        if penalty:
            diag = coefficients.diag.copy()
            diag[penalty.rows] *= penalty.factors
            survey = HostSurvey(own, survey.row_sums, survey.flags)
            survey.row_sums[penalty.rows] *= penalty.factors
            coefficients = coefficients._replace(diag=frozen(diag))
        return Snapshot(
            A, self.topology, coefficients, survey, int(sum(found[7:])),
            min(max(magnitude, 1e-300), 1e300), weak[0] / max(halo.total, 1), penalty,
            max(contrast, 1.0), weakest, reach, most, least, self._team,
        )  # fmt: skip


def _refuse(A: LduMatrix, diag: Floats, flags: NDArray[np.uint8], refused: int) -> None:
    require_finite(A)
    if not refused:
        return
    row = np.argmax((flags & refused) != 0)
    flag, value, row = flags[row], diag[row], row // (1 + A.topology.is_complex)
    if value != 0:
        raise ValueError(f"the coefficients of row {row} overflow float64 when summed")
    if flag & UNUSABLE:
        raise ValueError(f"zero diagonal in row {row}, which is empty: no x can solve it")
    raise ValueError(
        f"zero diagonal in row {row}, by which this preconditioner would divide. Choose"
        " 'auto', 'ilu' or 'lu'"
    )
