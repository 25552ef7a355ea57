"""All that a solver keeps for one pattern: its engines, matrices, method and preconditioner."""

from collections.abc import Callable
from dataclasses import dataclass

from ..backends import Backend, float64_engine, open_engine
from ..krylov import METHODS, Method
from ..krylov.monitor import Ending, IterationControl
from ..matrix.ldu import LduMatrix
from ..matrix.snapshot import RowScanner, Snapshot
from ..preconditioners import PRECONDITIONERS, Preconditioner
from ..runtime import inputs
from ..runtime.inputs import Floats
from ..storage.stored import StoredMatrix
from .choice import choose_method, choose_preconditioner, require_available
from .equation import Equation

MAX_RESTART = 500  # its Hessenberg column must fit an engine's registers


@dataclass(frozen=True)
class Options:
    method: str
    preconditioner: str
    restart: int
    foreign: Callable[[StoredMatrix], Preconditioner] | None = None  # replaces `preconditioner`

    def __post_init__(self) -> None:
        inputs.require_choice("method", self.method, ("auto", *METHODS))
        inputs.require_choice("preconditioner", self.preconditioner, ("auto", *PRECONDITIONERS))
        inputs.require_count("restart", self.restart, least=1)
        if self.restart > MAX_RESTART:
            raise ValueError(f"restart is {self.restart}, but the limit is {MAX_RESTART}")


class Workspace:
    """On an engine without float64, the equation lives on the CPU beside it."""

    def __init__(self, A: LduMatrix, options: Options, backend: Backend) -> None:
        self.options, self.backend = options, backend
        self.engine = engine = open_engine(backend)
        require_available(options.preconditioner, engine)
        self._stored = StoredMatrix(engine, A)
        self._scanner = RowScanner(A.topology, engine.team)
        snapshot = self._scanner.scan(A)
        self.method = choose_method(options.method, snapshot)

        precise = float64_engine(engine)
        if precise is engine:
            self.equation = Equation(self._stored)
            self._x, self._r = self.equation.correction, self.equation.r
        else:
            self.equation = Equation(StoredMatrix(precise, A))
            self._x, self._r = (engine.vector_for(self._stored.matrix) for _ in range(2))

        self.preconditioner_name, self._rescale = "", 1.0
        self._methods: dict[str, Method] = {}
        self._load(snapshot)

    def fits(self, A: LduMatrix) -> bool:
        return self.equation.halo.ranks.all(self.is_whole and self._stored.fits(A))

    def refresh(self, A: LduMatrix) -> None:
        """Take new coefficients. If they are refused, the old ones stay."""
        snapshot = self._scanner.scan(A)
        self.method = choose_method(self.options.method, snapshot)
        self._load(snapshot)

    def _load(self, snapshot: Snapshot) -> None:
        self.is_whole = False  # until the end, which Ctrl-C may keep us from
        self.equation.refresh(snapshot)
        if self.equation.engine is not self.engine:
            # Not a power of two, so that float32 rounds every multiple of A alike.
            self._stored.load(snapshot, 1 / snapshot.magnitude)
            self._rescale = 1 / (snapshot.magnitude * snapshot.scale)
        # Once `auto` has paid for multigrid, it keeps it.
        name = choose_preconditioner(self.options.preconditioner, snapshot, self.engine)
        if is_new := self.preconditioner_name not in (name, "amg"):
            make = self.options.foreign or PRECONDITIONERS[name]
            self.preconditioner_name, self.preconditioner = name, make(self._stored)
        if self.preconditioner.refresh(snapshot) or is_new:
            for method in self._methods.values():
                method.M = self.preconditioner
                method.forget_programs()
        self.is_whole = True

    def correct(self, name: str, control: IterationControl) -> Ending:
        """Run a method on the equation's `r`, and leave its result in `correction`."""
        if name not in self._methods:
            arguments = self.preconditioner, self._x, self._r, self.options.restart
            self._methods[name] = METHODS[name](*arguments)
        engine, equation = self.engine, self.equation
        if equation.engine is engine:
            return self._methods[name].solve(control)
        r, correction = (each.data[: each.size] for each in (equation.r, equation.correction))
        engine.write(self._r, r)
        ending = self._methods[name].solve(control)
        engine.read_into(correction, self._x, scale=self._rescale)
        return ending

    def correction_so_far(self) -> Floats:
        return self._rescale * self.engine.read(self._x)
