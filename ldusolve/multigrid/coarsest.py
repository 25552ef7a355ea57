"""The coarsest level: how large it may be, and its dense inverse."""

from functools import partial

import numpy as np

from ..program.engine import Engine
from ..program.layout import Layout
from ..program.operands import Matrix, Vector
from ..program.operations import Call, Dense, Invert
from ..program.recorder import Recorder
from ..runtime.inputs import Floats
from ..runtime.jit import kernel
from ..storage.block_rows import ends_of_blocks

MAX_COARSEST = 160  # cells

# A card inverts this many while `b` crosses the bus, and each level less saves its dispatches.
_MAX_ON_A_CARD, _SHARE_ON_A_CARD = 640, 1 / 16
_BALANCING_SWEEPS = 4
_NEGLIGIBLE = 1e-11  # a pivot of the balanced matrix, whose row sums float32 has kept exact


def coarsest_size(n_cells: int, engine: Engine, block_size: int = 1) -> int:
    """Inverting the coarsest matrix should cost no more than an iteration or two."""
    usual = min(MAX_COARSEST, round(float((20 * n_cells) ** (1 / 3))))
    if block_size > 1:  # the host inverts it
        return max(4, min(usual, MAX_COARSEST // block_size))
    return max(usual, min(_MAX_ON_A_CARD, int(_SHARE_ON_A_CARD * n_cells)) * engine.is_discrete_gpu)


class DirectSolver:
    def __init__(self, engine: Engine, matrix: Matrix) -> None:
        self._engine, self._matrix, self._inverse = engine, matrix, engine.vector(matrix.size**2)

    def transpose(self, other: "DirectSolver") -> None:
        """Take the transpose of another's inverse, which holds the same cells at zero."""
        inverse = other._engine.read(other._inverse).reshape(self._matrix.size, -1)
        self._engine.write(self._inverse, inverse.T.ravel())

    def refresh(self, k: Recorder) -> None:
        matrix = self._matrix
        if matrix.block_size == 1:
            k.emit(Invert(self._inverse, matrix))
        else:
            k.emit(Call(self._inverse, matrix.values, partial(_invert_blocks, matrix.layout)))

    def apply(self, k: Recorder, out: Vector, b: Vector) -> None:
        k.emit(Dense(out, self._inverse, b))


def _invert_blocks(layout: Layout, values: Floats) -> Floats:
    """By columns. Blocks need pivoting, and a field that floats leaves a direction out."""
    (rows, columns), n, size = ends_of_blocks(layout), layout.n_rows, layout.block_size
    blocks = values.astype(np.float64).reshape(-1, size, size)
    np.subtract.at(blocks, rows[n:], blocks[n:])  # from the row sums
    dense = np.zeros((n, size, n, size))
    dense[columns, :, rows] = blocks
    matrix = dense.reshape(n * size, -1)
    left, right = np.ones((2, n * size))
    for _ in range(_BALANCING_SWEEPS):
        left = 1 / (abs(matrix) * right).sum(axis=1).clip(1e-100)
        right = 1 / (abs(matrix).T * left).sum(axis=1).clip(1e-100)
    matrix *= left[:, None] * right
    _eliminate(matrix)
    return (right[:, None] * matrix * left).ravel()


@kernel
def _eliminate(a: Floats) -> None:
    """Gauss-Jordan inversion in place. A column with only rounding left holds its unknown at 0."""
    n = len(a)
    swaps, row = np.empty(n, np.int64), np.empty(n)
    for k in range(n):
        best = k
        for i in range(k + 1, n):
            best = i if abs(a[i, k]) > abs(a[best, k]) else best
        swaps[k], pivot, a[best, k] = best, a[best, k], 1
        inverse = 1 / pivot if abs(pivot) > _NEGLIGIBLE else 0.0
        for j in range(n):
            row[j], a[best, j] = inverse * a[best, j], a[k, j]
        for i in range(n):
            factor, a[i, k] = a[i, k], 0
            for j in range(n if factor else 0):
                a[i, j] -= factor * row[j]
        for j in range(n):
            a[k, j] = row[j]
    for k in range(n - 1, -1, -1):
        for i in range(n):
            a[i, k], a[i, swaps[k]] = a[i, swaps[k]], a[i, k]
