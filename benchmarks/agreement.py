"""Tutorials at tight tolerances: OpenFOAM's own fields against those with every solve switched."""

import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from .foamcase import CONTROL, SOLUTION, Case, on_ranks, tutorials
from .table import Cell, Table
from .timing import Run

LIMIT = 1e-5  # of a field's range


class Agreement(NamedTuple):
    difference: float  # the largest, relative to its field's range
    field: str
    solvers: set[str]  # that the switched run's log names
    log: str


def agreement(run: Run) -> Iterator[Table]:
    from ldusolve.adapters.openfoam.build import build

    table = Table(
        "Agreement with OpenFOAM",
        f"{run.steps} steps of each tutorial with tolerances of 1e-12. A difference is the largest"
        f" in any field, relative to its range, and may be {LIMIT:g}.",
    )
    library = build()
    for name in run.foam_cases:
        for n_ranks in run.ranks:
            with tempfile.TemporaryDirectory() as scratch:
                found = compare(prepared(name, Path(scratch)), library, n_ranks, run.steps)
            row: dict[str, Cell] = {"case": name, "ranks": n_ranks, "field": found.field}
            table.rows.append(
                row | {"difference": found.difference, "solvers": " ".join(found.solvers)}
            )
            table.failed |= not found.difference <= LIMIT
    yield table


def prepared(name: str, scratch: Path) -> Case:
    case = Case.copy(tutorials() / name, scratch / "theirs")
    case.prepare()
    return case


def compare(theirs: Case, library: Path, n_ranks: int, steps: int, entries: str = "") -> Agreement:
    """`entries` go into each of the switched case's solvers."""
    theirs.append(
        CONTROL,
        f"adjustTimeStep no; stopAt nextWrite; writeControl timeStep; writeInterval {steps};"
        " writeFormat ascii; writePrecision 14; writeCompression off;",
    )
    theirs.substitute(SOLUTION, r"\b(tolerance|relTol|maxIter)\s+\S+;", "")
    tight = "tolerance 1e-12; relTol 0; maxIter 5000;"
    theirs.substitute(SOLUTION, r"\bsolver\s+\w+;", rf"\g<0> {tight}")
    theirs.decompose(n_ranks)
    ours = Case(Path(shutil.copytree(theirs.folder, theirs.folder.with_name("ours"))))
    ours.append(CONTROL, f'libs ({_libraries(ours)} "{library}");')
    ours.switch(entries)

    command = on_ranks(n_ranks, theirs.entry(CONTROL, "application"))
    _, log = theirs.run(*command), ours.run(*command)
    expected, found = theirs.last_fields(n_ranks), ours.last_fields(n_ranks)
    differences = {
        field: float(
            abs(found[field] - values).max() / max(np.ptp(values), 1e-5 * abs(values).max())
        )
        for field, values in expected.items()
        if values.any() and not field.startswith("grad")  # some of those are only noise
    }
    field = max(differences, key=differences.__getitem__)
    solvers = set(re.findall(r"(\w+):  Solving for", log)) - {"diagonal"}
    return Agreement(differences[field], field, solvers, log)


def _libraries(case: Case) -> str:
    listed = re.search(r"(?m)^libs\s*\(([^)]*)\)", (case.folder / CONTROL).read_text())
    return listed[1] if listed else ""
