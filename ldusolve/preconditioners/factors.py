"""Factors as a preconditioner, complete or not. Rank 0's host makes and applies them."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from ..matrix.gathered import MAX_GATHERED, count_entries, gathered
from ..matrix.ordering import Ordering, pivoted_entries, separator, symmetric_ordering
from ..matrix.snapshot import Regularity, Snapshot
from ..matrix.superlu import ILU_FILL
from ..program.operands import Vector
from ..program.operations import Call, Share
from ..program.operator import HostFunction, Operator, Product, Richardson
from ..program.recorder import Recorder
from ..runtime.inputs import Floats
from ..runtime.log import logger
from ..storage.stored import StoredMatrix
from .inverse import Inverse
from .preconditioner import Demands, Preconditioner

MAX_BYTES = 2 * 10**9  # of the factors that `auto` makes

_ENTRY_BYTES = 12  # a value and an index
_MAX_SEPARATOR = 5000  # cells. Complete factors are then too large, whatever their order
_MAX_ILU_SEPARATOR = 3000  # from where incomplete ones are too slow
_PIVOTING = 2  # what exchanges of rows do to fill
_ILU_PRICE = 4  # complete entries that SuperLU makes in the time of one incomplete
_LONG = 1e9  # multiplications, which take about a second

_TOO_LARGE = (
    "{0} was not tried, as its factors would take too long or over {1:.0f} GB;"
    " preconditioner='{0}' makes them anyway."
)


class Factors(Preconditioner):
    needs_diagonal = is_symmetric = False
    is_exact = on_host = True

    def __init__(self, stored: StoredMatrix, demands: Demands) -> None:
        super().__init__(stored, demands)
        self._holder = _Holder()
        self._solve = self._operator = _Gathered.of(stored, self._holder.solve)
        self._steps = 1

    @classmethod
    def reason_to_skip(cls, snapshot: Snapshot) -> str:
        fits = _complete_entries(snapshot) * _ENTRY_BYTES <= MAX_BYTES
        return "" if fits else _TOO_LARGE.format("lu", MAX_BYTES / 1e9)

    def refresh(self, snapshot: Snapshot) -> bool:
        self._holder.inverse = None  # before the next takes its memory
        self._holder.scale = snapshot.scale
        is_complete, found = self._is_complete(snapshot), (1, Regularity.UNKNOWN.value)
        if (M := gathered(snapshot)) is not None:
            ordering = _ordering(snapshot, M) if is_complete else None
            n, inverse = M.shape[0], Inverse(M)
            del M
            if ordering is None:
                logger.info("factorising %d unknowns incompletely", n)
                inverse.factorise_incompletely()
            else:
                if ordering.multiplications > _LONG:
                    size = ordering.entries * _ENTRY_BYTES / 1e9
                    logger.info("factorising %d unknowns, into about %.2f GB", n, size)
                inverse.factorise(ordering, self._may_pivot)
            self._holder.inverse, found = inverse, (inverse.steps, inverse.regularity.value)
        steps, regularity = snapshot.topology.halo.ranks.gather(found)[0]
        self.regularity = Regularity(regularity)
        return self._refine(steps)

    def _is_complete(self, snapshot: Snapshot) -> bool:
        return True

    def _may_pivot(self, M: Any) -> bool:
        if self.demands.bounded and _PIVOTING * pivoted_entries(M) * _ENTRY_BYTES > MAX_BYTES:
            return False
        logger.info("factorising again with pivoting, as refinement could not confirm the factors")
        return True

    def _refine(self, steps: int) -> bool:
        """Take that many steps of refinement in each solve. Returns whether that is a change."""
        if has_changed := steps != self._steps:
            A = Product(self.engine, self.stored.matrix)
            like = self.engine.vector_for(A.matrix)
            self._operator = Richardson(A, self._solve, steps, like) if steps > 1 else self._solve
            self._steps = steps
        return has_changed

    def apply(self, k: Recorder, y: Vector, x: Vector) -> None:
        self._operator.apply(k, y, x)

    def transposed(self, stored: StoredMatrix) -> Preconditioner:
        return _Transposed(stored, self)


class IncompleteFactors(Factors):
    """They are complete wherever that is cheaper."""

    is_exact, varies = False, True

    @classmethod
    def reason_to_skip(cls, snapshot: Snapshot) -> str:
        is_small = count_entries(snapshot) * ILU_FILL * _ENTRY_BYTES <= MAX_BYTES
        if not is_small or _separator(snapshot) > _MAX_ILU_SEPARATOR:
            return _TOO_LARGE.format("ilu", MAX_BYTES / 1e9)
        return "ilu was not tried, as it would cost more than lu." * _is_dearer(snapshot)

    def _is_complete(self, snapshot: Snapshot) -> bool:
        return _is_dearer(snapshot)


class _Transposed(Factors):
    """It solves with the original's factors."""

    def __init__(self, stored: StoredMatrix, original: Factors) -> None:
        super().__init__(stored, original.demands)
        self._original, self.varies = original, original.varies
        self._solve = self._operator = _Gathered.of(
            stored, partial(original._holder.solve_transposed, self._holder)
        )

    def refresh(self, snapshot: Snapshot) -> bool:
        self.regularity, self._holder.scale = self._original.regularity, snapshot.scale
        return self._refine(self._original._steps)


class _Holder:
    """Recorded programs call it, so they outlast each set of factors."""

    inverse: Inverse | None = None
    scale = 1.0  # of the stored matrix

    def solve(self, r: Floats, *, transpose: bool = False) -> Floats:
        assert self.inverse
        return self.inverse.solve(r, transpose=transpose)

    def solve_transposed(self, caller: _Holder, r: Floats) -> Floats:
        return self.scale / caller.scale * self.solve(r, transpose=True)


class _Gathered(Operator):
    """A function of rank 0's. One sum gathers `x`, and another spreads the answer."""

    on_host = True

    def __init__(self, stored: StoredMatrix, function: Callable[[Floats], Floats]) -> None:
        super().__init__(stored.engine)
        self._halo, self._function = stored.matrix.layout.halo, function
        self._whole = self.engine.vector(self._halo.total)

    @classmethod
    def of(cls, stored: StoredMatrix, function: Callable[[Floats], Floats]) -> Operator:
        is_split = stored.topology.halo.is_split
        return cls(stored, function) if is_split else HostFunction(stored.engine, function)

    def apply(self, k: Recorder, y: Vector, x: Vector) -> None:
        halo, whole = self._halo, self._whole
        own = halo.numbers(np.arange(halo.n_cells))
        k.emit(Call(whole, x, lambda part: np.bincount(own, part, halo.total).astype(np.float64)))
        k.emit(Share(whole))
        k.emit(Call(whole, whole, np.zeros_like if halo.ranks.rank else self._function))
        k.emit(Share(whole))
        k.emit(Call(y, whole, lambda answer: answer[own]))


def _ordering(snapshot: Snapshot, M: Any) -> Ordering:
    """Rank 0's. It depends on the pattern alone, so it serves every later matrix."""
    return snapshot.topology.derived(("ordering", M.shape), partial(symmetric_ordering, M))


def _of_pattern(snapshot: Snapshot, name: str, measure: Callable[[Any], int]) -> float:
    """Measured on rank 0, once for a topology. It is infinite if there is too much to gather."""

    def shared() -> float:
        if count_entries(snapshot) > MAX_GATHERED:
            return math.inf
        M = gathered(snapshot)
        return float(snapshot.topology.halo.ranks.gather(0 if M is None else measure(M))[0])

    return snapshot.topology.derived((name, snapshot.coefficients.block_size), shared)


def _separator(snapshot: Snapshot) -> float:
    return _of_pattern(snapshot, "separator", separator)


def _complete_entries(snapshot: Snapshot) -> float:
    if _separator(snapshot) > _MAX_SEPARATOR:  # which saves the time of an ordering
        return math.inf
    return _of_pattern(snapshot, "fill", lambda M: _ordering(snapshot, M).entries)


def _is_dearer(snapshot: Snapshot) -> bool:
    """Whether incomplete factors would cost more than complete ones that `auto` may make."""
    price = _ILU_PRICE * ILU_FILL * count_entries(snapshot)
    return _complete_entries(snapshot) <= min(price, MAX_BYTES / _ENTRY_BYTES)
