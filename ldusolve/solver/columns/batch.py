"""Several solves side by side. Each is an ordinary one, and their passes run together."""

from collections.abc import Iterable, Iterator
from itertools import islice

from ...krylov.method import Recurrence
from ...krylov.monitor import Ending, IterationControl
from ...matrix.snapshot import Regularity
from ...program.columns import WIDTH, Columns
from ..auto.ladder import Standing
from ..auto.strategy import Strategy
from ..loop.driver import Driver, Task, advance
from ..loop.refinement import Passes, Pause
from ..solution import Solution
from ..system.assembled import AssembledEquation

MOST_CELLS = 4_000_000  # past which the columns' vectors would take several gigabytes


class _Column:
    """A column's equation. Its passes run on the vectors of the strategy's own."""

    def __init__(self, own: AssembledEquation) -> None:
        self.equation = equation = own.twin()
        self.lend_r = own.engine.record(lambda k: k.assign(own.r, equation.r))
        self.take_back = own.engine.record(lambda k: k.assign(equation.correction, own.correction))


class Batch:
    """It serves one driver, and keeps what the columns need."""

    def __init__(self) -> None:
        self._held: list[_Column] = []
        self._columns: Columns | None = None

    def solve(self, driver: Driver, tasks: Iterable[Task]) -> Iterator[Solution]:
        strategy, tasks, size = driver.strategy, iter(tasks), driver.strategy.equation.x.size
        driver.prepare()
        held = strategy.equation.matrix, strategy.set_up.matrix
        is_scalar = all(each.block_size == 1 for each in held)
        if not self._columns and size <= MOST_CELLS and is_scalar:
            self._columns = strategy.set_up.matrix.stored.engine.columns(size)
        if _may_climb(strategy):  # one column finds the rung for all
            yield from (driver.solve(task) for task in islice(tasks, 1))
        while some := list(islice(tasks, WIDTH if self._columns else 1)):
            driver.prepare()
            if self._is_worthwhile(strategy, len(some)):
                yield from self._side_by_side(driver, some)
            else:
                yield from (driver.solve(task) for task in some)

    def _is_worthwhile(self, strategy: Strategy, count: int) -> bool:
        """GMRES does part of each iteration on the host, as some operators do."""
        if not self._columns or count < self._columns.least:
            return False
        method = strategy.method()
        has_columns = method.M.has_columns and not (method.A.on_host or method.M.on_host)
        return isinstance(method, Recurrence) and has_columns

    def _side_by_side(self, driver: Driver, tasks: list[Task]) -> list[Solution]:
        own, solves = driver.strategy.equation, list[Passes[Solution]]()
        assert isinstance(own, AssembledEquation)
        self._held += [_Column(own) for _ in tasks[len(self._held) :]]
        for held, task in zip(self._held, tasks, strict=False):
            held.equation.follow(own)
            solves.append(driver.passes(held.equation, task))
        waiting: dict[int, IterationControl | Pause] = {}
        solutions: dict[int, Solution] = {}

        def resume(column: int, ending: Ending | None = None) -> None:
            step = advance(solves[column], ending)
            if isinstance(step, Solution):
                solutions[column] = step
                waiting.pop(column, None)
            else:
                waiting[column] = step

        for column in range(len(tasks)):
            resume(column)
        while waiting:
            controls = {n: step for n, step in waiting.items() if not isinstance(step, Pause)}
            if queued := [column for column, step in waiting.items() if step is Pause.WAIT]:
                for column in queued:
                    resume(column)
            elif controls:
                for column, ending in self._run(driver.strategy, controls).items():
                    resume(column, ending)
            else:  # all that are left want another rung: the first climbs, and the rest follow
                for column in list(waiting):
                    resume(column)
        return [solutions[column] for column in range(len(tasks))]

    def _run(self, strategy: Strategy, controls: dict[int, IterationControl]) -> dict[int, Ending]:
        engine, method, columns = strategy.equation.engine, strategy.method(), self._columns
        endings: dict[int, Ending] = {}
        if not self._is_worthwhile(strategy, len(controls)):
            for column, control in controls.items():
                engine.run(self._held[column].lend_r)
                endings[column] = strategy.run_pass(control)
                engine.run(self._held[column].take_back)
            return endings
        assert columns
        assert isinstance(method, Recurrence)
        for column in controls:
            engine.run(self._held[column].lend_r)
            strategy.copy_in(method)
            columns.stash(method.r, column)
        endings = method.solve_columns(columns, controls)
        for column in controls:
            columns.unstash(method.x, column)
            strategy.copy_out(method)
            engine.run(self._held[column].take_back)
        return endings


def _may_climb(strategy: Strategy) -> bool:
    """The first rung seldom fails on a diagonally dominant matrix."""
    is_untried = strategy.ladder.standing is Standing.UNTRIED and strategy.has_fallback
    return is_untried and strategy.regularity is not Regularity.DOMINANT
