"""Calls SuperLU, and sees that its factors are freed, which only the thread that made them can do.

So the main thread's wait for it, and those of any other thread are copied out at once.
"""

import threading
from typing import Any

import numpy as np

from ..runtime.inputs import Floats, Indices
from ..runtime.jit import kernel
from .gathered import arrays_of
from .ordering import SYMMETRIC

ILU_FILL = 10  # times the matrix's entries

_DROPPED = 1e-4  # of its column: an entry below this stays out of the incomplete factors
_PIVOT = 0.1  # of its column's largest entry, which lets the diagonal be the pivot
_SUPERNODES = {"relax": 4, "panel_size": 10}  # as fast as the defaults, in less memory

_retired: list[Any] = []  # the main thread's, which another thread has let go


def _is_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()


class SuperLU:
    _factors: Any = None

    def __init__(self, M: Any, order: Indices | None, *, incomplete: bool) -> None:
        """`M` is stored by columns, and already in the `order`, if there is one.

        It then pivots on the diagonal. Otherwise it chooses an order, and exchanges rows.
        """
        from scipy.linalg.blas import dtrsv
        from scipy.sparse.linalg import spilu, splu

        # OpenBLAS takes its buffer at its first call, and retries for ever if memory has run out.
        dtrsv(np.ones((1, 1)), np.ones(1))
        options: dict[str, Any] = {"diag_pivot_thresh": _PIVOT}
        if order is not None:
            options = {"permc_spec": "NATURAL", **SYMMETRIC, **_SUPERNODES}
        if incomplete:
            options |= {"drop_tol": _DROPPED, "fill_factor": ILU_FILL}
        self._order, self._is_copy = order, not _is_main_thread()
        if not self._is_copy:
            _retired.clear()
        factors = spilu(M, **options) if incomplete else splu(M, **options)
        self._factors = _Copy(factors) if self._is_copy else factors

    def __del__(self) -> None:
        if self._factors is not None and not self._is_copy and not _is_main_thread():
            _retired.append(self._factors)

    def solve(self, b: Floats, *, transpose: bool) -> Floats:
        order = slice(None) if self._order is None else self._order
        x = np.empty(b.shape)
        x[order] = self._factors.solve(b[order], "T" if transpose else "N")
        return x


class _Copy:
    """`L` and `U` as SciPy's own arrays."""

    def __init__(self, factors: Any) -> None:
        self._rows, self._columns = factors.perm_r.copy(), factors.perm_c.copy()
        self._lower, self._upper = (
            (*arrays_of(each), each.diagonal()) for each in (factors.L, factors.U)
        )

    def solve(self, b: Floats, kind: str) -> Floats:
        if b.ndim > 1:
            return np.column_stack([self.solve(column, kind) for column in b.T])
        x, transpose = np.empty(len(b)), kind == "T"
        x[self._columns if transpose else self._rows] = b
        first, second = (self._upper, self._lower) if transpose else (self._lower, self._upper)
        _substitute(*first, True, transpose, x)
        _substitute(*second, False, transpose, x)
        return np.asarray(x[self._rows if transpose else self._columns])


@kernel
def _substitute(
    offsets: Indices, rows: Indices, entries: Floats, diagonal: Floats,
    forward: bool, transpose: bool, x: Floats,
) -> None:  # fmt: skip
    """Solve in place with a triangle that is stored by columns, or with its transpose."""
    for step in range(len(x)):
        column = step if forward else len(x) - 1 - step
        value, x[column] = x[column], 0.0  # so that the diagonal's own entry adds nothing
        if transpose:
            for k in range(offsets[column], offsets[column + 1]):
                value -= entries[k] * x[rows[k]]
        value /= diagonal[column]
        if not transpose:
            for k in range(offsets[column], offsets[column + 1]):
                x[rows[k]] -= entries[k] * value
        x[column] = value
