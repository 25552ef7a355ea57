"""The coarsest level's inverse: computed on the host, applied on the engine."""

import numpy as np

from ..program.engine import Engine
from ..program.operations import Dense, Matrix, Vector
from ..program.recorder import Recorder
from ..runtime.inputs import Floats
from ..runtime.jit import kernel
from ..storage.slices import Placed

_CANCELLED = 1e-6  # of its terms: a pivot below this is float32's rounding


class DirectSolver:
    def __init__(self, engine: Engine, matrix: Matrix, placed: Placed) -> None:
        self._engine, self._matrix, self._places = engine, matrix, np.asarray(placed.places)
        rows = np.repeat(np.arange(matrix.size), np.diff(placed.pattern.offsets))
        self._entries = rows, np.asarray(placed.pattern.columns)
        self._inverse = engine.vector(matrix.size**2)

    def transpose(self, other: "DirectSolver") -> None:
        """Take the transpose of another's inverse, which holds the same cells at zero."""
        self._engine.write(self._inverse, other._dense.ravel())

    def refresh(self) -> None:
        n, values = self._matrix.size, self._engine.read(self._matrix.values)
        self._dense = dense = np.zeros((n, n))
        dense[self._entries] = values[self._places]
        _invert(dense, values[:n])
        self._engine.write(self._inverse, dense.T.ravel())

    def apply(self, k: Recorder, out: Vector, b: Vector) -> None:
        k.emit(Dense(out, self._inverse, b))


@kernel
def _invert(a: Floats, row_sums: Floats) -> None:
    """Gauss-Jordan elimination in place, given the off-diagonals and the row sums.

    Each pivot comes from its row's sum (Grassmann, Taksar and Heyman, 1985). That is exactly 0
    for the last cell of a floating region, which is then held at zero.
    """
    n = len(a)
    row = np.empty(n)  # a copy, which the compiler can tell from the other rows
    for k in range(n):
        pivot, terms = row_sums[k], abs(row_sums[k])
        for j in range(k + 1, n):
            pivot -= a[k, j]
            terms += abs(a[k, j])
        inverse = 1 / pivot if abs(pivot) > _CANCELLED * terms else 0.0
        a[k, k] = 1
        for j in range(n):
            a[k, j] = row[j] = inverse * a[k, j]
        for i in range(n):
            factor = a[i, k]
            if i != k and factor != 0:
                a[i, k] = 0
                for j in range(n):
                    a[i, j] -= factor * row[j]
                row_sums[i] -= factor * inverse * row_sums[k]
