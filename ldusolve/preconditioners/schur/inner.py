"""An approximate inverse of one block: a cycle, or Jacobi's if that needs no coarse levels."""

import math

import numpy as np

from ...matrix.ldu import LduMatrix
from ...matrix.near_null import products
from ...matrix.pattern import sample_of
from ...matrix.snapshot import RowScanner, Snapshot
from ...matrix.survey import HUGE_DIAGONAL
from ...matrix.topology import Topology
from ...matrix.unknowns import Unknowns
from ...program.engine import Engine
from ...program.operands import Vector
from ...program.operator import Operator
from ...program.recorder import Recorder
from ...runtime.inputs import Floats
from ...storage.stored import store
from ..amg import Multigrid
from ..preconditioner import Demands
from .partition import reciprocal

FEW = 0.03  # of the rows

_SAMPLES = 1000  # rows
_STEADY = 1e-7  # of the diagonal: a smaller row sum is rounding, or too long a step to matter
_MASS_RULES = 0.25  # of the diagonal: the row sum from which Jacobi is as good as a cycle


class Inner(Operator):
    """It serves the blocks of one pattern."""

    def __init__(
        self, engine: Engine, topology: Topology, demands: Demands, unknowns: Unknowns | None = None
    ) -> None:
        super().__init__(engine)
        self._demands, self._scanner = demands, RowScanner(topology, engine.team)
        self._scanner.unknowns = Unknowns() if unknowns is None else unknowns
        self.topology, self._scale = topology, 0.0  # that the weights are for
        self._weights, self._scaled = (engine.vector_on(topology.halo) for _ in range(2))
        self.multigrid: Multigrid | None = None

    def scan(self, A: LduMatrix) -> Snapshot:
        return self._scanner.scan(A, invertible=False)

    def take_diagonal(self, diag: Floats) -> bool:
        """Returns whether `apply` changed, like the next."""
        self.engine.write(self._weights, reciprocal(diag))
        had, self.multigrid, self._scale = self.multigrid, None, 0.0
        return had is not None

    def take(self, snapshot: Snapshot) -> bool:
        if is_new := not (self.multigrid and self.multigrid.stored.fits(snapshot.matrix)):
            self.multigrid = Multigrid(store(self.engine, snapshot.matrix), self._demands)
        assert self.multigrid
        self.multigrid.stored.load(snapshot, snapshot.scale)
        if snapshot.scale != self._scale:  # half on either side keeps the vectors within float32
            self.engine.write(self._weights, np.full(self._weights.size, math.sqrt(snapshot.scale)))
            self._scale = snapshot.scale
        has_changed = self.multigrid.refresh(snapshot) or is_new
        self.multigrid.stored.drop_arrangement()
        return has_changed

    def apply(self, k: Recorder, y: Vector, x: Vector) -> None:
        k.assign(self._scaled if self.multigrid else y, x, weight=self._weights)
        if self.multigrid:
            self.multigrid.apply(k, y, self._scaled)
            k.assign(y, y, weight=self._weights)

    def describe(self) -> list[str]:
        return [
            f"  {line}" for line in (self.multigrid.describe() if self.multigrid else ["Jacobi"])
        ]


def is_like_mass(snapshot: Snapshot) -> bool:
    """Whether next to no row lies among rows whose sums are small, as those of diffusion are.

    One row's sum would not tell: that of a quadratic element's mass is zero at the vertices.
    """
    shares = np.minimum(abs(snapshot.row_sums * reciprocal(snapshot.coefficients.diag)), 1)
    vectors = np.column_stack([shares, np.ones(len(shares))])[:, :, None]
    sums, sizes = products(snapshot, vectors, sample_of(len(shares), _SAMPLES))[1, :, :, 0].T
    light, rows = snapshot.halo.ranks.total(
        np.array([np.sum(sums < _MASS_RULES * sizes), len(sums)], float)
    )
    return bool(light <= FEW * rows)


def has_mass(snapshot: Snapshot) -> bool:
    """Whether most rows have a sum, apart from bubbles and fixed values. Those at walls are few."""
    diag, is_free = snapshot.coefficients.diag, (snapshot.flags & HUGE_DIAGONAL) == 0
    counts = [
        np.sum(is_free & (snapshot.row_sums * np.sign(diag) > _STEADY * abs(diag))),
        is_free.sum(),
    ]
    heavy, free = snapshot.halo.ranks.total(np.array(counts, float))
    return bool(2 * heavy >= free)
