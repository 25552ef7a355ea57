"""All that a solver keeps for one pattern: its engines, matrices, method and preconditioner."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from ...backends import Backend, float64_engine, host_array, open_engine
from ...krylov import METHODS, Method
from ...krylov.monitor import Ending, IterationControl
from ...matrix.changes import ChangeDetector, Changes
from ...matrix.distributed import DistributedMatrix, part_of
from ...matrix.ldu import LduMatrix, MatrixLike, epsilon_of
from ...matrix.snapshot import Snapshot
from ...preconditioners import PRECONDITIONERS, Preconditioner
from ...preconditioners.fill import TOO_LARGE, can_afford
from ...program.engine import Engine
from ...runtime import inputs
from ...runtime.inputs import Floats
from ...runtime.log import logger
from ...storage.stored import StoredMatrix
from ..system.balance import Solve
from ..system.equation import Equation
from ..system.recycling import MAX_RECYCLE, Recycler
from .choice import Choice, choose_method, one_level
from .ladder import FACTORS, Ladder, Rung, rungs_for
from .set_up import Maker, SetUp

MAX_RESTART = 500  # its Hessenberg column must fit an engine's registers

_LEAST_WEIGHT = 1e-24  # of a row, below which multigrid's float32 could not hold it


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

    def __init__(
        self, A: LduMatrix, options: Options, backend: Backend, solve: Solve,
        lender: SetUp | None = None,
    ) -> None:  # fmt: skip
        self.options, self.backend, self.solve_aside = options, backend, solve
        self.engine = engine = open_engine(backend)
        self.set_up = SetUp(
            engine, A, options.preconditioner, foreign=options.foreign, lender=lender
        )
        if (precise := float64_engine(engine)) is not engine:
            self.set_up.precise = StoredMatrix(precise, A)
            self._narrow = [engine.vector_for(self.set_up.stored.matrix) for _ in range(2)]
        self.equation = Equation(self.set_up.precise, solve)
        self.ladder, self._choice = Ladder(), Choice("")
        self._methods: dict[tuple[str, Engine], Method] = {}
        self.recycler: Recycler | None = None
        if options.recycle:
            self.recycler = Recycler(self.equation, options.recycle, thrifty=options.thrifty)
        self._detector, self._changes = ChangeDetector(engine.team), Changes.ALL
        self.loads = 0  # of a matrix, so far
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
        options, equation, set_up = self.options, self.equation, self.set_up
        snapshot = set_up.scanner.scan(A)
        method = choose_method(options.method, snapshot, options.preconditioner)
        if method.reason and method != self._choice:
            logger.info("auto chose the method %s: %s", *method)

        self.is_whole: bool = False  # until the end, which Ctrl-C may keep us from
        self._choice, self.loads = method, self.loads + 1
        self.is_symmetric = snapshot.asymmetry is None
        equation.refresh(snapshot)
        equation.stored.load(snapshot, equation.scaling.of_matrix, changes)
        if set_up.stored is not equation.stored:
            set_up.stored.load(snapshot, equation.scaling.of_float32_matrix, changes)
        snapshot = self._weighted(snapshot)
        first = Rung(method.name, set_up.choose(snapshot))
        other = one_level(snapshot, self.engine) if first.preconditioner == "amg" else "amg"
        free = {"any_method": options.method == "auto", "any_preconditioner": self._may_choose}
        self.ladder.follow(rungs_for(first, other, snapshot, **free))
        self._stand(range(self.ladder.height, len(self.ladder.rungs)), snapshot)
        if self.recycler:
            self.recycler.refresh(symmetric=self.is_symmetric)
        self.is_whole = True

    @property
    def _may_choose(self) -> bool:
        return self.options.preconditioner == "auto" and not self.options.foreign

    def move_to(self, heights: Sequence[int]) -> None:
        """Stand on the first of these rungs that can work, or else on the last."""
        self.is_whole = False
        if self.ladder.rungs[heights[0]].preconditioner == self.set_up.name:
            self.ladder.height, self.ladder.passed_over = heights[0], []
        else:
            A = self.equation.stored.read(self.equation.epsilon)
            snapshot = self._weighted(self.set_up.scanner.scan(A))
            self._stand(heights, replace(snapshot, magnitude=self.equation.scaling.magnitude))
        self.is_whole = True

    def _weighted(self, snapshot: Snapshot) -> Snapshot:
        weights = self.row_weights()
        return snapshot if weights is None else replace(snapshot, row_weights=weights)

    def row_weights(self) -> Floats | None:
        """Those that make the columns of floating regions sum to zero, if they do not yet."""
        weights = self.equation.regions.weights if self.equation.regions else None
        if weights is None or self.equation.halo.ranks.any(np.any(abs(weights) < _LEAST_WEIGHT)):
            return None
        return weights

    def _stand(self, heights: Sequence[int], snapshot: Snapshot) -> None:
        self.ladder.passed_over = []
        for height in heights:
            self.ladder.height, name = height, self.ladder.rungs[height].preconditioner
            if self._may_choose and name in FACTORS and not can_afford(name, snapshot):
                self.ladder.passed_over.append(TOO_LARGE.format(name))
                continue
            if self.set_up.use(name, snapshot):
                for (_, engine), each in self._methods.items():
                    each.M = self.preconditioner if engine is self.preconditioner.engine else each.M
                    each.forget_programs()
            if self.preconditioner.is_sound or not self._may_choose or height == heights[-1]:
                break
            self.ladder.passed_over.append(f"{name} has bad pivots.")
        for reason in self.ladder.passed_over:
            logger.info(reason)

    def describe(self) -> str:
        title = (
            f"Solver for {self.equation.halo.total:,} cells: {self.ladder.rung.method} with"
            f" {self.set_up.name} on {self.backend}"
        )
        return "\n".join([title, *self.preconditioner.describe()])

    def method(self) -> Method:
        """The rung's, on the engine of its preconditioner."""
        name, engine, equation = self.ladder.rung.method, self.preconditioner.engine, self.equation
        if (name, engine) not in self._methods:
            x, r = (equation.correction, equation.r) if engine is equation.engine else self._narrow
            self._methods[name, engine] = METHODS[name](
                self.preconditioner, x, r, self.options.restart
            )
        return self._methods[name, engine]

    def run_method(self, control: IterationControl) -> Ending:
        """Run the rung's method on the equation's `r`, and leave its result in `correction`."""
        self.hand_in(method := self.method())
        ending = method.run(control)
        self.hand_out(method)
        return ending

    def hand_in(self, method: Method) -> None:
        """Give the method the equation's `r`, unless that is its own."""
        if method.engine is not self.equation.engine:
            method.engine.write(method.r, host_array(self.equation.r))

    def hand_out(self, method: Method) -> None:
        """Make the method's `x` the equation's `correction`."""
        if method.engine is not self.equation.engine:
            scale = self.equation.scaling.from_float32_correction
            method.engine.read_into(host_array(self.equation.correction), method.x, scale=scale)

    def correction_so_far(self) -> Floats:
        engine, equation = self.preconditioner.engine, self.equation
        if engine is equation.engine:
            return engine.read(equation.correction)
        return equation.scaling.from_float32_correction * engine.read(self._narrow[0])
