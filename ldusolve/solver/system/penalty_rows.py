"""Solves the penalty rows for their own cells, before each true residual."""

import numpy as np

from ...matrix.penalty import RELAXATIONS
from ...matrix.snapshot import Snapshot
from ...program.operands import Vector
from ...program.recorder import Recorder
from ...storage.stored import StoredMatrix


class PenaltyRows:
    """The engine holds such rows with capped diagonals, but `x` as the caller's rows give it."""

    def __init__(self, stored: StoredMatrix, *, is_capped: bool) -> None:
        self._stored = stored
        # 1/d in penalty rows, 1 in the rest, and if any is capped, its factor f and (1 − f)/d.
        self._inverses, self.keep, *self._uncapping = (
            stored.engine.vector_for(stored.matrix) for _ in range(4 if is_capped else 2)
        )

    @classmethod
    def for_rows(
        cls, last: "PenaltyRows | None", stored: StoredMatrix, snapshot: Snapshot
    ) -> "PenaltyRows | None":
        """`last` itself, if its programs will do."""
        if snapshot.penalty is None:
            return None
        rows, (inverses, factors) = snapshot.penalty.rows, np.zeros((2, stored.matrix.size))
        inverses[rows] = 1 / (snapshot.scale * snapshot.coefficients.diagonal[rows])
        factors[:] = 1
        factors[rows] = snapshot.penalty.factors
        is_capped = snapshot.penalty.is_capped
        held = (
            last
            if last and bool(last._uncapping) == is_capped
            else cls(stored, is_capped=is_capped)
        )
        stored.engine.write(held._inverses, inverses)
        stored.engine.write(held.keep, (inverses == 0).astype(np.float64))
        if is_capped:
            stored.engine.write(held._uncapping[0], factors)
            stored.engine.write(held._uncapping[1], (1 - factors) * inverses)
        return held

    def relax(self, k: Recorder, x: Vector, b: Vector, *, spare: Vector) -> None:
        for out, source in [(spare, x), (x, spare)] * (RELAXATIONS // 2):
            k.relax(out, self._stored.matrix, source, b, self._inverses)
        if self._uncapping:  # the neighbours pull a cell from b/d only f times as far
            k.assign(spare, b, weight=self._uncapping[1])
            k.assign(x, x, weight=self._uncapping[0])
            k.assign(x, x + spare)
