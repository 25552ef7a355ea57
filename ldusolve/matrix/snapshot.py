"""One pass over a matrix's rows, which checks it and finds what a solver must know."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from ..runtime.inputs import EPSILON, Floats, Indices, frozen
from ..runtime.jit import Ranged
from ..runtime.team import Team
from .ldu import LduMatrix, epsilon_of, first_asymmetry, require_finite, values_of
from .penalty import PENALTY_RATIO, Penalty, find_penalty
from .topology import Coefficients, Topology

WEAK_DOMINANCE = 0.97  # the share of the diagonal that off-diagonals reach in a weak row

# What a row can be. A balanced row's row sum and column sum both vanish.
BALANCED, DOMINANT, CUT, POSITIVE, NEGATIVE, UNUSABLE = _FLAGS = [1 << bit for bit in range(6)]

_BLOCK = 4096
_LEAST, _MOST, _LEAST_DOMINANT, _MOST_DOMINANT, _WEAK, _ANY = range(6)


@dataclass(frozen=True, eq=False)
class Snapshot:
    """A checked matrix. Its arrays may be the caller's, so use it at once and drop it.

    The arrays are one rank's. The rest holds for the whole matrix.
    """

    matrix: LduMatrix
    topology: Topology
    coefficients: Coefficients
    row_sums: Floats  # exactly 0 where they vanish to rounding
    flags: NDArray[np.uint8]  # for each row
    any_flags: int
    magnitude: float  # of an ordinary diagonal
    weak_share: float  # of the rows that are at most weakly dominant
    penalty: Penalty | None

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
        return None if self.coefficients.shares_lower else first_asymmetry(self.matrix)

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

    def __init__(self, topology: Topology, team: Team) -> None:
        self.topology, self._team = topology, team
        self._row_sums = np.empty(topology.n_cells)
        self._flags = np.empty(topology.n_cells, np.uint8)

    def scan(self, A: LduMatrix, *, invertible: bool = True) -> Snapshot:
        """Refuses non-finite values. If `invertible`, also a zero diagonal, and caps penalties."""
        n, (pattern, sides, _, _) = A.n_cells, self.topology.rows
        with np.errstate(invalid="ignore", over="ignore"):
            coefficients = self.topology.fold(*values_of(A))
        blocks = np.empty((-(-n // _BLOCK), 6))
        self._team.run(
            _scan, len(blocks), pattern.offsets, sides, *coefficients,
            coefficients.shares_lower, epsilon_of(A), self._row_sums, self._flags, blocks, rows=n,
        )  # fmt: skip
        own_flags = int(np.bitwise_or.reduce(blocks[:, _ANY].astype(np.uint8)))
        if own_flags & UNUSABLE:
            self._refuse(A, coefficients.diag, invertible)

        halo = self.topology.halo
        lows = blocks[:, [_LEAST, _LEAST_DOMINANT]].min(axis=0, initial=np.inf)
        highs = blocks[:, [_MOST, _MOST_DOMINANT]].max(axis=0, initial=0)
        found = halo.ranks.largest(*-lows, *highs, *(own_flags & flag for flag in _FLAGS))
        least, least_dominant, (most, most_dominant) = -found[0], -found[1], found[2:4]
        any_flags, weak = int(sum(found[4:])), halo.ranks.total(blocks[:, _WEAK].sum(keepdims=True))
        if most == 0:  # every row is dominant
            least = most = least_dominant
        magnitude = math.sqrt(least) * math.sqrt(most) if 0 < least < np.inf else 1.0
        penalty = None
        if invertible and most_dominant / PENALTY_RATIO > least:
            dominant = (self._flags & DOMINANT) != 0
            penalty = find_penalty(self.topology, coefficients, dominant, most)
        if penalty:
            diag = coefficients.diag.copy()
            diag[penalty.rows] *= penalty.factors
            self._row_sums[penalty.rows] *= penalty.factors
            coefficients = coefficients._replace(diag=frozen(diag))
        return Snapshot(
            A, self.topology, coefficients, self._row_sums, self._flags, any_flags,
            min(max(magnitude, 1e-300), 1e300), weak[0] / max(halo.total, 1), penalty,
        )  # fmt: skip

    def _refuse(self, A: LduMatrix, diag: Floats, invertible: bool) -> None:
        require_finite(A)
        if invertible:
            row = np.argmax(self._flags & UNUSABLE)
            if diag[row] == 0:
                raise ValueError(f"zero diagonal in row {row}")
            raise ValueError(f"the coefficients of row {row} overflow float64 when summed")


@Ranged
def _scan(
    first: int,
    last: int,
    offsets: Indices,
    sides: Indices,
    diag: Floats,
    upper: Floats,
    lower: Floats,
    symmetric: bool,
    epsilon: float,
    row_sums: Floats,
    flags: NDArray[np.uint8],
    blocks: Floats,
) -> None:
    for block in range(first, last):
        least = least_dominant = np.inf
        most = most_dominant = 0.0
        weak = seen = 0
        for row in range(block * _BLOCK, min((block + 1) * _BLOCK, len(diag))):
            row_sum = column_sum = diag[row]
            reach, weakest = 0.0, np.inf
            for k in range(offsets[row], offsets[row + 1]):
                face = np.uint32(sides[k] >> 1)
                ours = theirs = upper[face]
                if not symmetric:
                    ours, theirs = (lower[face], ours) if sides[k] & 1 else (ours, lower[face])
                row_sum += ours
                column_sum += theirs
                reach += abs(ours)
                weakest = min(weakest, abs(ours) + abs(theirs))

            size, length = abs(diag[row]), np.float64(offsets[row + 1]) - offsets[row]
            flag = POSITIVE if diag[row] > 0 else NEGATIVE
            if size == 0 or not size + reach < np.inf:
                flag |= UNUSABLE
            if weakest == 0:
                flag |= CUT
            # The rounding of the caller's sums, and of ours.
            rounding = epsilon * (1 + math.sqrt(length)) / 2 + EPSILON * (2 + length / 4)
            noise = rounding * (size + reach)
            if abs(row_sum) <= noise:
                row_sum = 0.0
                if abs(column_sum) <= noise:
                    flag |= BALANCED
            if size > PENALTY_RATIO * reach:
                flag |= DOMINANT
                least_dominant, most_dominant = min(least_dominant, size), max(most_dominant, size)
            else:
                least, most = min(least, size), max(most, size)
            weak += reach > WEAK_DOMINANCE * size
            row_sums[row], flags[row] = row_sum, flag
            seen |= flag
        summary = blocks[block]
        summary[_LEAST], summary[_MOST], summary[_WEAK], summary[_ANY] = least, most, weak, seen
        summary[_LEAST_DOMINANT], summary[_MOST_DOMINANT] = least_dominant, most_dominant
