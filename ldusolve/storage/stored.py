"""An LDU matrix on an engine, reloaded cheaply when its coefficients change."""

import numpy as np

from ..matrix.changes import Changes
from ..matrix.ldu import LduMatrix, on_topology
from ..matrix.snapshot import Snapshot
from ..program.builder import Array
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
        self.lower_gap = 0 if shares_lower else topology.n_faces
        # diag, upper, lower unless it is shared, and a zero for the padding
        self.faces = engine.vector(topology.n_cells + topology.n_faces + self.lower_gap + 1)
        self._scale: float = 0.0  # of what `faces` holds
        placed, sides, picks = self._arrange()
        self._arrangement: tuple[Placed, Array] | None = placed, sides
        self.matrix = engine.matrix(placed.layout, engine.dtype)
        plan = Plan(None, engine.constant(picks))
        self._assemble = engine.compile([Gather(self.matrix.values, plan, self.faces)])

    def _arrange(self) -> tuple[Placed, Array, Array]:
        """The layout, the rows' sides, and where each value lies among the faces' coefficients.

        A topology keeps them for its other solvers, unless they lie on a device.
        """
        engine, topology, gap = self.engine, self.topology, self.lower_gap
        (pattern, sides, _, _), n = topology.rows_by(engine.team), topology.n_cells
        builder = engine.builder(n, pattern.n_entries, 0)

        def arrange() -> tuple[Placed, Array, Array]:
            placed, held = lay_out(pattern, topology.halo, engine), builder.hold(sides)
            picks = builder.full(placed.layout.n_values, self.faces.size - 1)
            count = max(n, len(sides))
            builder.run(_pick_sides, count, n, len(sides), gap, held, placed.places, picks)
            return placed, held, picks

        key = "layout", engine.height, gap
        return topology.derived(key, arrange) if builder.is_host else arrange()

    def take_arrangement(self) -> tuple[Placed, Array]:
        """The layout and the sides, which a set-up needs and a solve does not."""
        taken, self._arrangement = self._arrangement or self._arrange()[:2], None
        return taken

    def drop_arrangement(self) -> None:
        self._arrangement = None

    def fits(self, A: LduMatrix) -> bool:
        return self.shares_lower == (A.lower is A.upper) and self.topology.matches(A.topology)

    def load(self, snapshot: Snapshot, scale: float, changes: Changes = Changes.ALL) -> None:
        """Take the snapshot's coefficients, multiplied by `scale`."""
        engine, (diag, upper, lower) = self.engine, snapshot.coefficients
        if engine.dtype is np.float32:
            diag = snapshot.row_sums
        engine.write(self.faces, diag, scale=scale)
        if Changes.FACES in changes or scale != self._scale:
            engine.write(self.faces, upper, start=len(diag), scale=scale)
            if not self.shares_lower:
                engine.write(self.faces, lower, start=len(diag) + len(upper), scale=scale)
        self._scale = scale
        engine.run(self._assemble)

    def read(self, epsilon: float) -> LduMatrix:
        """What a float64 engine last took, at the caller's scale."""
        n, n_faces = self.topology.n_cells, self.topology.n_faces
        values = self.engine.read(self.faces)[:-1] / self._scale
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


@Ranged
def _pick_sides(
    first: int, last: int, n: int, n_sides: int, gap: int, sides: Indices, places: Indices,
    picks: Indices,
) -> None:  # fmt: skip
    for cell in range(first, min(last, n)):
        picks[cell] = cell
    for k in range(np.uint64(first), np.uint64(min(last, n_sides))):
        picks[places[k]] = n + (sides[k] >> 1) + (sides[k] & 1) * gap
