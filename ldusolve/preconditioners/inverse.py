"""The factors of one matrix: without pivoting if refinement bears that out, and else with.

Pivots on the diagonal keep a symmetric ordering, whose fill is several times less. A zero there is
replaced by a small value, which refinement makes up for (Li and Demmel, 1998).
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..matrix.ordering import Ordering
from ..matrix.snapshot import Regularity
from ..matrix.superlu import SuperLU
from ..runtime.inputs import Floats, Indices

_SMALL_PIVOT = 1e-8  # about √ε, which makes its error as large as the growth of rounding
_NOISE = 1e-14  # of its row: a diagonal below this counts as zero
_SHIFTS = 1e-9, 1e-4, 1e-2, 2  # of a singular matrix's diagonal. The last makes it dominant
_BALANCING_SWEEPS = 12
_CHEAP = 1e7  # multiplications
_MOST_STEPS = 4  # of refinement, the first solve included
_STABLE = 1e-13  # the backward error at which refinement has reached round-off
_REGULAR = 1e-2  # the most error that rounding may cause in a solve with a regular matrix
_BOUNDED = 1e10  # the most that a singular matrix's factors may magnify, in its balanced form


class Inverse:
    """The factors of `diag(rows) M diag(columns)`, whose rows and columns are of one size."""

    def __init__(self, M: Any) -> None:
        from scipy.sparse import diags_array

        self._rows, self._columns = _balance(abs(M))
        self._matrix: Any = diags_array(self._rows) @ M @ diags_array(self._columns)
        self._factors: SuperLU | None = None
        self.steps = 1  # of refinement, that a solve needs to reach round-off
        self.regularity = Regularity.UNKNOWN

    def factorise_incompletely(self) -> None:
        for shift in (0,) * _has_structural_rank(self._matrix) + _SHIFTS:
            if self._factorise(self._shifts(shift), None, incomplete=True):
                break
        self._matrix = None

    def factorise(self, ordering: Ordering, may_pivot: Callable[[Any], bool]) -> None:
        """A pivot of mere rounding would send `x` far along a null vector, so it gets a shift."""
        order: Indices | None = ordering.order
        pivots = _small_pivots(self._matrix)
        error, growth = self._try(pivots, order)
        # Small pivots can make a regular matrix seem singular, which is checked where it is cheap.
        is_in_doubt = pivots.any() and ordering.multiplications < _CHEAP
        if (
            error > _REGULAR
            and (is_in_doubt or error == np.inf)
            and _has_structural_rank(self._matrix)
        ):
            if may_pivot(self._matrix):
                error, growth = self._try(0 * pivots, order := None)
            elif self._factors:  # they are inexact, and the method must make up for that
                self._matrix, self.steps = None, 1
                return
        self.regularity = Regularity.REGULAR if error <= _REGULAR else Regularity.SINGULAR
        if self.regularity is Regularity.SINGULAR:
            self.steps = 1
            for shift in () if growth <= _BOUNDED else _SHIFTS:
                # A defective matrix magnifies by a power of the shift's inverse.
                if (
                    self._factorise(self._shifts(shift), order)
                    and self._sensitivity()[1] <= _BOUNDED
                ):
                    break
        self._matrix = None

    def _try(self, added: Floats, order: Indices | None) -> tuple[float, float]:
        """Factorise. Returns `_sensitivity`, or infinities if the factors are unstable."""
        is_stable = self._factorise(added, order) and self._is_stable()
        return self._sensitivity() if is_stable else (np.inf, np.inf)

    def _shifts(self, size: float) -> Floats:
        """Away from zero. A constraint's diagonal gets the sign of its Schur complement's."""
        diagonal = self._matrix.diagonal()
        return np.copysign(size, np.where(diagonal, diagonal, _schur_diagonal(self._matrix)))

    def _factorise(self, added: Floats, order: Indices | None, *, incomplete: bool = False) -> bool:
        """With that added to the diagonal. Returns whether it met no pivot of zero."""
        from scipy.sparse import diags_array

        self._factors = None  # before the next ones take their memory
        M = self._matrix + diags_array(added)
        try:
            M = (M if order is None else M[order][:, order]).tocsc()
            self._factors = SuperLU(M, order, incomplete=incomplete)
        except (RuntimeError, MemoryError, SystemError) as error:
            if "singular" not in str(error):
                raise MemoryError(
                    f"the factors of this matrix of {M.shape[0]:,} unknowns do not fit in memory."
                    " Choose another preconditioner, such as 'auto'"
                ) from None
        return self._factors is not None

    def _refine(self, x: Floats | float, b: Floats) -> Floats:
        assert self._factors
        residual = b - self._matrix @ x if np.ndim(x) else b
        return x + self._factors.solve(residual, transpose=False)

    def _is_stable(self) -> bool:
        """Whether a few steps solve a system that has a solution. It sets `steps`."""
        M = self._matrix
        known = np.random.default_rng(0).standard_normal(M.shape[0])
        b, sizes = M @ known, abs(M)
        x: Floats = np.zeros(len(known))
        with np.errstate(all="ignore"):
            for self.steps in range(1, _MOST_STEPS + 1):
                x = self._refine(x, b)
                terms = sizes @ np.maximum(abs(x), abs(known))
                if np.all(abs(b - M @ x) <= _STABLE * (terms + terms.sum() / max(len(terms), 1))):
                    return True
        return False

    def _sensitivity(self) -> tuple[float, float]:
        """In random solves: the most that one more step moves an unknown, and their growth."""
        probes = np.random.default_rng(0).standard_normal((self._matrix.shape[0], 3))
        with np.errstate(all="ignore"):
            answers = self._refine(0.0, probes)
            growth = float(np.max(abs(answers), initial=0))
            for _ in range(self.steps - 1):
                answers = self._refine(answers, probes)
            moves = self._refine(answers, probes) - answers
            error = np.max(abs(moves).sum(axis=1) / abs(answers).sum(axis=1), initial=0)
        return float(np.nan_to_num(error, nan=1)), growth

    def solve(self, r: Floats, *, transpose: bool) -> Floats:
        assert self._factors
        first, last = (self._columns, self._rows) if transpose else (self._rows, self._columns)
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(last * self._factors.solve(first * r, transpose=transpose))


def _has_structural_rank(M: Any) -> bool:
    """Whether that is full. SuperLU can crash on a matrix whose pattern is singular."""
    from scipy.sparse.csgraph import structural_rank

    return bool(M.diagonal().all() or structural_rank(M != 0) == M.shape[0])


def _schur_diagonal(M: Any) -> Floats:
    """What each diagonal would gain if all its neighbours were eliminated before it."""
    diagonal = M.diagonal()
    inverses = np.divide(1, diagonal, np.zeros(len(diagonal)), where=abs(diagonal) > _NOISE)
    return np.asarray(-(M.multiply(M.T) @ inverses))


def _small_pivots(M: Any) -> Floats:
    """With its Schur complement's sign, a saddle point factors in any order (Vanderbei, 1995)."""
    diagonal = M.diagonal()
    if not (is_small := abs(diagonal) <= _NOISE).any():
        return np.zeros(len(diagonal))
    schur = _schur_diagonal(M)
    pivots = _SMALL_PIVOT * np.where(schur, np.clip(schur, -1, 1), 1)
    return np.where(is_small & (abs(diagonal) < abs(pivots)), pivots - diagonal, 0)


def _balance(sizes: Any) -> tuple[Floats, Floats]:
    """Powers of two that bring all sums of magnitudes near 1 (Sinkhorn and Knopp, 1967).

    By sums, a dense row gets small entries, so it is a late pivot and fills nothing.
    """

    def inverse(sums: Floats) -> Floats:
        return np.asarray(np.ldexp(1.0, -np.clip(np.frexp(sums)[1], -900, 900)))

    rows = inverse(sizes @ (columns := np.ones(sizes.shape[0])))
    for _ in range(_BALANCING_SWEEPS):
        rows = inverse(sizes @ (columns := inverse(rows @ sizes)))
    return rows, columns
