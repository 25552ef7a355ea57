"""One level of multigrid, and the three parts that a hierarchy is made of."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import replace

from ..matrix.snapshot import Snapshot
from ..program.engine import Engine
from ..program.operands import Combination, Matrix, Vector
from ..program.recorder import Recorder
from ..storage.stored import StoredMatrix
from .coarsest import DirectSolver

Iterate = tuple[Vector, Vector]  # a level's present x, and its vector that is spare


class Level:
    """A matrix, with two vectors for the smoother's iterates."""

    def __init__(self, engine: Engine, matrix: Matrix, precise: Matrix | None = None) -> None:
        """`matrix` may have been rounded from a `precise` one."""
        self.engine, self.matrix, halo = engine, matrix, matrix.layout.halo
        self.precise = precise or matrix
        self.x, self.spare = self.vector(), self.vector()
        self.n_cells = halo.total // matrix.block_size  # on all ranks, like the entries
        self.n_entries = self.n_cells + sum(halo.ranks.gather(matrix.layout.n_entries))

    def vector(self) -> Vector:
        return self.engine.vector_for(self.matrix, self.matrix.dtype)


class CoarseLevel(Level):
    """It gets `b` from the level above, through `transfer`, and answers with `correction`."""

    def __init__(self, engine: Engine, matrix: Matrix, transfer: Transfer) -> None:
        super().__init__(engine, matrix)
        self.transfer, self.b, self.correction = transfer, self.vector(), self.vector()

    def twin(self, engine: Engine) -> CoarseLevel:
        """A level for the transposed matrix, with this pattern and values of its own."""
        values = engine.vector(self.matrix.values.size, self.matrix.dtype)
        matrix = replace(self.matrix, values=values)
        return CoarseLevel(engine, matrix, self.transfer.transposed())


class Transfer(ABC):
    """A rectangular matrix `P`, from a coarse level to the one above."""

    def transposed(self) -> Transfer:
        """That for the transposed matrix."""
        return self

    @abstractmethod
    def restrict(
        self,
        k: Recorder,
        out: Vector,
        fine: Vector,
        weight: Vector | None = None,
        weighted: Vector | None = None,
    ) -> None:
        """Record `out = Pᵀ fine`, and `weighted = weight out`: a diagonal smoother's first step."""

    @abstractmethod
    def prolong(self, k: Recorder, fine: Vector, coarse: Combination) -> None:
        """Record `fine += P coarse`."""

    @abstractmethod
    def project(self, k: Recorder, coarse: Matrix, fine: Level) -> None:
        """Record the Galerkin product `coarse = Pᵀ fine P`."""


class Coarsening(ABC):
    """Chooses the coarse levels, and how a cycle uses them."""

    costs = 10, 200  # iterations that take as long as its set-up: on a CPU, and on a GPU
    has_columns = True  # as an `Operator` may
    fills_levels = False  # it leaves their matrices and their smoothers up to date

    @abstractmethod
    def levels(
        self, finest: Level, stored: StoredMatrix, snapshot: Snapshot
    ) -> Iterator[CoarseLevel]:
        """From the top down."""

    @abstractmethod
    def direct_solver(self, finest: Level, last: CoarseLevel) -> DirectSolver | None:
        """None, if the last level is too large for one."""

    @abstractmethod
    def doubled_depths(self, levels: list[Level]) -> list[int]:
        """The levels that a cycle visits twice."""

    @abstractmethod
    def overcorrection(self, depth: int, *, doubled: bool) -> float:
        """The factor of a coarse correction that no Krylov step scales."""


class Smoother(ABC):
    """One level's. A visit calls `start` or `restrict`, and then the three that follow."""

    @abstractmethod
    def refresh(self, k: Recorder) -> None:
        """Record how it follows the level's matrix."""

    @abstractmethod
    def transposed(self, level: Level) -> Smoother:
        """Its exact transpose, on a level that holds the transposed matrix."""

    @abstractmethod
    def start(self, k: Recorder, b: Vector) -> None:
        """The first step from zero, into the level's `x`."""

    @abstractmethod
    def restrict(self, k: Recorder, transfer: Transfer, b: Vector, residual: Vector) -> None:
        """Restrict the residual of the level above to `b`, and `start` on that."""

    @abstractmethod
    def before(self, k: Recorder, b: Vector) -> Iterate:
        """The other steps before the coarse correction."""

    @abstractmethod
    def between(self, k: Recorder, iterate: Iterate, b: Vector) -> Iterate:
        """The steps after one coarse correction, and those before the next."""

    @abstractmethod
    def after(self, k: Recorder, out: Vector, iterate: Iterate, b: Vector) -> None:
        """The steps after the last correction, which end in `out`."""
