"""ldusolve inside OpenFOAM and FiPy, against their own solvers."""

import re
import shutil
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from .foamcase import Case
from .table import Table
from .timing import METHOD, Run, race
from .whole_runs import meshed

_STEPS = 30
_PLUG_IN = "solvers { p { solver ldusolve; backend serial; } }"


def openfoam(run: Run) -> Iterator[Table]:
    from ldusolve.adapters.openfoam.build import build

    table = Table(
        "Inside OpenFOAM",
        f"{_STEPS} steps of the motorBike tutorial on one core, with its tolerances. Pressure"
        " time is from OpenFOAM's profiler. The first step holds Python's start and the set-up, and"
        " is timed in a run of its own. The mesh is made once, and kept in the output folder.",
    )
    mesh = meshed("bike:1", 1, run.output).folder
    build()
    _simulate(mesh, 1, _PLUG_IN)  # compiles the kernels
    for name, entries in ("GAMG", ""), ("ldusolve", _PLUG_IN):
        first, _ = _simulate(mesh, 1, entries)
        pressure, whole = _simulate(mesh, _STEPS, entries)
        times = {"pressure s": pressure, "without the first step s": pressure - first}
        table.rows.append({"solver": name, **times, "whole run s": whole})
    theirs, ours = table.rows
    ratios = {key: float(ours[key]) / float(theirs[key]) for key in list(ours)[1:]}
    table.rows.append({"solver": "ldusolve / GAMG", **ratios})
    yield table


def _simulate(mesh: Path, steps: int, entries: str) -> tuple[float, float]:
    """The seconds in pressure solves, and in the whole application."""
    with tempfile.TemporaryDirectory() as scratch:
        case = Case(Path(shutil.copytree(mesh, Path(scratch, "case"))))
        case.append("system/fvSolution", entries)
        controls = f"endTime {steps}; writeInterval {steps}; profiling {{ active true; }}"
        case.append("system/controlDict", controls + " libs (ldusolveFoam);" * bool(entries))
        start = time.perf_counter()
        case.run("simpleFoam")
        whole = time.perf_counter() - start
        profile = (case.folder / f"{steps}/uniform/profiling").read_text()
    pressure = re.findall(r'"lduMatrix::solver\.p";[^}]*?totalTime\s+(\S+);', profile)
    if not pressure:
        raise ValueError("OpenFOAM's profile holds no pressure solves")
    return sum(map(float, pressure)), whole


def fipy(run: Run) -> Iterator[Table]:
    from fipy import CellVariable, DiffusionTerm, Grid3D
    from fipy.solvers import scipy as theirs

    from ldusolve.adapters.fipy import LduSolver

    table = Table(
        "Inside FiPy",
        "Steady diffusion with a source on 80³ cells, to a relative residual of 1e-8: the linear"
        " solve with its set-up, on the system that FiPy assembled. FiPy's LU solver and its"
        f" Jacobi preconditioner are left out, being far slower. {METHOD}",
    )
    mesh = Grid3D(nx=80, ny=80, nz=80)
    variable = CellVariable(mesh)
    variable.constrain(0, mesh.facesLeft)
    variable.constrain(1, mesh.facesRight)
    equation = DiffusionTerm() + CellVariable(
        mesh, value=np.random.default_rng(0).random(80**3) / 6400
    )
    equation.cacheMatrix()
    equation.cacheRHSvector()
    equation.solve(variable, solver=LduSolver())
    L, b = equation.matrix.matrix, np.asarray(equation.RHSvector)

    makers: dict[str, Any] = {"LduSolver": LduSolver}
    for name in "LinearPCGSolver", "LinearBicgstabSolver", "LinearCGSSolver":
        makers[name] = partial(getattr(theirs, name), tolerance=1e-8, iterations=800, precon=None)
    residuals = {}

    def solve(name: str) -> None:
        x = makers[name]()._solve_(L, np.zeros(len(b)), b)
        residuals[name] = float(np.linalg.norm(b - L @ x) / np.linalg.norm(b))

    seconds = race({name: partial(solve, name) for name in makers}, run.rounds)
    for name, own in seconds.items():
        ratio = own / seconds["LduSolver"]
        table.rows.append({"solver": name, "residual": residuals[name], "times ours": ratio})
    yield table
