"""An LDU matrix on an engine, reloaded cheaply when its coefficients change."""

import numpy as np

from ..matrix.changes import Changes
from ..matrix.ldu import LduMatrix, on_topology
from ..matrix.snapshot import Snapshot
from ..matrix.topology import Topology
from ..program.engine import Engine
from ..program.operations import Gather, Plan
from ..runtime.inputs import Indices
from ..runtime.jit import Ranged
from .slices import Placed, lay_out


class StoredMatrix:
    """Uploads the coefficients as the faces hold them, and sorts them into rows there."""

    def __init__(self, engine: Engine, A: LduMatrix) -> None:
        topology, shares_lower = A.topology, A.lower is A.upper
        self.engine, self.topology, self.shares_lower = engine, topology, shares_lower
        engine.require_room(topology.n_cells + 2 * topology.n_faces)
        self.placed, picks = topology.derived(
            ("layout", engine.height, shares_lower),
            lambda: _arrange(topology, engine, shares_lower),
        )
        self.matrix = engine.matrix(self.placed.layout, engine.dtype)
        # diag, upper, lower unless it is shared, and a zero for the padding
        self._faces = engine.vector(_packed_size(topology, shares_lower) + 1)
        self._scale: float = 0.0  # of what `_faces` holds
        plan = Plan(None, engine.constant(picks))
        self._assemble = engine.compile([Gather(self.matrix.values, plan, self._faces)])

    def fits(self, A: LduMatrix) -> bool:
        return self.shares_lower == (A.lower is A.upper) and self.topology.matches(A.topology)

    def load(self, snapshot: Snapshot, scale: float, changes: Changes = Changes.ALL) -> None:
        """Take the snapshot's coefficients, multiplied by `scale`."""
        engine, (diag, upper, lower) = self.engine, snapshot.coefficients
        if engine.dtype is np.float32:
            diag = snapshot.row_sums
        engine.write(self._faces, diag, scale=scale)
        if Changes.FACES in changes or scale != self._scale:
            engine.write(self._faces, upper, start=len(diag), scale=scale)
            if not self.shares_lower:
                engine.write(self._faces, lower, start=len(diag) + len(upper), scale=scale)
        self._scale = scale
        engine.run(self._assemble)

    def read(self, epsilon: float) -> LduMatrix:
        """What a float64 engine last took, at the caller's scale."""
        n, n_faces = self.topology.n_cells, self.topology.n_faces
        values = self.engine.read(self._faces)[:-1] / self._scale
        upper = values[n : n + n_faces]
        lower = upper if self.shares_lower else values[n + n_faces :]
        self.topology.unfold(upper, lower)
        return on_topology(self.topology, values[:n], upper, lower, epsilon)


class NarrowCopy:
    """A stored matrix in float32: the matrix itself, if that is the engine's type."""

    def __init__(self, stored: StoredMatrix) -> None:
        self._engine, wide = stored.engine, stored.matrix
        self.matrix, self._round = wide, None
        if wide.dtype is not np.float32:
            self.matrix = self._engine.matrix(wide.layout, np.float32, wide.pattern)
            self._round = self._engine.record(lambda k: k.assign(self.matrix.values, wide.values))

    def load(self, snapshot: Snapshot) -> None:
        """Follow the stored matrix, just loaded from the snapshot at the snapshot's scale."""
        if self._round is not None:
            self._engine.run(self._round)
            self._engine.write(self.matrix.values, snapshot.row_sums, scale=snapshot.scale)


def _packed_size(topology: Topology, shares_lower: bool) -> int:
    return topology.n_cells + topology.n_faces * (1 if shares_lower else 2)


def _arrange(topology: Topology, engine: Engine, shares_lower: bool) -> tuple[Placed, Indices]:
    """The layout, and where each of its values lies among the packed coefficients."""
    pattern, sides, _, _ = topology.rows
    _, layout, places = placed = lay_out(pattern, topology.halo, engine)
    n = topology.n_cells
    picks = np.full(layout.n_values, _packed_size(topology, shares_lower), np.uint32)
    picks[:n] = np.arange(n, dtype=np.uint32)
    engine.team.run(
        _pick_sides, len(sides), sides, places, n, 0 if shares_lower else topology.n_faces, picks
    )
    return placed, picks


@Ranged
def _pick_sides(
    first: int, last: int, sides: Indices, places: Indices, upper: int, gap: int, picks: Indices
) -> None:
    for k in range(first, last):
        picks[places[k]] = upper + (sides[k] >> 1) + (sides[k] & 1) * gap
