"""The coarsest level: how large it may be, and its direct solve."""

from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import numpy as np

from ..matrix.pattern import group
from ..matrix.superlu import SuperLU
from ..program.engine import Engine
from ..program.layout import Layout
from ..program.operands import Matrix, Vector
from ..program.operations import Call, Dense, Invert
from ..program.recorder import Recorder
from ..runtime.inputs import Floats, Indices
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


def direct_solver(engine: Engine, matrix: Matrix) -> "DirectSolver":
    is_large = matrix.block_size > 1 and matrix.size > MAX_COARSEST
    return (SparseSolver if is_large else DenseSolver)(engine, matrix)


class SparseSolver:
    """SuperLU's factors of a level with blocks, which the host makes and applies."""

    def __init__(self, engine: Engine, matrix: Matrix) -> None:
        self._matrix, self._unused = matrix, engine.vector(0)
        self._held: list[SuperLU] = []  # recorded programs hold this, and not the solver

    def refresh(self, k: Recorder) -> None:
        layout, held = self._matrix.layout, self._held

        def factorise(values: Floats) -> Floats:
            from scipy.sparse import bsr_array

            rows, columns, blocks = _blocks_of(layout, values)
            offsets, order = group(rows, layout.n_rows)
            arrays = (
                blocks[order].swapaxes(1, 2),
                columns[order].astype(np.int32),
                offsets.astype(np.int32),
            )
            held[:] = [SuperLU(bsr_array(arrays).tocsc(), None, incomplete=False)]
            return np.empty(0)

        k.emit(Call(self._unused, self._matrix.values, factorise))

    def apply(self, k: Recorder, out: Vector, b: Vector) -> None:
        held = self._held
        k.emit(Call(out, b, lambda r: held[0].solve(r.astype(np.float64), transpose=False)))


class DenseSolver:
    def __init__(
        self, engine: Engine, matrix: Matrix, invert: Callable[[Floats], Floats] | None = None
    ) -> None:
        """`invert` turns the matrix's values into its inverse on the host."""
        self._engine, self._matrix, self._inverse = engine, matrix, engine.vector(matrix.size**2)
        self._invert = invert or (
            partial(_invert_blocks, matrix.layout) if matrix.block_size > 1 else None
        )

    def transpose(self, other: "DenseSolver") -> None:
        """Take the transpose of another's inverse, which holds the same cells at zero."""
        inverse = other._engine.read(other._inverse).reshape(self._matrix.size, -1)
        self._engine.write(self._inverse, inverse.T.ravel())

    def refresh(self, k: Recorder) -> None:
        matrix, inverse = self._matrix, self._inverse
        k.emit(
            Call(inverse, matrix.values, self._invert) if self._invert else Invert(inverse, matrix)
        )

    def apply(self, k: Recorder, out: Vector, b: Vector) -> None:
        k.emit(Dense(out, self._inverse, b))


DirectSolver: TypeAlias = DenseSolver | SparseSolver


def _blocks_of(layout: Layout, values: Floats) -> tuple[Indices, Indices, Floats]:
    """Their cells, and the blocks in float64, by columns."""
    (rows, columns), n, size = ends_of_blocks(layout), layout.n_rows, layout.block_size
    blocks = values.astype(np.float64).reshape(-1, size, size)
    np.subtract.at(blocks, rows[n:], blocks[n:])  # from the row sums
    return rows, columns, blocks


def _invert_blocks(layout: Layout, values: Floats) -> Floats:
    """Blocks need pivoting, and a field that floats leaves a direction out."""
    return inverse_of(*_blocks_of(layout, values), layout.n_rows)


def inverse_of(
    rows: Indices,
    columns: Indices,
    blocks: Floats,
    n: int,
    negligible: float = _NEGLIGIBLE,
    *,
    definite: bool = False,
) -> Floats:
    """That of the matrix with those blocks among `n` cells. All lie by columns."""
    size = blocks.shape[1]
    dense = np.zeros((n, size, n, size))
    dense[columns, :, rows] = blocks
    matrix = dense.reshape(n * size, -1)
    left, right = np.ones((2, n * size))
    if not np.isfinite(matrix).all():  # beyond float32, which leaves it to the next rung
        return np.zeros(matrix.size)
    if definite:
        left = right = abs(matrix.diagonal()).clip(1e-100) ** -0.5
    for _ in range(0 if definite else _BALANCING_SWEEPS):
        left = 1 / (abs(matrix) * right).sum(axis=1).clip(1e-100)
        right = 1 / (abs(matrix).T * left).sum(axis=1).clip(1e-100)
    matrix *= left[:, None] * right
    _eliminate(matrix, negligible, definite)
    return np.asarray(right[:, None] * matrix * left).ravel()


@kernel
def _eliminate(a: Floats, negligible: float, definite: bool) -> None:
    """Gauss-Jordan inversion in place. Complete pivoting leaves what is singular for last.

    A `definite` matrix has its largest entry on the diagonal.
    """
    n = len(a)
    swaps, row = np.empty((n, 2), np.int64), np.empty(n)
    for k in range(n):
        top, left, most = k, k, 0.0
        for i in range(k, n):
            for j in range(i if definite else k, i + 1 if definite else n):
                if abs(a[i, j]) > most:
                    top, left, most = i, j, abs(a[i, j])
        swaps[k, 0], swaps[k, 1] = top, left
        for i in range(n):
            a[i, k], a[i, left] = a[i, left], a[i, k]
        inverse, a[top, k] = 1 / a[top, k] if most > negligible else 0.0, 1
        for j in range(n):
            row[j], a[top, j] = inverse * a[top, j], a[k, j]
        for i in range(n):
            factor, a[i, k] = a[i, k], 0
            for j in range(n if factor else 0):
                a[i, j] -= factor * row[j]
        for j in range(n):
            a[k, j] = row[j]
    for k in range(n - 1, -1, -1):
        top, left = swaps[k, 0], swaps[k, 1]
        for i in range(n):
            a[i, k], a[i, top] = a[i, top], a[i, k]
        for j in range(n):
            a[k, j], a[left, j] = a[left, j], a[k, j]
