"""The incomplete factorisation that changes only the diagonal: DILU, or DIC if symmetric.

`M = (P + L) P⁻¹ (P + U)`, with the pivots `P` chosen so that M and A have equal diagonals.
"""

import numpy as np
from numpy.typing import NDArray

from ..backends.operations import Plan, Substitute, Vector
from ..backends.recorder import Recorder
from ..backends.stored import StoredMatrix
from ..inputs import Floats, Indices
from ..jit import kernel
from ..snapshot import Snapshot
from .preconditioner import Preconditioner

_LEAST_PIVOT = 1e-6  # relative to the diagonal, which replaces a smaller or an opposite pivot


class DiagonalIncompleteLU(Preconditioner):
    sequential = True

    def __init__(self, stored: StoredMatrix, *, linear: bool = False) -> None:
        super().__init__(stored)
        self._pattern, self._sides, _, _ = stored.topology.rows
        offsets, columns = self._pattern.offsets, self._pattern.columns
        rows = np.repeat(np.arange(self._pattern.n_rows, dtype=np.uint32), np.diff(offsets))

        def triangle(inside: NDArray[np.bool_]) -> tuple[Plan, Vector]:
            before = np.append(0, np.cumsum(inside)).astype(np.uint32)
            return Plan(before[offsets], columns[inside]), self.engine.vector(int(before[-1]))

        self._lower, self._upper = triangle(columns < rows), triangle(columns > rows)
        self._pivots = self.engine.vector(self._pattern.n_rows)

    def refresh(self, snapshot: Snapshot) -> bool:
        mended = _factorise(
            self._pattern.offsets, self._pattern.columns, self._sides, *snapshot.coefficients,
            snapshot.scale, self._pivots.data, self._lower[1].data, self._upper[1].data,
        )  # fmt: skip
        self.remark = f"Bad pivots replaced by the diagonal: {mended}." if mended else ""
        return False

    def apply(self, k: Recorder, z: Vector, r: Vector) -> None:
        k.emit(Substitute(z, r, self._pivots, self._lower, self._upper))


@kernel
def _factorise(
    offsets: Indices,
    columns: Indices,
    sides: Indices,
    diag: Floats,
    upper: Floats,
    lower: Floats,
    scale: float,
    inverse_pivots: Floats,
    scaled_lower: Floats,
    scaled_upper: Floats,
) -> int:
    """Fill in `P⁻¹`, `P⁻¹L` and `P⁻¹U`. Returns how many pivots were replaced."""
    mended = n_lower = n_upper = 0
    for row in range(len(diag)):
        pivot = diagonal = scale * diag[row]
        for k in range(offsets[row], offsets[row + 1]):
            if columns[k] > row:
                break
            face = np.uint32(sides[k] >> 1)
            pivot -= (scale * upper[face]) * (scale * lower[face]) * inverse_pivots[columns[k]]
        if not _LEAST_PIVOT < pivot / diagonal < np.inf:
            pivot, mended = diagonal, mended + 1
        inverse_pivots[row] = inverse = 1 / pivot
        for k in range(offsets[row], offsets[row + 1]):
            face = np.uint32(sides[k] >> 1)
            value = inverse * (scale * (lower[face] if sides[k] & 1 else upper[face]))
            if columns[k] < row:
                scaled_lower[n_lower], n_lower = value, n_lower + 1
            else:
                scaled_upper[n_upper], n_upper = value, n_upper + 1
    return mended
