"""A transfer whose `P` is a matrix of its own, and the Galerkin product `(PᵀA)P`."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from ...matrix.compressed import Compressed
from ...matrix.halo import Halo
from ...matrix.pattern import Pattern
from ...program.engine import Engine
from ...program.operands import Combination, Matrix, Rectangular, Vector
from ...program.operations import Compose, Multiply
from ...program.recorder import Recorder
from ...runtime.inputs import Floats
from ...storage.block_rows import lay_out_blocks
from ...storage.slices import Placed, lay_out
from ..level import Level, Transfer
from .prolongator import Prolongator
from .strength import HostLevel

_SCRATCH = 2**19  # values of `PᵀA` that are made at once, for each thread
_GPU_THREADS = 64  # that a GPU counts as


class SmoothedTransfer(Transfer):
    """`P` stays as it was made, whatever matrix it later projects."""

    _product: Rectangular

    def __init__(self, engine: Engine, A: HostLevel, P: Prolongator) -> None:
        self._plan(engine, A, P.rows, P.values)
        rows, n = self._product.rows, P.rows.n_columns
        is_off = rows.columns != (cells := rows.row_of_entries)
        pattern = pattern_of(cells[is_off], rows.columns[is_off], n)
        placed = self._lay_out(engine, pattern, Halo(n))
        rows.places[:], rows.places[is_off] = cells, np.asarray(placed.places)
        self._product = replace(self._product, pattern=engine.constant(rows.words))

    def _plan(
        self, engine: Engine, A: HostLevel, rows: Compressed, values: Floats,
        cuts: tuple[int, ...] = (),
    ) -> None:  # fmt: skip
        """All but the product's places. Its rows are made in runs, which end at the `cuts` too."""
        own, span = rows.part(0, A.halo.n_cells)
        self._R = engine.rectangular(*own.transposed(values[span]))
        self._P = engine.rectangular(rows, values)
        size, RA = self._P.width, self._R.rows.times(A.rows, engine.team)
        area, threads = size * A.size, _GPU_THREADS if engine.queues else engine.team.threads
        room = _SCRATCH * threads // area
        ends = np.searchsorted(RA.offsets, np.arange(room, RA.n_entries, room))
        self._runs = [
            range(*each) for each in pairwise(sorted({0, *ends.tolist(), *cuts, RA.n_rows}))
        ]
        scratch = engine.vector(area * min(room + RA.longest, RA.n_entries))
        self._RA = Rectangular(RA, engine.constant(RA.words), scratch, size, A.size)
        self._A = Rectangular(A.rows, engine.constant(A.rows.words), scratch, A.size, A.size)
        product = RA.times(rows, engine.team, placed=True)
        self._product = Rectangular(product, None, scratch, size, size)

    def _lay_out(self, engine: Engine, pattern: Pattern, halo: Halo) -> Placed:
        size = self._P.width
        placed = (
            lay_out(pattern, halo, engine) if size == 1
            else lay_out_blocks(pattern, halo.widened(size), size, engine, colours=0)
        )  # fmt: skip
        self.layout, self.halo, columns = placed.layout, halo, halo.n_cells + halo.n_ghosts
        self.rows = Compressed.of_square(pattern, placed.places, columns, engine.team)
        self._correction = engine.vector_on(placed.layout.halo)
        return placed

    def restrict(
        self, k: Recorder, out: Vector, fine: Vector, weight: Vector | None = None,
        weighted: Vector | None = None,
    ) -> None:  # fmt: skip
        assert weighted is None
        self._restrict(k, out, fine)

    def _restrict(self, k: Recorder, out: Vector, fine: Vector) -> None:
        k.emit(Multiply(out, self._R, fine))

    def prolong(self, k: Recorder, fine: Vector, coarse: Combination) -> None:
        k.assign(self._correction, coarse)
        k.exchange(self._correction, self.layout.halo)
        k.emit(Multiply(fine, self._prolongation, self._correction, adds=True))

    @property
    def _prolongation(self) -> Rectangular:
        return self._P

    def project(self, k: Recorder, coarse: Matrix, fine: Level) -> None:
        A = replace(self._A, values=fine.precise.values, holds_sums=fine.precise.holds_sums)
        for run in self._runs:
            RA = replace(self._RA, first_block=int(self._RA.rows.offsets[run.start]))
            k.emit(Compose(RA, self._R, A, run))
            k.emit(
                Compose(replace(self._product, values=self._target(coarse, run)), RA, self._P, run)
            )

    def _target(self, coarse: Matrix, run: range) -> Vector:
        return coarse.values


def pattern_of(rows: NDArray[np.integer], columns: NDArray[np.integer], n_rows: int) -> Pattern:
    """Of off-diagonal entries, in order."""
    lengths = np.bincount(rows, minlength=n_rows)
    offsets = np.append(0, np.cumsum(lengths)).astype(np.uint32)
    return Pattern(offsets, columns.astype(np.uint32, copy=False), int(lengths.max(initial=0)))
