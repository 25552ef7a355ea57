"""Tutorials at tight tolerances: OpenFOAM's own fields against those with every solve switched."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from ldusolve.adapters.openfoam.build import build
from ldusolve.adapters.openfoam.case import CONTROL, on_ranks
from ldusolve.adapters.openfoam.fields import Fields, largest_difference
from ldusolve.adapters.openfoam.switching import is_linear, solution_files, switch

from .foamcase import Case, tutorials
from .table import Cell, Table
from .timing import Run

LIMIT = 1e-5  # of a field's range
TUTORIALS = Path(__file__).with_name("tutorials.txt").read_text().split()

_TIGHT = "tolerance 1e-12; relTol 0; maxIter 5000;"
_OTHER = "solver PBiCGStab; preconditioner diagonal;"
_STEPS = 3


class Agreement(NamedTuple):
    difference: float  # the largest, relative to its field's range
    field: str
    solvers: set[str]  # that the switched run's log names
    log: str
    scatter: float | None  # between two of OpenFOAM's own solvers, if the difference is large

    @property
    def holds(self) -> bool:
        return self.solvers == {"ldusolve"} and self.difference <= max(
            LIMIT, 10 * (self.scatter or 0)
        )


def agreement(run: Run) -> Iterator[Table]:
    table = Table(
        "Agreement with OpenFOAM",
        f"{_STEPS} steps of each tutorial with tolerances of 1e-12, and upwind for limitedLinear."
        " A difference is the largest in any field, relative to its range, and may be"
        f" {LIMIT:g}. A case that is more sensitive may differ by ten times the scatter between"
        " two of OpenFOAM's own solvers.",
    )
    build()
    for name in run.foam_cases or TUTORIALS:
        for n_ranks in run.ranks:
            with tempfile.TemporaryDirectory() as scratch:
                found = compare(prepared(name, Path(scratch)), n_ranks, _STEPS)
            row: dict[str, Cell] = {"case": name, "ranks": n_ranks, "field": found.field}
            row |= {"difference": found.difference, "scatter": found.scatter or ""}
            table.rows.append(row | {"solvers": " ".join(sorted(found.solvers))})
            table.failed |= not found.holds
    yield table


def prepared(name: str, scratch: Path) -> Case:
    case = Case.copy(tutorials() / name, scratch / "original")
    case.prepare()
    # A limiter turns the rounding noise of a fluid at rest into differences of its own.
    case.substitute("system/fvSchemes", r"\blimitedLinearV? [\d.]+", "upwind")
    return case


def compare(case: Case, n_ranks: int, steps: int, backend: str | None = None) -> Agreement:
    case.append(
        CONTROL,
        f"adjustTimeStep no; stopAt nextWrite; writeControl timeStep; writeInterval {steps};"
        " writeFormat ascii; writePrecision 14; writeCompression off;",
    )
    _add_to_solvers(case, _TIGHT)
    case.decompose(n_ranks)
    ours, others = _twin(case, "ours"), _twin(case, "others")
    switch(ours, ["all"], backend)

    expected, _ = _run(case, n_ranks)
    fields, log = _run(ours, n_ranks)
    (difference, field), scatter = largest_difference(expected, fields), None
    if not field:
        raise ValueError("the run wrote no field to compare")
    if difference > LIMIT:
        _add_to_solvers(others, _OTHER)
        scatter = largest_difference(expected, _run(others, n_ranks)[0])[0]
    solvers = set(re.findall(r"(\w+):  Solving for", log)) - {"diagonal"}
    return Agreement(difference, field, solvers, log, scatter)


def _add_to_solvers(case: Case, entries: str) -> None:
    for file in solution_files(case):
        solvers = case.expanded(file).find("solvers")
        keys = [each.key for each in solvers.entries if is_linear(each)] if solvers else []
        case.append(file, f"solvers {{ {' '.join(f'{key} {{ {entries} }}' for key in keys)} }}")


def _twin(case: Case, name: str) -> Case:
    return Case(Path(shutil.copytree(case.folder, case.folder.with_name(name), symlinks=True)))


def _run(case: Case, n_ranks: int) -> tuple[Fields, str]:
    log = case.run(*on_ranks(n_ranks, case.entry(CONTROL, "application")))
    return case.last_fields(n_ranks), log
