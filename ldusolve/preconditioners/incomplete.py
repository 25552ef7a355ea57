"""The incomplete factorisation that changes only the diagonal: DILU, or DIC if symmetric.

`M = (P + L) P⁻¹ (P + U)`, with the pivots `P` chosen so that M and A have equal diagonals.
Each rank factorises its own block, without the faces that lead to ghosts.
"""

import numpy as np

from ..matrix.snapshot import Snapshot
from ..program.operands import Vector
from ..program.operations import Substitute
from ..program.recorder import Recorder
from ..runtime.inputs import Floats, Indices
from ..runtime.jit import kernel
from ..storage.stored import StoredMatrix
from .preconditioner import Demands, Preconditioner

_LEAST_PIVOT = 1e-6  # relative to the diagonal, which replaces a smaller or an opposite pivot


class DiagonalIncompleteLU(Preconditioner):
    needs_cpu = True

    def __init__(self, stored: StoredMatrix, demands: Demands) -> None:
        super().__init__(stored, demands)
        pattern, sides, _, _ = stored.topology.rows
        rows = np.repeat(np.arange(pattern.n_rows, dtype=np.uint32), np.diff(pattern.offsets))
        above = (rows < pattern.columns) & (pattern.columns < pattern.n_rows)
        self._rows, self._columns, self._sides = rows[above], pattern.columns[above], sides[above]
        self._lower, self._upper = np.zeros((2, len(self._rows)))
        self._pivots = np.zeros(pattern.n_rows)

    def refresh(self, snapshot: Snapshot) -> bool:
        diag, upper, lower = snapshot.coefficients
        counts = _factorise(
            self._rows, self._columns, self._sides, diag, upper, lower, snapshot.scale,
            self._pivots, self._lower, self._upper,
        )  # fmt: skip
        mended, opposite = map(int, snapshot.topology.halo.ranks.total(np.array(counts, float)))
        self.has_bad_pivots = opposite > 0  # a floating region may well end in a pivot of zero
        self.remark = f"Bad pivots replaced by the diagonal: {mended}." if mended else ""
        return False

    def apply(self, k: Recorder, y: Vector, x: Vector) -> None:
        k.emit(Substitute(y, x, self._pivots, self._rows, self._columns, self._lower, self._upper))


@kernel
def _factorise(
    rows: Indices,
    columns: Indices,
    sides: Indices,
    diag: Floats,
    upper: Floats,
    lower: Floats,
    scale: float,
    pivots: Floats,
    scaled_lower: Floats,
    scaled_upper: Floats,
) -> tuple[int, int]:
    """Fill in `P⁻¹`, `LP⁻¹` and `P⁻¹U`. Counts the pivots replaced, and the opposite ones."""
    for cell in range(len(diag)):
        pivots[cell] = scale * diag[cell]
    mended = opposite = k = 0
    for cell in range(len(diag)):
        pivot, diagonal = pivots[cell], scale * diag[cell]
        if not _LEAST_PIVOT < pivot / diagonal < np.inf:
            opposite += not pivot / diagonal > -_LEAST_PIVOT
            pivot, mended = diagonal, mended + 1
        pivots[cell] = inverse = 1 / pivot
        while k < len(rows) and rows[k] == cell:
            face = np.uint32(sides[k] >> 1)
            above, below = scale * upper[face], scale * lower[face]
            if sides[k] & 1:
                above, below = below, above
            scaled_upper[k], scaled_lower[k] = inverse * above, inverse * below
            pivots[columns[k]] -= below * scaled_upper[k]
            k += 1
    return mended, opposite
