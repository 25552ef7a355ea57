"""A matrix that has been checked, with all that a solver must know of it."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from enum import Enum, auto
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..runtime.inputs import EPSILON, Floats, frozen
from ..runtime.team import Team
from .block_survey import BlockSurvey, field_operators, slowest_rates, survey_blocks
from .blocks import transpose_into
from .elements import ElementSigns, sample_faces
from .halo import Halo
from .ldu import (
    LduMatrix,
    epsilon_of,
    has_lower,
    on_topology,
    parts_of,
    require_finite,
    scalar_form,
    values_of,
)
from .penalty import PENALTY_RATIO, Penalty, find_penalty
from .skew import Transport, has_little_skew, is_convective
from .survey import (
    FLAGS,
    HUGE_DIAGONAL,
    NEGATIVE,
    NOT_DOMINANT,
    POSITIVE,
    UNUSABLE,
    WEAK_DOMINANCE,
    ZERO_DIAGONAL,
    HostSurvey,
    Survey,
    survey_rows,
)
from .symmetry import first_asymmetry
from .topology import Coefficients, Topology
from .unknowns import Unknowns

OTHER_UNITS = 1e3  # the ratio above which units clearly differ. A zero diagonal counts as that much

_SAME_UNITS = 30  # times its diagonal, that a row of a high-order element or a solid may reach
_AS_WEAK = 0.8  # of the most weak rows that any field has, from which one leads
_STEADY = 1e-3  # of its diagonal: a smaller row sum lets a field reach some thirty cells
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
    survey: Survey | BlockSurvey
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
    row_weights: Floats | None = None  # under which multigrid may add its rows up
    fields: tuple["Snapshot", ...] = ()  # with blocks, of each field's own operator
    is_steady: bool = False  # most of those cells' row sums all but vanish, as a time step's do not
    spread: float = 1.0  # of the usual sizes of a cell's equations
    unknowns: Unknowns = field(default_factory=Unknowns)
    system: "Snapshot | None" = None  # of the matrix that this one approximates

    @property
    def halo(self) -> Halo:
        """That of the unknowns."""
        return self.topology.unknowns(self.coefficients.block_size)

    @property
    def leading_fields(self) -> list["Snapshot"]:
        """The least dominant: a reservoir's pressure, and velocities too where convection rules."""
        most = max((each.weak_share for each in self.fields), default=0)
        return [each for each in self.fields if each.weak_share >= _AS_WEAK * most]

    @property
    def is_led_by_one(self) -> bool:
        """Whether one field diffuses, and the others are only carried along, as in a reservoir."""
        return len(self.leading_fields) == 1

    @property
    def row_sizes(self) -> Floats:
        survey = self.survey
        return (
            survey.sizes.ravel() if isinstance(survey, BlockSurvey) else abs(self.coefficients.diag)
        )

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
        arguments = self.topology, self.coefficients, epsilon_of(self.matrix), self.team
        return first_asymmetry(*arguments, has_lower=has_lower(self.matrix))

    @cached_property
    def is_nearly_symmetric(self) -> bool:
        """Symmetric, or so but for a little in few rows, as along an interpolating interface."""
        if self.asymmetry is None or self.fields:
            return self.asymmetry is None
        return has_little_skew(self.topology, self.coefficients, self.team)

    @cached_property
    def elements(self) -> ElementSigns:
        """It is collective."""
        if self.any_flags & NOT_DOMINANT and not self.has_mixed_signs:
            return sample_faces(self.topology, self.coefficients)
        return ElementSigns()

    @cached_property
    def transport(self) -> Transport:
        if self.is_nearly_symmetric:
            return Transport.DIFFUSION
        parts = self.leading_fields or [self]
        # A pressure's scaled rows only look one-sided.
        convects = not self.is_led_by_one and any(
            is_convective(self.topology, each.coefficients) for each in parts
        )
        return Transport.CONVECTION if convects else Transport.MIXED

    @property
    def unit_ratio(self) -> float:
        """How far the units of the unknowns seem to differ: 1, unless columns look scaled."""
        spread = self.most / self.least if self.any_flags & NOT_DOMINANT else 1.0
        ratio = max(self.reach * (self.reach > _SAME_UNITS), spread * (spread > _WILD))
        return min(max(ratio, OTHER_UNITS if self.any_flags & ZERO_DIAGONAL else 1.0), _WIDEST)

    @property
    def contrast_bound(self) -> float:
        """The most that `stiffness` can find. With blocks, it looks within each field."""
        if self.fields:
            return max(each.contrast_bound for each in self.fields)
        return self.contrast if self.unit_ratio == 1 else 1 / EPSILON

    @property
    def has_mixed_signs(self) -> bool:
        return bool(self.any_flags & POSITIVE and self.any_flags & NEGATIVE)

    def kept(self) -> "Snapshot":
        """A copy whose coefficients and row sums outlast the caller's next change."""
        coefficients = Coefficients(*(frozen(array.copy()) for array in self.coefficients))
        return self._with(coefficients, self.row_sums.copy())

    def transposed(self) -> "Snapshot":
        """The coefficients and row sums of `Aᵀ`, with this one's scale and penalty rows."""
        (pattern, sides, _, _), coefficients = self.topology.rows, self.coefficients.transposed()
        if self.fields:
            survey = survey_blocks(self.topology, coefficients, epsilon_of(self.matrix), self.team)
            return replace(self, coefficients=coefficients, survey=survey)
        rows = np.repeat(np.arange(pattern.n_rows), np.diff(pattern.offsets))
        gains = (coefficients.upper - coefficients.lower)[sides >> 1] * np.where(sides & 1, -1, 1)
        column_sums = self.row_sums + np.bincount(rows, gains, pattern.n_rows)
        return self._with(coefficients, column_sums)

    def _with(self, coefficients: Coefficients, row_sums: Floats) -> "Snapshot":
        if isinstance(self.survey, BlockSurvey):  # which has arrays of its own
            return replace(self, coefficients=coefficients)
        survey = HostSurvey(self.survey.summary, row_sums, self.flags)
        return replace(self, coefficients=coefficients, survey=survey)


class RowScanner:
    """Takes snapshots of the matrices on one topology, in arrays that it keeps."""

    def __init__(self, topology: Topology, team: Team, *, needs_diagonal: bool = False) -> None:
        self.topology, self._team, self._needs_diagonal = topology, team, needs_diagonal
        self.caps = True  # the diagonals of penalty rows
        self.unknowns = Unknowns()
        self._lower: Floats = np.empty(0)  # of blocks that mirror the upper ones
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
        coefficients = self.topology.fold(*self._values_of(A))
        if A.block_size > 1:
            return self._scan_blocks(A, coefficients, invertible=invertible)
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
            _magnitude(least, most), weak[0] / max(halo.total, 1), penalty,
            max(contrast, 1.0), weakest, reach, most, least, self._team, unknowns=self.unknowns,
        )  # fmt: skip

    def _values_of(self, A: LduMatrix) -> tuple[Floats, Floats, Floats]:
        if A.block_size == 1 or has_lower(A):
            return values_of(A)
        if self._lower.shape != A.upper.shape:
            self._lower = np.empty(A.upper.shape)
        diag, upper = (frozen(np.ascontiguousarray(each)) for each in (A.diag, A.upper))
        transpose_into(self._team, self._lower, upper)
        return diag, upper, frozen(self._lower)

    def _scan_blocks(
        self, A: LduMatrix, coefficients: Coefficients, *, invertible: bool
    ) -> Snapshot:
        topology, team, ranks = self.topology, self._team, self.topology.halo.ranks
        survey = survey_blocks(topology, coefficients, epsilon_of(A), team)
        own_flags = int(np.bitwise_or.reduce(survey.flags)) | NOT_DOMINANT
        if own_flags & (refused := UNUSABLE | ZERO_DIAGONAL * self._needs_diagonal):
            _refuse_blocks(A, survey, refused * invertible)

        found = ranks.gather(
            (own_flags, [-survey.least, survey.most, survey.most_huge, survey.reach])
        )
        flags = int(np.bitwise_or.reduce([each for each, _ in found]))
        lows, highs, huge, reach = np.max([each for _, each in found], axis=0)
        # Equations differ in their units, so a penalty must dwarf the rows of its own.
        is_ordinary = highs > 0
        lows, highs = np.where(is_ordinary, [-lows, highs], huge)
        usual, penalty = np.sqrt(lows) * np.sqrt(highs), None
        if invertible and self.caps and np.any(huge / PENALTY_RATIO > usual):
            scalar = scalar_form(A)
            penalty = RowScanner(scalar.topology, team).scan(scalar).penalty
        if penalty:
            coefficients = coefficients._replace(diag=coefficients.diag.copy())
            coefficients.diagonal[penalty.rows] *= penalty.factors
            coefficients = coefficients._replace(diag=frozen(coefficients.diag))
            survey = survey_blocks(topology, coefficients, epsilon_of(A), team)

        fields = []
        for diag, upper, lower in field_operators(topology, coefficients, survey, team):
            topology.unfold(upper, lower)
            fields.append(self.scan(on_topology(topology, diag, upper, lower), invertible=False))
        spread = usual.max() / usual.min() if usual.min() > 0 else 1.0  # where fields do not meet
        rates = slowest_rates(survey)
        counts = [np.sum(rates < limit) for limit in (1 - WEAK_DOMINANCE, _STEADY, np.inf)]
        weak, steady, sampled = ranks.total(np.array(counts, float)).tolist()
        weak_share = max(weak / max(sampled, 1), *(each.weak_share for each in fields))
        least, most = float(lows.min()), float(highs.max())
        return Snapshot(
            A, topology, coefficients, survey, flags, _magnitude(least, most),
            weak_share, penalty, 1.0, 0.0, float(max(reach.max(), spread)), most,
            least or most or 1.0, team, None, tuple(fields), 2 * steady > sampled, spread,
            self.unknowns,
        )  # fmt: skip


def _magnitude(least: float, most: float) -> float:
    """Their geometric mean, with an inverse that is finite too."""
    mean = math.sqrt(least) * math.sqrt(most) if 0 < least < np.inf else 1.0
    return min(max(mean, 1e-300), 1e300)


def _refuse_blocks(A: LduMatrix, survey: BlockSurvey, refused: int) -> None:
    require_finite(A)
    if not refused:
        return
    cell = int(np.argmax((survey.flags & refused) != 0))
    if not survey.flags[cell] & UNUSABLE:
        raise ValueError(
            f"the diagonal block of cell {cell} is singular, and this preconditioner would invert"
            " it. Choose 'auto', 'ilu' or 'lu'"
        )
    sizes = survey.sizes[cell]
    place = np.argmin(sizes) if sizes.min() == 0 else np.argmax(sizes)
    _refuse_row((cell * len(sizes) + int(place)) // parts_of(A), sizes[place], UNUSABLE)


def _refuse(A: LduMatrix, diag: Floats, flags: NDArray[np.uint8], refused: int) -> None:
    require_finite(A)
    if refused:
        row = int(np.argmax((flags & refused) != 0))
        _refuse_row(row // parts_of(A), diag[row], flags[row])


def _refuse_row(row: int, value: float, flag: int) -> None:
    if value != 0:
        raise ValueError(f"the coefficients of row {row} overflow float64 when summed")
    if flag & UNUSABLE:
        raise ValueError(f"zero diagonal in row {row}, which is empty: fix that unknown's value")
    raise ValueError(
        f"zero diagonal in row {row}, by which this preconditioner would divide. Choose"
        " 'auto', 'ilu' or 'lu'"
    )
