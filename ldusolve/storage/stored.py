"""An LDU matrix on an engine, reloaded cheaply when its coefficients change."""

from abc import ABC, abstractmethod
from dataclasses import replace
from functools import cached_property
from typing import Any, cast
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from ..matrix.changes import Changes
from ..matrix.ldu import LduMatrix, on_topology
from ..matrix.snapshot import Snapshot
from ..matrix.survey import UNUSABLE, ZERO_DIAGONAL, Summary, Survey
from ..matrix.topology import Coefficients
from ..program.builder import Array
from ..program.engine import Engine, Program
from ..program.operands import Matrix, Plan, Vector
from ..program.operations import Gather
from ..program.recorder import Recorder
from ..program.registers import Variables
from ..program.surveyor import Surveyor
from ..runtime.inputs import Floats, Indices
from ..runtime.jit import Ranged
from .block_rows import lay_out_blocks, write_blocks
from .slices import Placed, lay_out

_SMALLEST = 1e-30  # below such a scaled diagonal, entries may underflow, so the host surveys them


class _EngineSurvey:
    """Its arrays come to the host when they are asked for."""

    def __init__(self, engine: Engine, surveyor: Surveyor, summary: Summary, scale: float) -> None:
        self._engine, self.surveyor, self.summary, self.scale = engine, surveyor, summary, scale

    @cached_property
    def row_sums(self) -> Floats:
        return self._engine.read(self.surveyor.row_sums) / self.scale

    @cached_property
    def flags(self) -> NDArray[np.uint8]:
        flags: Any = np.empty(self.surveyor.flags.size, np.uint8)
        self._engine.read_into(flags, self.surveyor.flags)
        return cast(NDArray[np.uint8], flags)


class StoredMatrix(ABC):
    """It serves the matrices of one pattern. `store` makes one."""

    matrix: Matrix

    def __init__(self, engine: Engine, A: LduMatrix) -> None:
        self.engine, self.topology, self.shares_lower = engine, A.topology, A.lower is A.upper
        self._scale: float = 0.0  # of the coefficients that it holds

    def fits(self, A: LduMatrix) -> bool:
        is_alike = (
            self.shares_lower == (A.lower is A.upper) and A.block_size == self.matrix.block_size
        )
        return is_alike and self.topology.matches(A.topology)

    def survey(self, changes: Changes, coefficients: Coefficients, epsilon: float) -> Survey | None:
        """Survey them on the engine. The matrix stays as it is until `load`.

        None leaves it to the host: the engine cannot, or the values are extreme or bad.
        """
        return None

    @abstractmethod
    def load(self, snapshot: Snapshot, scale: float, changes: Changes = Changes.ALL) -> None:
        """Take the snapshot's coefficients, multiplied by `scale`."""

    @abstractmethod
    def write_row_sums(self, values: Vector, snapshot: Snapshot) -> None:
        """Into the diagonal's places of a copy, for the snapshot just loaded at its own scale."""

    @abstractmethod
    def read(self, epsilon: float) -> LduMatrix:
        """What a float64 engine last took, at the caller's scale."""

    @abstractmethod
    def placement(self) -> Placed:
        """Where its entries lie, for a set-up."""

    def drop_arrangement(self) -> None:  # noqa: B027
        """Free what a set-up needs and a solve does not."""


def store(engine: Engine, A: LduMatrix) -> StoredMatrix:
    return (StoredFaces if A.block_size == 1 else StoredBlocks)(engine, A)


class StoredBlocks(StoredMatrix):
    """The host's threads sort the blocks into rows, on their way to the engine."""

    def __init__(self, engine: Engine, A: LduMatrix, colours: int | None = None) -> None:
        super().__init__(engine, A)
        topology, size, n = A.topology, A.block_size, A.n_cells
        engine.require_room(size**2 * (n + 2 * topology.n_faces) // 2)
        (pattern, sides, _, _), halo = topology.rows_by(engine.team), topology.unknowns(size)
        self.placed = lay_out_blocks(pattern, halo, size, engine, colours)
        self.matrix = engine.matrix(self.placed.layout, engine.dtype)
        self._picks = np.arange(n + len(sides), dtype=np.uint32)
        self._picks[self.placed.places] = n + sides
        self._outer = np.flatnonzero(topology.neighbour >= n if halo.n_ghosts else [])

    def placement(self) -> Placed:
        return self.placed

    def load(self, snapshot: Snapshot, scale: float, changes: Changes = Changes.ALL) -> None:
        coefficients = snapshot.coefficients
        if self.engine.dtype is np.float32:
            coefficients = coefficients._replace(diag=snapshot.row_sums)
        is_kept, self._scale = Changes.FACES not in changes and scale == self._scale, 0.0
        picks = self._picks[: self.topology.n_cells] if is_kept else self._picks
        write_blocks(self.engine, self.matrix.values, picks, coefficients, scale)
        # What the ghosts' rows hold of our faces has no place on the engine.
        self._scale, self._beyond = scale, coefficients.lower[self._outer]

    def write_row_sums(self, values: Vector, snapshot: Snapshot) -> None:
        sums, cells = snapshot.coefficients._replace(diag=snapshot.row_sums), self.topology.n_cells
        write_blocks(self.engine, values, self._picks[:cells], sums, snapshot.scale)

    def read(self, epsilon: float) -> LduMatrix:
        n, size = self.topology.n_cells, self.matrix.block_size
        blocks = np.zeros((n + 2 * self.topology.n_faces, size, size))
        values = self.engine.read(self.matrix.values).reshape(-1, size, size)
        values /= self._scale
        blocks[self._picks] = values.swapaxes(1, 2)
        upper, lower = blocks[n::2].copy(), blocks[n + 1 :: 2].copy()
        lower[self._outer] = self._beyond
        self.topology.unfold(upper, lower)
        return on_topology(self.topology, blocks[:n].copy(), upper, lower, epsilon)


class StoredFaces(StoredMatrix):
    """Uploads scalar coefficients as the faces hold them, and sorts them into rows there."""

    def __init__(self, engine: Engine, A: LduMatrix) -> None:
        super().__init__(engine, A)
        topology, shares_lower = A.topology, self.shares_lower
        engine.require_room(topology.n_cells + 2 * topology.n_faces)
        self.lower_gap = 0 if shares_lower else topology.n_faces
        # diag, upper, lower unless it is shared, and a zero for the padding
        self.faces = engine.vector(topology.n_cells + topology.n_faces + self.lower_gap + 1)
        placed, sides, picks = self._arrange()
        self._arrangement: tuple[Placed, Array] | None = placed, sides
        self.matrix = engine.matrix(placed.layout, engine.dtype)
        plan = Plan(None, engine.constant(picks))
        self._picks = plan.indices
        self._assemble = engine.compile([Gather(self.matrix.values, plan, self.faces)])
        self._is_overwritten = False  # `faces` are not the matrix's, but those of a survey
        self._survey: _EngineSurvey | None = None  # of those
        self._copies = WeakKeyDictionary[Vector, Program]()  # of its row sums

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

    def placement(self) -> Placed:
        return self.take_arrangement()[0]

    def drop_arrangement(self) -> None:
        self._arrangement = None

    @cached_property
    def surveyor(self) -> Surveyor | None:
        return self.engine.surveyor(self.matrix, self._picks, self.faces, self.lower_gap)

    def survey(self, changes: Changes, coefficients: Coefficients, epsilon: float) -> Survey | None:
        if not (surveyor := self.surveyor):
            return None
        parts, scale = self._parts(coefficients, changes, self._scale), self._scale or 1.0
        self._is_overwritten, self._survey = True, None
        if all(surveyor.write(array, start, scale) for array, start in parts):
            summary = surveyor.survey(epsilon, scale)
            is_tiny = min(summary.least, summary.least_huge) * scale < _SMALLEST
            if not (is_tiny or int(summary.flags) & (UNUSABLE | ZERO_DIAGONAL)):
                self._survey = _EngineSurvey(self.engine, surveyor, summary, scale)
        return self._survey

    def _parts(self, new: Coefficients, changes: Changes, scale: float) -> list[tuple[Floats, int]]:
        """The arrays that must be written, and where."""
        parts = [(new.diag, 0), (new.upper, n := len(new.diag)), (new.lower, n + self.lower_gap)]
        is_kept = Changes.FACES not in changes and scale == self._scale != 0
        return parts[: 1 if is_kept and not self._is_overwritten else 3 - self.shares_lower]

    def load(self, snapshot: Snapshot, scale: float, changes: Changes = Changes.ALL) -> None:
        engine, coefficients, survey = self.engine, snapshot.coefficients, self._survey
        if engine.dtype is np.float32:
            coefficients = coefficients._replace(diag=snapshot.row_sums)
        if survey is not snapshot.survey or survey is None:
            for array, start in self._parts(coefficients, changes, scale):
                engine.write(self.faces, array, start=start, scale=scale)
        elif scale != survey.scale:
            factor, program = self._rescaling
            engine.set(factor, [scale / survey.scale])  # a power of two
            engine.run(program)
            survey.scale = scale
        self._scale, self._is_overwritten, self._survey = scale, False, None
        engine.run(self._assemble)

    @cached_property
    def _rescaling(self) -> tuple[Variables, Program]:
        """It multiplies what a survey has left by a factor."""
        assert self.surveyor
        factor, vectors = self.engine.variables(1), (self.faces, self.surveyor.row_sums)

        def rescale(k: Recorder) -> None:
            for each in vectors:
                k.assign(each, k.load(factor[0]) * each)

        return factor, self.engine.record(rescale)

    def write_row_sums(self, values: Vector, snapshot: Snapshot) -> None:
        survey = snapshot.survey
        if not (isinstance(survey, _EngineSurvey) and survey.surveyor is self.surveyor):
            self.engine.write(values, snapshot.row_sums, scale=snapshot.scale)
            return
        if values not in self._copies:
            head, sums = replace(values, size=self.matrix.size), survey.surveyor.row_sums
            self._copies[values] = self.engine.record(lambda k: k.assign(head, sums))
        self.engine.run(self._copies[values])

    def _restore_faces(self) -> None:
        """From the matrix, after a survey of coefficients that were refused."""
        faces = np.zeros(self.faces.size)
        faces[np.asarray(self._arrange()[2])] = self.engine.read(self.matrix.values)
        self.engine.write(self.faces, faces)
        self._is_overwritten, self._survey = False, None

    def read(self, epsilon: float) -> LduMatrix:
        if self._is_overwritten:
            self._restore_faces()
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
        self.matrix, self._round, self._stored = wide, None, stored
        if wide.dtype is not np.float32:
            self.matrix = self._engine.matrix(wide.layout, np.float32, wide.pattern)
            self._round = self._engine.record(lambda k: k.assign(self.matrix.values, wide.values))

    def load(self, snapshot: Snapshot) -> None:
        """Follow the stored matrix, just loaded from the snapshot at the snapshot's scale."""
        if self._round is None:
            return
        self._engine.run(self._round)
        self._stored.write_row_sums(self.matrix.values, snapshot)


@Ranged
def _pick_sides(
    first: int, last: int, n: int, n_sides: int, gap: int, sides: Indices, places: Indices,
    picks: Indices,
) -> None:  # fmt: skip
    for cell in range(first, min(last, n)):
        picks[cell] = cell
    for k in range(np.uint64(first), np.uint64(min(last, n_sides))):
        picks[places[k]] = n + (sides[k] >> 1) + (sides[k] & 1) * gap
