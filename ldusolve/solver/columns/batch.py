"""Several solves side by side. Each is an ordinary one, and their passes run together."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import NamedTuple

from ...krylov.method import Recurrence
from ...krylov.monitor import Ending, IterationControl
from ...program.columns import WIDTH, Columns
from ...runtime.inputs import Floats
from ..auto.ladder import FACTORS
from ..auto.workspace import Workspace
from ..loop.driver import advance, drive, require_whole, solving
from ..loop.refinement import Passes
from ..loop.stopping import Criteria
from ..solution import Solution
from ..system.equation import Equation

MOST_CELLS = 4_000_000  # past which the columns' vectors would take several gigabytes


class Task(NamedTuple):
    criteria: Criteria
    b: Floats
    x0: Floats | None
    out: Floats


class _Seat:
    """A column's equation. Its passes run on the vectors of the workspace's own."""

    def __init__(self, own: Equation) -> None:
        self.equation = equation = own.twin()
        self.lend_r = own.engine.record(lambda k: k.assign(own.r, equation.r))
        self.take_back = own.engine.record(lambda k: k.assign(equation.correction, own.correction))


class Batch:
    """It serves one workspace, and keeps what the columns need."""

    def __init__(self) -> None:
        self._seats: list[_Seat] = []
        self._columns: Columns | None = None

    def solve(self, workspace: Workspace, tasks: Iterable[Task]) -> Iterator[Solution]:
        require_whole(workspace.is_whole)
        if not self._columns and workspace.n_cells <= MOST_CELLS:
            self._columns = workspace.engine.columns(workspace.n_cells)
        tasks = iter(tasks)
        while some := list(islice(tasks, WIDTH if self._columns else 1)):
            if self._is_worthwhile(workspace, len(some)):
                yield from self._side_by_side(workspace, some)
            else:
                yield from (drive(workspace, *task) for task in some)

    def _is_worthwhile(self, workspace: Workspace, count: int) -> bool:
        """GMRES and the factors do part of each iteration on the host."""
        return (
            bool(self._columns and count >= self._columns.least)
            and workspace.set_up.name not in FACTORS
            and isinstance(workspace.method(), Recurrence)
        )

    def _side_by_side(self, workspace: Workspace, tasks: list[Task]) -> list[Solution]:
        solves: list[Passes[Solution]] = []
        for column, task in enumerate(tasks):
            if column == len(self._seats):
                self._seats.append(_Seat(workspace.equation))
            self._seats[column].equation.follow(workspace.equation)
            solves.append(solving(workspace, self._seats[column].equation, *task))
        waiting: dict[int, IterationControl | None] = {}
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
            if controls := {column: control for column, control in waiting.items() if control}:
                for column, ending in self._run(workspace, controls).items():
                    resume(column, ending)
            else:  # all that are left want another rung, and take their turns at the ladder
                resume(min(waiting))
        return [solutions[column] for column in range(len(tasks))]

    def _run(
        self, workspace: Workspace, controls: dict[int, IterationControl]
    ) -> dict[int, Ending]:
        engine, method, columns = workspace.equation.engine, workspace.method(), self._columns
        endings: dict[int, Ending] = {}
        if not self._is_worthwhile(workspace, len(controls)):
            for column, control in controls.items():
                engine.run(self._seats[column].lend_r)
                endings[column] = workspace.run_method(control)
                engine.run(self._seats[column].take_back)
            return endings
        assert columns
        assert isinstance(method, Recurrence)
        for column in controls:
            engine.run(self._seats[column].lend_r)
            workspace.hand_in(method)
            columns.stash(method.r, column)
        endings = method.solve_columns(columns, controls)
        for column in controls:
            columns.unstash(method.x, column)
            workspace.hand_out(method)
            engine.run(self._seats[column].take_back)
        return endings
