"""All that a solver keeps for one pattern, and how it takes the next matrix."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..backends import Backend, float64_engine, open_engine
from ..matrix.changes import ChangeDetector, Changes
from ..matrix.ldu import LduMatrix, epsilon_of
from ..matrix.matrix_free import Probed, UserOperator
from ..matrix.null_vector import Solve
from ..matrix.snapshot import Snapshot
from ..preconditioners import Demands
from ..runtime.team import Team
from .auto.choice import choose_method, require_available, require_symmetric
from .auto.options import Options
from .auto.set_up import SetUp
from .auto.strategy import Strategy
from .columns.batch import Batch
from .loop.driver import Driver, Task
from .solution import Solution
from .system.assembled import AssembledEquation
from .system.matrix import HeldMatrix
from .system.matrix_free import MatrixFreeEquation


class Operands(NamedTuple):
    """This rank's part of what the caller gave."""

    A: LduMatrix | UserOperator
    approximation: LduMatrix | None = None

    def require_fit(self, options: Options) -> None:
        n, M = self.A.shape[0], options.operator
        for name, other in ("approximation", self.approximation), (M and M.name, M):
            if other is not None and (m := other.shape[0]) != n:
                raise ValueError(f"{name} has shape {m, m}, but A has shape {n, n}")


class Workspace:
    """On an engine without float64, the equation lives on the CPU beside it."""

    def __init__(
        self, operands: Operands, options: Options, backend: Backend, solve: Solve,
        original: SetUp | None = None, *, is_transposed: bool = False,
    ) -> None:  # fmt: skip
        """`solve` finds left null vectors. `original` is the set-up of the transposed system."""
        operands.require_fit(options)
        (A, P), engine = operands, open_engine(backend)
        self.options, self.backend, self.engine = options, backend, engine
        self.solve_auxiliary = solve
        self.has_approximation, float64 = P is not None, float64_engine(engine)
        if P is None and isinstance(A, UserOperator):
            options, P = _without_entries(options), LduMatrix([], [], np.ones(A.n_cells), [])
        source = A if P is None else P
        assert isinstance(source, LduMatrix)
        require_available(options.preconditioner, source, engine)
        held = HeldMatrix(
            source, engine, float64, options.unknowns, needs_diagonal=options.needs_diagonal
        )
        self.equation: AssembledEquation | MatrixFreeEquation
        if isinstance(A, UserOperator):
            self.equation = MatrixFreeEquation(held)
        else:
            own = held if P is None else HeldMatrix(A, engine, float64, options.unknowns)
            self.equation = AssembledEquation(own, solve)
        is_auto = options.preconditioner == "auto"
        demands = Demands(bounded=is_auto, operator=options.operator, transposed=is_transposed)
        self.set_up = SetUp(held, options.preconditioner, demands, original)
        self.strategy = Strategy(self.equation, self.set_up, options, approximates=P is not None)
        self.driver, self._batch = Driver(self.strategy, backend.name), Batch()
        self._detector, self._changes = ChangeDetector(engine.team), Changes.ALL
        self._suits_cg = True  # `A` does, where it is not the set-up's matrix
        self.loads = 0  # of a matrix, so far
        self.refresh(Operands(A, P))

    @property
    def n_cells(self) -> int:
        return self.equation.x.size

    @property
    def team(self) -> Team:
        return self.engine.team

    @property
    def is_ready(self) -> bool:
        return self.driver.is_loaded and self.strategy.is_ready

    def fits(self, operands: Operands) -> bool:
        """Whether `refresh` can take them. It is collective."""
        (A, P), equation = operands, self.equation
        if isinstance(equation, AssembledEquation):
            fits = isinstance(A, LduMatrix) and equation.matrix.stored.fits(A)
        else:
            fits = isinstance(A, UserOperator) and A.n_cells == self.n_cells
        if P is not None:
            fits = fits and self.has_approximation and self.set_up.matrix.stored.fits(P)
        return equation.halo.ranks.all(fits and self.is_ready)

    def refresh(self, operands: Operands, changes: Changes | None = None) -> None:
        """Take new coefficients. If they are refused, the old ones stay.

        `changes` are those of `A` since the last call, if the caller knows them.
        """
        (A, P), strategy = operands, self.strategy
        earlier, self._changes = self._changes, Changes.ALL  # if it is refused, or interrupted
        if isinstance(A, UserOperator):
            changes, is_same = Changes.ALL, False
        else:
            changes = earlier | (self._detector.since_last(A) if changes is None else changes)
            is_same = not changes and P is None and epsilon_of(A) == self.equation.epsilon
        if not is_same or (strategy.preconditioner.is_stale and not strategy.approximates):
            self._load(operands, changes)
        self._changes = Changes.NONE

    def _load(self, operands: Operands, changes: Changes) -> None:
        (A, P), equation, strategy = operands, self.equation, self.strategy
        source = None if P is None else self._scan_approximation(P)
        if isinstance(equation, MatrixFreeEquation):
            assert isinstance(A, UserOperator)
            probed = Probed(A)
            self.driver.is_loaded, suits_cg = False, probed.is_symmetric
            equation.refresh(probed)
        else:
            assert isinstance(A, LduMatrix)
            snapshot = equation.matrix.scan(A, changes)
            if self.options.method == "cg":
                require_symmetric(snapshot)
            self.driver.is_loaded, suits_cg = False, True
            equation.matrix.load(snapshot, changes)
            equation.refresh(snapshot)
            if strategy.approximates:
                suits_cg = equation.is_symmetric and choose_method(snapshot).name == "cg"
                if source and equation.matrix.has_constraints:
                    source = replace(source, system=snapshot)
            else:
                source = snapshot
        self.loads += 1
        self.driver.refresh()
        if source and strategy.approximates:
            self.set_up.matrix.load(source)
        if source or suits_cg != self._suits_cg:
            strategy.refresh(source, suits_cg=suits_cg)
        self._suits_cg, self.driver.is_loaded = suits_cg, True
        self.engine.start()

    def _scan_approximation(self, P: LduMatrix) -> Snapshot:
        scanner = self.set_up.matrix.scanner
        scanner.caps = isinstance(self.equation, AssembledEquation)  # an operator's are not capped
        try:
            return scanner.scan(P)
        except ValueError as error:
            raise ValueError(f"in the approximation: {error}") from None

    def approximation(self) -> LduMatrix | None:
        return self.set_up.matrix.read() if self.has_approximation else None

    def operands(self) -> Operands:
        """As they were last given."""
        own = self.equation
        A = own.given if isinstance(own, MatrixFreeEquation) else own.matrix.read()
        return Operands(A, self.approximation())

    def solve(self, tasks: Iterable[Task]) -> Iterator[Solution]:
        return self._batch.solve(self.driver, tasks)

    def describe(self) -> str:
        method, source = self.strategy.ladder.rung.method, " of the approximation"
        size = self.equation.matrix.block_size
        own = size // (1 + (is_complex := self.equation.matrix.is_complex))
        blocks = f" with {own}×{own} blocks" * (own > 1) + ", complex" * is_complex
        title = (
            f"Solver for {self.equation.halo.total // size:,} cells{blocks}: {method} with"
            f" {self.set_up.name}{source * self.has_approximation} on {self.backend}"
        )
        return "\n".join([title, *self.set_up.preconditioner.describe()])


def _without_entries(options: Options) -> Options:
    """For an operator with no approximation, the identity stands in as one."""
    if options.operator:
        return options
    if options.preconditioner not in ("auto", "none"):
        raise ValueError(
            f"the preconditioner {options.preconditioner!r} needs entries, but A is a"
            " LinearOperator. Build it from a matrix like A: pass that as approximation=, or"
            " to aspreconditioner"
        )
    return replace(options, preconditioner="none")
