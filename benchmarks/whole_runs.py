"""Whole OpenFOAM runs, with its own solvers and with every field sent to the plug-in."""

import re
import shutil
import statistics
from collections.abc import Iterator
from pathlib import Path

from ldusolve.adapters.openfoam.case import CONTROL, SOLUTION, on_ranks

from .foamcase import Case, tutorials
from .table import Table
from .timing import Run

_SKIPPED = 2  # steps, which hold Python's start and the set-up


def whole_runs(run: Run) -> Iterator[Table]:
    from ldusolve.adapters.openfoam.build import build
    from ldusolve.adapters.openfoam.warm import compile_kernels

    table = Table(
        "Whole OpenFOAM runs",
        f"Wall time for each of {run.steps} steps but the first {_SKIPPED}, with the case's own"
        " tolerances. Medians of runs that take turns. The speed-up is over OpenFOAM's solvers,"
        " with GAMG for the cavity's pressure. Meshes are kept in the output folder.",
    )
    build()
    compile_kernels()
    backends = ["native", *(backend.name for backend in run.backends_for(2**31))]
    for name in run.foam_cases or ["cavity:40"]:
        for n_ranks in run.ranks:
            case = meshed(name, n_ranks, run.output)
            rounds = [
                [_time(case, n_ranks, run.steps, backend) for backend in backends]
                for _ in range(run.rounds)
            ]
            medians = [
                [statistics.median(times) for times in zip(*runs, strict=True)]
                for runs in zip(*rounds, strict=True)
            ]
            for backend, (start, step) in zip(backends, medians, strict=True):
                times = {"ms a step": 1e3 * step, "speed-up": medians[0][1] / step}
                row = {"case": name, "ranks": n_ranks, "solvers": backend, **times}
                table.rows.append(row | {"first steps s": start})
    yield table


def meshed(name: str, n_ranks: int, output: Path) -> Case:
    """`cavity:M`, `bike:R`, or the path of a tutorial that blockMesh meshes, with `:R` or not."""
    folder = output / f"{re.sub(r'[^A-Za-z0-9.]+', '-', name)}-on-{n_ranks}"
    if not folder.exists():
        kind, _, size = name.partition(":")
        shutil.rmtree(unfinished := output / f"{folder.name}-unfinished", ignore_errors=True)
        tutorial, mesh = _KINDS.get(kind, (kind, _blocks))
        mesh(Case.copy(tutorials() / tutorial, unfinished), float(size or 1), n_ranks)
        unfinished.rename(folder)
    return Case(folder)


def _refine(case: Case, factor: float) -> None:
    def finer(block: re.Match[str]) -> str:
        counts = (
            count if count == "1" else round(factor * int(count)) for count in block[2].split()
        )
        return f"{block[1]}({' '.join(map(str, counts))})"

    path = case.folder / "system/blockMeshDict"
    path.write_text(re.sub(r"(hex\s*\([^)]*\)\s*)\(([\d ]+)\)", finer, path.read_text()))


def _blocks(case: Case, refinement: float, n_ranks: int) -> None:
    _refine(case, refinement)
    case.append(CONTROL, f"deltaT {float(case.entry(CONTROL, 'deltaT')) / refinement};")
    case.run("blockMesh")
    if (case.folder / "system/setFieldsDict").exists():
        case.run("setFields")
    case.decompose(n_ranks)


def _cavity(case: Case, side: float, n_ranks: int) -> None:
    """A lid-driven cube of side³ cells, at Re = 1000 and a Courant number of 0.5."""
    blocks = "system/blockMeshDict"
    case.substitute(blocks, r"\(20 20 1\)", f"({' '.join([str(round(side))] * 3)})")
    case.substitute(blocks, r" 0\.1\)", " 1)")
    for file, wall in (blocks, "wall"), ("0/U", "noSlip"), ("0/p", "zeroGradient"):
        case.substitute(file, r"\bempty;", f"{wall};")
    case.append("constant/transportProperties", "nu 1e-4;")
    case.append(CONTROL, f"deltaT {0.05 / side}; writeFormat binary;")
    case.substitute(SOLUTION, r"PCG;\s+preconditioner\s+DIC;", "GAMG; smoother GaussSeidel;")
    case.run("blockMesh")
    case.decompose(n_ranks)


def _bike(case: Case, refinement: float, n_ranks: int) -> None:
    """The motorBike tutorial, with its background mesh that much finer."""
    shutil.rmtree(case.folder / "0")
    (surfaces := case.folder / "constant/triSurface").mkdir(exist_ok=True)
    shutil.copy(tutorials() / "resources/geometry/motorBike.obj.gz", surfaces)
    _refine(case, refinement)
    case.substitute("system/snappyHexMeshDict", r"(maxGlobalCells) \d+", r"\1 100000000")
    case.run("surfaceFeatureExtract")
    case.run("blockMesh")
    case.decompose(n_ranks)
    case.run(*on_ranks(n_ranks, "snappyHexMesh", "-overwrite"))
    case.restore_fields()
    case.run(*on_ranks(n_ranks, "potentialFoam", "-writephi"))


_KINDS = {
    "cavity": ("incompressible/icoFoam/cavity/cavity", _cavity),
    "bike": ("incompressible/simpleFoam/motorBike", _bike),
}


def _time(case: Case, n_ranks: int, steps: int, backend: str) -> tuple[float, float]:
    """The seconds of the first steps, and of each later one."""
    end = (steps + 1) * float(case.entry(CONTROL, "deltaT"))
    with case.edited():
        case.append(CONTROL, f"endTime {end}; adjustTimeStep no; writeInterval 1000000000;")
        if backend != "native":
            case.append(CONTROL, "libs (ldusolveFoam);")
            case.switch(f"backend {backend};")
        lines = [*case.timed(*on_ranks(n_ranks, case.entry(CONTROL, "application")))]
    first, *_, last = starts = [moment for moment, line in lines if line.startswith("Time = ")]
    return starts[_SKIPPED] - first, (last - starts[_SKIPPED]) / (len(starts) - 1 - _SKIPPED)
