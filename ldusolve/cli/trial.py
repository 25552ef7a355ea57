"""What `ldusolve openfoam try` shows."""

import argparse
import math
import shlex
import statistics
import sys
from collections.abc import Callable

from rich.console import Console
from rich.progress import BarColumn, Progress, TimeElapsedColumn
from rich.table import Table

from ..adapters.openfoam.case import Case
from ..adapters.openfoam.switching import RECORD
from ..adapters.openfoam.trial import TIGHT_STEPS, WARM_UP, Setting, Timing, Trial, settings

_CLEAR_GAIN = 1.05  # below which a few steps can't tell a gain from noise
_CLOSE = 1.15  # times either side of that, within which one timing may mislead
_REPEATS = 2
_NOTABLE = 0.01  # of a field's range: a difference that calls for an explanation


class _Progress:
    """A bar on a terminal, and else a line for each stage and step."""

    def __init__(self, steps: int) -> None:
        console, columns = (
            Console(stderr=True),
            ("{task.description}", BarColumn(), TimeElapsedColumn()),
        )
        self.bar = Progress(
            *columns, console=console, transient=True, disable=not console.is_terminal
        )
        self._task, self._steps, self._done = self.bar.add_task("", total=steps), steps, 0

    def begin(self, stage: str) -> Callable[[], None]:
        """Returns what to call at each step."""
        self._done = 0
        self.bar.update(self._task, description=stage, completed=0)
        self._log(stage)
        return self._step

    def _step(self) -> None:
        self._done += 1
        self.bar.advance(self._task)
        self._log(f"    step {self._done} of {self._steps}")

    def _log(self, line: str) -> None:
        if self.bar.disable:
            print(line, file=sys.stderr, flush=True)


def run(case: Case, arguments: argparse.Namespace) -> int:
    tried, timings, remarks = settings(), {}, []
    progress = _Progress(WARM_UP + arguments.steps + 1)
    with progress.bar, case.stand_in() as copy:

        def timed(setting: Setting | None, again: str = "") -> Timing:
            name = _name(setting) if setting else "OpenFOAM's solvers"
            return trial.run(setting, progress.begin(f"Running {name}{again}"))

        progress.begin("Copying the case")
        trial = Trial(case, copy, arguments.steps, arguments.ranks)
        native = timed(None)
        for number, setting in enumerate(tried):
            try:
                timings[number] = timed(setting)
            except ValueError as error:
                remarks.append(f"Not run with {_name(setting)}: {' '.join(str(error).split())}")
        best = min(timings, key=lambda number: timings[number].step, default=0)
        if timings and _is_close(native, timings[best]):
            pairs = [(timed(None, " again"), timed(tried[best], " again")) for _ in range(_REPEATS)]
            native, timings[best] = map(_median, zip((native, timings[best]), *pairs, strict=True))
            remarks.append(
                f"It was close, so the times of OpenFOAM's own and of {_name(tried[best])} are"
                f" medians of {1 + _REPEATS} runs."
            )
        worst = max(timings, key=lambda number: timings[number].difference, default=0)
        if timings and timings[worst].difference > _NOTABLE:
            progress.begin(f"Running {TIGHT_STEPS} steps at tight tolerances")
            remarks.append(_explain_difference(trial, tried[worst]))

    ranks = f"{trial.n_ranks} ranks" if trial.n_ranks > 1 else "one rank"
    print(f"From time {trial.start} on {ranks}: {WARM_UP} steps to start, {native.steps} timed.\n")
    _tabulate(native, [(tried[number], timing) for number, timing in timings.items()])
    print("", *remarks, sep="\n")
    if not timings:
        return 1
    verdict, pays = _verdict(native, timings[best], trial.steps_of_the_run)
    print(verdict)
    command = ["ldusolve", "openfoam", "switch", _as_argument(str(arguments.case))]
    if (case.folder / RECORD).exists():
        print(f"\n    {shlex.join([*command, '--undo'])}", end="" if pays else "\n")
    if pays:
        print(f"\n    {shlex.join([*command, *_flags(tried[best])])}")
    return 0


def _is_close(native: Timing, best: Timing) -> bool:
    return _CLEAR_GAIN / _CLOSE < native.step / best.step < _CLEAR_GAIN * _CLOSE


def _median(timings: tuple[Timing, ...]) -> Timing:
    start = statistics.median(each.start for each in timings)
    return timings[0]._replace(start=start, step=statistics.median(each.step for each in timings))


def _explain_difference(trial: Trial, setting: Setting) -> str:
    try:
        difference, field = trial.tight_difference(setting)
    except ValueError as error:
        return f"A run at tight tolerances failed: {' '.join(str(error).split())}"
    found = f"After {TIGHT_STEPS} steps at tight tolerances, the fields differ by {difference:.0e}"
    if difference <= _NOTABLE / 10:
        return f"{found}. So the larger difference comes from the case's own tolerances."
    return (
        f"{found}, in {field}. So the case's tolerances are not the only cause: it may amplify"
        " rounding, as limiters and particles do. Compare two of OpenFOAM's own solvers on it."
    )


def _as_argument(path: str) -> str:
    return f"./{path}" if path.startswith("-") else path


def _name(setting: Setting) -> str:
    return (
        f"{'all fields' if setting.fields else 'pressures'}, {'GPU' if setting.backend else 'CPU'}"
    )


def _flags(setting: Setting) -> list[str]:
    fields = ["--fields", *setting.fields] if setting.fields else []
    return [*fields, *(["--backend", setting.backend] if setting.backend else [])]


def _tabulate(native: Timing, timings: list[tuple[Setting, Timing]]) -> None:
    table = Table("Solvers", box=None)
    for title in (
        "Start, s",
        "ms a step",
        "Speed-up",
        "Iterations\np + others",
        "Largest\ndifference",
    ):
        table.add_column(title, justify="right")
    for name, timing in [("OpenFOAM's own", native), *((_name(s), t) for s, t in timings)]:
        table.add_row(
            name, f"{timing.start:.1f}", f"{1e3 * timing.step:.1f}",
            f"{native.step / timing.step:.2f}",
            f"{timing.pressure_iterations:.0f} + {timing.other_iterations:.0f}",
            f"{timing.difference:.0e} in {timing.field}" if timing.field else "",
        )  # fmt: skip
    Console(markup=False, highlight=False, emoji=False).print(table)
    print("\nIterations are a step's. A difference is relative to its field's range.")


def _verdict(native: Timing, best: Timing, steps_of_the_run: int | None) -> tuple[str, bool]:
    """And whether switching pays."""
    gain = native.step / best.step
    if not native.pressure_iterations + native.other_iterations:
        return "No solve iterated in these steps, so they tell nothing. Try a later time.", False
    if gain < 1:
        return "OpenFOAM's own solvers are faster on this case. Keep them.", False
    if gain < _CLEAR_GAIN:
        return "OpenFOAM's own solvers are about as fast on this case. Keep them.", False
    repaid = WARM_UP + max(math.ceil((best.start - native.start) / (native.step - best.step)), 0)
    found = f"A step is {gain:.2f} times as fast, which repays the start after {repaid} steps"
    if steps_of_the_run and steps_of_the_run < repaid:
        return f"{found}. This run has {steps_of_the_run}, so OpenFOAM's own are faster.", False
    return f"{found}. To switch:", True
