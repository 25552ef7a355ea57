"""All that a solver keeps for one pattern: its engines, matrices, method and preconditioner."""

import math
from dataclasses import dataclass

from ..backends import Backend, float64_engine, host_array, open_engine
from ..krylov import METHODS, Method
from ..krylov.monitor import Ending, IterationControl
from ..matrix.changes import ChangeDetector, Changes
from ..matrix.distributed import DistributedMatrix, part_of
from ..matrix.ldu import LduMatrix, MatrixLike, epsilon_of
from ..preconditioners import PRECONDITIONERS, Preconditioner
from ..runtime import inputs
from ..runtime.inputs import Floats
from ..runtime.log import logger
from ..storage.stored import StoredMatrix
from .choice import Choice, attempts_for, choose_method
from .equation import Equation
from .recycling import MAX_RECYCLE, Recycler
from .set_up import Maker, SetUp

MAX_RESTART = 500  # its Hessenberg column must fit an engine's registers


@dataclass(frozen=True)
class Options:
    method: str
    preconditioner: str
    restart: int
    recycle: int = 0
    thrifty: bool = False  # it recycles only while that pays
    foreign: Maker | None = None  # replaces `preconditioner`

    def __post_init__(self) -> None:
        inputs.require_choice("method", self.method, ("auto", *METHODS))
        inputs.require_choice("preconditioner", self.preconditioner, ("auto", *PRECONDITIONERS))
        inputs.require_count("restart", self.restart, least=1, most=MAX_RESTART)
        inputs.require_count("recycle", self.recycle, most=MAX_RECYCLE)


class Workspace:
    """On an engine without float64, the equation lives on the CPU beside it."""

    def __init__(self, A: LduMatrix, options: Options, backend: Backend) -> None:
        self.options, self.backend = options, backend
        self.engine = engine = open_engine(backend)
        self.set_up = SetUp(engine, A, options.preconditioner, foreign=options.foreign)
        if (precise := float64_engine(engine)) is engine:
            self.equation = Equation(self.set_up.stored)
            self._x, self._r = self.equation.correction, self.equation.r
        else:
            self.equation = Equation(StoredMatrix(precise, A))
            self._x, self._r = (engine.vector_for(self.set_up.stored.matrix) for _ in range(2))
        self.method = Choice("")
        self._methods: dict[str, Method] = {}
        self.recycler: Recycler | None = None
        if options.recycle:
            self.recycler = Recycler(self.equation, options.recycle, thrifty=options.thrifty)
        self._detector, self._changes = ChangeDetector(engine.team), Changes.ALL
        self.refresh(A)

    @property
    def n_cells(self) -> int:
        return self.equation.x.size

    @property
    def preconditioner(self) -> Preconditioner:
        return self.set_up.preconditioner

    def update(self, A: MatrixLike | DistributedMatrix) -> bool:
        """Take the matrix if it has this pattern. Returns whether it has."""
        part = part_of(A)
        if fits := self.equation.halo.ranks.all(self.is_whole and self.set_up.stored.fits(part)):
            self.refresh(part)
        return fits

    def refresh(self, A: LduMatrix, changes: Changes | None = None) -> None:
        """Take new coefficients. If they are refused, the old ones stay.

        `changes` are those since the last call, if the caller knows them.
        """
        earlier, self._changes = self._changes, Changes.ALL  # if it is refused, or interrupted
        changes = earlier | (self._detector.since_last(A) if changes is None else changes)
        if changes or epsilon_of(A) != self.equation.epsilon or self.preconditioner.is_stale:
            self._load(A, changes)
        self._changes = Changes.NONE

    def _load(self, A: LduMatrix, changes: Changes) -> None:
        snapshot, equation = self.set_up.scanner.scan(A), self.equation
        method = choose_method(self.options.method, snapshot)
        if method.reason and method != self.method:
            logger.info("auto chose the method %s: %s", *method)

        self.is_whole: bool = False  # until the end, which Ctrl-C may keep us from
        self.method, self.attempts = method, attempts_for(self.options.method, method.name)
        equation.refresh(snapshot)
        scale = equation.scaling.of_matrix
        if equation.engine is not self.engine:
            equation.stored.load(snapshot, scale, changes)
            scale = equation.scaling.of_float32_matrix
        if self.set_up.load(snapshot, scale, changes):
            for each in self._methods.values():
                each.M = self.preconditioner
                each.forget_programs()
        if self.recycler:
            self.recycler.refresh(symmetric=snapshot.asymmetry is None)
        self.is_whole = True

    def observe(self, iterations: int, reduction: float, by_iterating: float) -> None:
        """Hear by what factor a solve reduced the residual: in all, and after any recycling."""
        self.preconditioner.observe(iterations, by_iterating)
        if self.recycler:
            gains = math.log(max(reduction, 2)) / math.log(max(by_iterating, 2))
            self.recycler.observe(iterations * gains)

    def describe(self) -> str:
        title = (
            f"Solver for {self.equation.halo.total:,} cells: {self.method.name} with"
            f" {self.set_up.name} on {self.backend}"
        )
        return "\n".join([title, *self.preconditioner.describe()])

    def run_method(self, name: str, control: IterationControl) -> Ending:
        """Run a method on the equation's `r`, and leave its result in `correction`."""
        if name not in self._methods:
            arguments = self.preconditioner, self._x, self._r, self.options.restart
            self._methods[name] = METHODS[name](*arguments)
        engine, equation = self.engine, self.equation
        if equation.engine is engine:
            return self._methods[name].solve(control)
        engine.write(self._r, host_array(equation.r))
        ending = self._methods[name].solve(control)
        scale = equation.scaling.from_float32_correction
        engine.read_into(host_array(equation.correction), self._x, scale=scale)
        return ending

    def correction_so_far(self) -> Floats:
        correction, equation = self.engine.read(self._x), self.equation
        is_wide = equation.engine is self.engine
        return correction if is_wide else equation.scaling.from_float32_correction * correction
