"""Coarse levels for a damped wave equation, whose rows sum to less than zero.

Such a level helps only while its waves have the right length. So aggregates are compact, whatever
the coefficients. The stiffness that constants on them overstate is taken back. And the last level,
which still has about four cells to a wavelength, is solved directly.
"""

import numpy as np

from ..matrix.skew import Transport
from ..matrix.snapshot import Snapshot
from ..program.engine import Engine
from ..program.operands import Matrix
from ..program.recorder import Recorder
from ..runtime.inputs import Floats
from ..storage.slices import Placed
from .aggregation import Aggregates
from .coarsening import PairwiseAggregation
from .level import Level
from .transfer import PiecewiseConstant

_NEGATIVE = -1e-5  # of its diagonal: a row sum that rounding does not explain
_WIDE = 20  # links of a cell, from which they are a trilinear element's
# A row sum over its diagonal at four cells to a wavelength, without and with those links.
_RESOLVED = {False: 0.45, True: 1.0}
_MOST = 30_000  # cells whose factors repay their cost


def for_waves(snapshot: Snapshot) -> "WaveAggregation | None":
    """None, unless most rows of every field sum to less than zero. It is collective."""
    halo, links = snapshot.topology.halo, snapshot.topology.rows.pattern.n_entries
    negatives = [each.row_sums[each.row_sums < _NEGATIVE] for each in snapshot.fields]
    sums = np.array([links, sum(each.sum() for each in negatives), *map(len, negatives)], float)
    links, total, *counts = halo.ranks.total(sums).tolist()
    if 2 * min(counts) <= halo.total:
        return None
    links /= halo.total
    # A planar mesh has up to six links for each cell, or eight with bilinear elements.
    dimensions = 2 if links < 4.5 or 7 < links < 8.5 else 3
    # The row sums grow as the square of the cells' size.
    share = (-total / sum(counts) / _RESOLVED[links > _WIDE]) ** (dimensions / 2)
    return WaveAggregation(min(round(2 * share * halo.total), _MOST), dimensions)


class WaveAggregation(PairwiseAggregation):
    def __init__(self, enough: int, dimensions: int) -> None:
        """The last level has at most `enough` cells, and more than half as many."""
        super().__init__(Transport.DIFFUSION, overcorrects=False)
        self._enough, self._dimensions = enough, dimensions

    def coarsest_size(self, finest: Matrix, engine: Engine) -> int:
        return max(self._enough, super().coarsest_size(finest, engine))

    def _stand_in(self, snapshot: Snapshot) -> Floats:
        topology = snapshot.topology
        links = np.maximum(np.diff(topology.rows.pattern.offsets), 1)
        return np.concatenate([links, np.full(2 * topology.n_faces, -1)], dtype=np.float32)

    def _transfer(
        self, engine: Engine, fine: Placed, coarse: Placed, aggregates: Aggregates
    ) -> PiecewiseConstant:
        share = coarse.layout.halo.total / fine.layout.halo.total
        return _Softened(engine, fine, coarse, aggregates, share ** (1 / self._dimensions))


class _Softened(PiecewiseConstant):
    """It multiplies the coarse faces by a factor, and keeps the row sums."""

    def __init__(
        self, engine: Engine, fine: Placed, coarse: Placed, aggregates: Aggregates, factor: float
    ) -> None:
        super().__init__(engine, fine, coarse, aggregates)
        layout = coarse.layout
        counts = layout.block_size**2 * np.array([layout.n_rows, layout.n_entries])
        self._factors = engine.vector(int(counts.sum()), np.float32)
        engine.write(self._factors, np.repeat([1, factor], counts))

    def project(self, k: Recorder, coarse: Matrix, fine: Level) -> None:
        super().project(k, coarse, fine)
        k.assign(coarse.values, coarse.values, weight=self._factors)
