"""Runs the kernels for compressed rows, as a smoothed transfer does, beside SciPy."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import bsr_array

from ..matrix.compressed import Compressed
from ..matrix.halo import Halo
from ..multigrid.level import Level
from ..multigrid.smoothed.prolongator import Prolongator
from ..multigrid.smoothed.strength import HostLevel
from ..multigrid.smoothed.transfer import SmoothedTransfer
from .checks import Bench, Outcome


class SmoothedBench(Bench):
    """Its `P` is random, with empty rows and a long column."""

    def outcomes(self) -> Iterator[Outcome]:
        engine, A, n, rng = (
            self.engine,
            self.stored.matrix,
            self.A.n_cells,
            np.random.default_rng(0),
        )
        size, width, count = A.block_size, 1 if A.block_size == 1 else 6, n // 30 + 2
        rows = np.repeat(np.arange(n), rng.integers(0, 3, n))
        columns = np.where(rows < 70, 0, rng.integers(0, count, len(rows)))
        rows, columns = np.divmod(np.unique(count * rows + columns), count)
        offsets = np.searchsorted(rows, np.arange(n + 1))
        values = rng.uniform(-1, 1, (len(rows), width, size)).astype(np.float32)
        blocks = values.swapaxes(1, 2).astype(float)
        P: Any = bsr_array((blocks, columns, offsets), shape=(self.n, count * width)).tocsr()

        pattern, _, places = self.stored.placement()
        fine = HostLevel(
            Compressed.of_square(pattern, places, n, engine.team), values, size, Halo(n)
        )
        given = Prolongator(Compressed.of(offsets, columns, count), values, Halo(count), values)
        transfer, wide = SmoothedTransfer(engine, fine, given), engine.dtype
        (x, on_x), (e, on_e) = self.random(0, np.float32), self.random(1, wide, count * width)
        out, x = self.vector(count * width, wide), x.astype(np.float32)
        self.run(lambda k: transfer.restrict(k, out, on_x))
        yield Outcome("multiply", wide, True, self.read(out), P.T @ x, abs(P.T) @ abs(x))
        self.run(lambda k: transfer.prolong(k, on_x, 1.5 * on_e))
        expected = x + 1.5 * (P @ e), abs(x) + 1.5 * (abs(P) @ abs(e))
        yield Outcome("multiply and add", np.float32, True, self.read(on_x), *expected)

        coarse = replace(engine.matrix(transfer.layout, wide), is_plain=True)
        self.run(lambda k: transfer.project(k, coarse, Level(engine, A)))
        self.run(lambda k: k.apply(out, coarse, on_e))
        expected = P.T @ (self.M @ (P @ e)), abs(P.T) @ (abs(self.M) @ (abs(P) @ abs(e)))
        yield Outcome("compose", wide, True, self.read(out), *expected)
