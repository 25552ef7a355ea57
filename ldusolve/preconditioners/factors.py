"""SuperLU's factors, complete or not. They are made and applied on rank 0's host, in float64."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from ..matrix.gathered import gathered
from ..matrix.snapshot import Snapshot
from ..program.operations import Call, Share, Vector
from ..program.recorder import Recorder
from ..runtime.inputs import Floats
from ..storage.stored import StoredMatrix
from .preconditioner import Preconditioner

ILU_FILL = 10  # times the matrix's entries

_DROPPED = 1e-4  # of its column: an entry below this stays out of the incomplete factors
_PIVOT = 0.1  # of its column's largest entry, which lets the diagonal be the pivot
_SHIFTS = 0, 1e-9, 1e-4, 2  # of a singular matrix's diagonal. The last makes it dominant
_BALANCING_SWEEPS = 12
_REGULAR = 1e-2  # the most error that rounding may cause in a solve with a regular matrix


class Factors(Preconditioner):
    divides = False
    is_exact = True

    def __init__(self, stored: StoredMatrix, *, linear: bool = False) -> None:
        super().__init__(stored)
        self._inverse = _Inverse()

    @staticmethod
    def factorise(M: Any) -> Any:
        from scipy.sparse.linalg import splu

        return splu(M, diag_pivot_thresh=_PIVOT)

    def refresh(self, snapshot: Snapshot) -> bool:
        M = gathered(snapshot)
        is_regular = M is not None and self._inverse.take(M, self.factorise, is_exact=self.is_exact)
        self.is_regular = snapshot.topology.halo.ranks.any(is_regular) if self.is_exact else None
        return False

    def apply(self, k: Recorder, z: Vector, r: Vector) -> None:
        _record(k, z, r, self.stored, self._inverse.solve)

    def transposed(self, stored: StoredMatrix) -> Preconditioner:
        return _Transposed(stored, self._inverse)


class IncompleteFactors(Factors):
    is_exact = False

    def __init__(self, stored: StoredMatrix, *, linear: bool = False) -> None:
        super().__init__(stored)
        self.varies = True  # it is not symmetric, so CG must be flexible

    @staticmethod
    def factorise(M: Any) -> Any:
        from scipy.sparse.linalg import spilu

        return spilu(M, drop_tol=_DROPPED, fill_factor=ILU_FILL, diag_pivot_thresh=_PIVOT)


class _Transposed(Preconditioner):
    def __init__(self, stored: StoredMatrix, inverse: _Inverse) -> None:
        super().__init__(stored)
        self._inverse = inverse

    def refresh(self, snapshot: Snapshot) -> bool:
        return False

    def apply(self, k: Recorder, z: Vector, r: Vector) -> None:
        _record(k, z, r, self.stored, self._inverse.solve_transposed)


def _record(
    k: Recorder, z: Vector, r: Vector, stored: StoredMatrix, solve: Callable[[Floats], Floats]
) -> None:
    """Across ranks, one sum gathers `r`, and another spreads rank 0's answer."""
    halo = stored.topology.halo
    if not halo.is_split:
        k.emit(Call(z, r, solve))
        return
    own, whole = halo.numbers(np.arange(halo.n_cells)), stored.engine.vector(halo.total)
    k.emit(Call(whole, r, lambda part: np.bincount(own, part, halo.total).astype(np.float64)))
    k.emit(Share(whole))
    k.emit(Call(whole, whole, np.zeros_like if halo.ranks.rank else solve))
    k.emit(Share(whole))
    k.emit(Call(z, whole, lambda answer: answer[own]))


class _Inverse:
    """The factors of `diag(rows) M diag(columns)`, whose rows and columns are of one size."""

    def take(self, M: Any, factorise: Callable[[Any], Any], *, is_exact: bool) -> bool:
        """Returns whether exact factors show the matrix to be far from singular.

        A pivot of mere rounding would send `x` far along a null vector, so it gets a shift too.
        """
        from scipy.sparse import diags_array, eye_array

        self._rows, self._columns = _balance(abs(M))
        M = diags_array(self._rows) @ M @ diags_array(self._columns)
        for shift in _SHIFTS:
            self._factors: Any = None  # before the next ones take their memory
            try:
                self._factors = factorise((M + shift * eye_array(M.shape[0])).tocsc())
            except RuntimeError as error:
                if "singular" not in str(error):
                    raise MemoryError(f"SuperLU could not make the factors: {error}") from None
            else:
                if shift or not is_exact or self._error(M) <= _REGULAR:
                    break
        return is_exact and not shift

    def _error(self, M: Any) -> float:
        """The most that refinement moves an unknown, relative to its size in random solves."""
        probes = np.random.default_rng(0).standard_normal((M.shape[0], 3))
        with np.errstate(all="ignore"):
            answers = self._factors.solve(probes)
            moves = self._factors.solve(probes - M @ answers)
            return float(np.max(abs(moves).sum(axis=1) / abs(answers).sum(axis=1), initial=0))

    def solve(self, r: Floats) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(self._columns * self._factors.solve(self._rows * r))

    def solve_transposed(self, r: Floats) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            return np.asarray(self._rows * self._factors.solve(self._columns * r, "T"))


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
