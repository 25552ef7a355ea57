"""What `ldusolve openfoam try` shows."""

import argparse
import math
import shlex
from functools import partial

from rich.console import Console
from rich.progress import BarColumn, Progress, TimeElapsedColumn
from rich.table import Table

from ..adapters.openfoam.case import Case
from ..adapters.openfoam.switching import RECORD
from ..adapters.openfoam.trial import WARM_UP, Setting, Timing, Trial, settings

_CLEAR_GAIN = 1.05  # below which a few steps can't tell a gain from noise


def run(case: Case, arguments: argparse.Namespace) -> int:
    tried, timings, failures = settings(), {}, []
    errors, columns = Console(stderr=True), ("{task.description}", BarColumn(), TimeElapsedColumn())
    bar = Progress(*columns, console=errors, transient=True, disable=not errors.is_terminal)
    with bar, case.stand_in() as copy:
        each = WARM_UP + arguments.steps + 1
        task = bar.add_task("Copying the case", total=each * (1 + len(tried)))
        trial = Trial(case, copy, arguments.steps, arguments.ranks)
        bar.update(task, description="Running OpenFOAM's solvers")
        native = trial.run(None, partial(bar.advance, task))
        for number, setting in enumerate(tried):
            bar.update(task, description=f"Running {_name(setting)}", completed=each * (1 + number))
            try:
                timings[number] = trial.run(setting, partial(bar.advance, task))
            except ValueError as error:
                failures.append(f"Not run with {_name(setting)}: {' '.join(str(error).split())}")

    ranks = f"{trial.n_ranks} ranks" if trial.n_ranks > 1 else "one rank"
    print(f"From time {trial.start} on {ranks}: {WARM_UP} steps to start, {native.steps} timed.\n")
    _tabulate(native, [(tried[number], timing) for number, timing in timings.items()])
    print("", *failures, sep="\n")
    if not timings:
        return 1
    best = min(timings, key=lambda number: timings[number].step)
    verdict, pays = _verdict(native, timings[best], trial.steps_of_the_run)
    print(verdict)
    command = ["ldusolve", "openfoam", "switch", _as_argument(str(arguments.case))]
    if (case.folder / RECORD).exists():
        print(f"\n    {shlex.join([*command, '--undo'])}", end="" if pays else "\n")
    if pays:
        print(f"\n    {shlex.join([*command, *_flags(tried[best])])}")
    return 0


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
