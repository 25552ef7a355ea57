"""Runs a few steps of a case's copy, with OpenFOAM's solvers and with each promising setting."""

import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import NamedTuple

from . import dictionary, layout, switching
from .case import CONTROL, Case, on_ranks, times
from .fields import Fields, largest_difference

WARM_UP = 2  # steps, which hold Python's start and the set-up
TIGHT_STEPS = 2

_TIGHT = "{ tolerance 1e-12; relTol 0; maxIter 5000; }"
_ACTIVE_FUNCTIONS = (  # the rest only report, or wait for another program
    "scalarTransport", "energyTransport", "electricPotential", "setFlow", "limitFields",
    "setTimeStep",
)  # fmt: skip
_STEP = re.compile(r"(Time|Iteration)( =|:) +[-\d]")
_SOLVE = re.compile(r"(?m)Solving for (\S+), .* No Iterations (\d+)")
_OUTPUT = re.compile(r"processors?\d.*|postProcessing|VTK|log(\..*|s)?")


class Setting(NamedTuple):
    """The arguments of `switch`."""

    fields: list[str] | None
    backend: str | None


class Timing(NamedTuple):
    start: float  # seconds up to the first timed step
    step: float  # seconds
    pressure_iterations: float  # a step
    other_iterations: float
    steps: int = 0  # that were timed
    difference: float = 0.0  # from OpenFOAM's own fields, relative to the range of
    field: str = ""


def settings() -> list[Setting]:
    from ...backends.gpu.adapters import list_adapters

    has_gpu = any(adapter.info["adapter_type"] != "CPU" for adapter in list_adapters())
    backends = [None, "gpu"] if has_gpu else [None]
    return [Setting(fields, backend) for backend in backends for fields in (None, ["all"])]


class Trial:
    """`copy` is an empty case. It is filled from `case`, which is only read."""

    def __init__(self, case: Case, copy: Case, steps: int, n_ranks: int | None) -> None:
        self._copy = copy
        self.n_ranks = n_ranks or case.n_parts() or 1
        self._expected: Fields = {}
        _copy_inputs(case, copy, self.n_ranks)
        switching.undo(copy)
        for file in switching.files_naming_us(copy, {}):
            raise ValueError(f"{file} names ldusolve by hand, so there is no native run to try")

        functions = copy.expanded(CONTROL).block("functions")
        kept = [f"{each.key} {each.value}" for each in functions.entries if _changes_the_run(each)]
        (copy.folder / "system/functions").unlink(missing_ok=True)  # openfoam.org's
        copy.remove(CONTROL, "functions")
        copy.remove(CONTROL, "OptimisationSwitches", "fileHandler")
        copy.append(CONTROL, f"#remove functions\nfunctions {{ {' '.join(kept)} }}")
        for file in switching.solution_files(copy):
            copy.remove(file, "SIMPLE", "residualControl")  # so that all runs take the same steps
        self._controls = {each.key: each.value for each in copy.expanded(CONTROL).entries}
        if not copy.application:
            raise ValueError("controlDict names no application: add it, as `application icoFoam;`")
        self._application = copy.application
        if not shutil.which(self._application):
            raise ValueError(f"the case's application, {self._application}, is not on the PATH")
        self.start = self._keep_the_start()
        self._mesh()
        self._stop_after(WARM_UP + steps + 1)  # one past the timed ones, which writes the fields

    @property
    def steps_of_the_run(self) -> int | None:
        """Of the user's own run, if its controls tell."""
        if self._controls.get("adjustTimeStep") in ("yes", "true", "on"):
            return None
        try:
            left = float(self._controls["endTime"]) - float(self.start)
            return max(round(left / float(self._controls["deltaT"])), 0) or None
        except (KeyError, ValueError, ZeroDivisionError):
            return None

    def run(self, setting: Setting | None, on_step: Callable[[], None]) -> Timing:
        """None is OpenFOAM's own solvers, and must come first."""
        with self._switched(setting):
            timing = self._time(on_step)
            fields = self._copy.last_fields(self.n_ranks)
        if not setting:
            self._expected = fields
            return timing
        difference, field = largest_difference(self._expected, fields)
        return timing._replace(difference=difference, field=field)

    def tight_difference(self, setting: Setting) -> tuple[float, str]:
        """The largest after a few steps at tight tolerances, and its field. No `run` can follow."""
        copy, fields = self._copy, []
        for file in switching.solution_files(copy):
            solvers = copy.expanded(file).block("solvers")
            tight = [
                f"{each.key} {_TIGHT}" for each in solvers.entries if switching.is_linear(each)
            ]
            copy.append(file, f"#inputMode merge\nsolvers {{ {' '.join(tight)} }}")
        self._stop_after(TIGHT_STEPS)
        for each in None, setting:
            with self._switched(each):
                copy.run(*on_ranks(self.n_ranks, self._application))
                fields.append(copy.last_fields(self.n_ranks))
        return largest_difference(*fields)

    @contextmanager
    def _switched(self, setting: Setting | None) -> Iterator[None]:
        """For one run, whose results are then removed."""
        if setting:
            switching.switch(self._copy, *setting)
        try:
            yield
        finally:
            switching.undo(self._copy)
            self._remove_times_after(self.start)

    def _remove_times_after(self, start: str) -> None:
        for part in self._parts():
            for time in times(part):
                if float(time.name) > float(start):
                    layout.remove(time)

    def _parts(self) -> list[Path]:
        return self._copy.parts() or [self._copy.folder]

    def _keep_the_start(self) -> str:
        """Removes the other times, and returns the name of the one that the run starts from."""
        names = [time.name for time in times(self._parts()[0])] or ["0"]
        start = {"firstTime": names[0], "latestTime": names[-1]}.get(
            self._controls.get("startFrom", "latestTime"), self._controls.get("startTime", "0")
        )
        self._remove_times_after(start)
        return start

    def _mesh(self) -> None:
        copy, system = self._copy, self._copy.folder / "system"
        if copy.parts():
            return
        if not copy.has_mesh():
            homes = {path.parent for path in layout.solution_paths(copy.folder)}
            needs_more = (system / "snappyHexMeshDict").exists() or homes != {system}
            if needs_more or not (system / "blockMeshDict").exists():
                raise ValueError("the case has no mesh: make it first, as for a run")
            copy.run("blockMesh")
            if (system / "setFieldsDict").exists():
                copy.run("setFields")
        if self.n_ranks > 1:
            file = "system/decomposeParDict"
            own = (copy.folder / file).exists() and copy.expanded(file).find("numberOfSubdomains")
            if own and own.value == str(self.n_ranks):
                copy.split()
            else:
                copy.decompose(self.n_ranks)

    def _stop_after(self, steps: int) -> None:
        clock = self._parts()[0] / self.start / "uniform/time"
        index = clock.exists() and dictionary.parse(dictionary.read(clock)).find("index")
        last = (int(index.value) if index else 0) + steps
        self._copy.append(
            CONTROL,
            f"stopAt nextWrite; writeControl timeStep; writeInterval {last}; purgeWrite 0;"
            " writeFormat ascii; writePrecision 12; writeCompression off;",
        )

    def _time(self, on_step: Callable[[], None]) -> Timing:
        starts: list[float] = []
        logs = [""]  # before the first step, then of each
        with closing(self._copy.timed(*on_ranks(self.n_ranks, self._application))) as lines:
            for moment, line in lines:
                if _STEP.match(line):
                    starts.append(moment)
                    logs.append("")
                    on_step()
                logs[-1] += line
        if (timed := len(starts) - 1 - WARM_UP) < 1:
            raise ValueError(
                f"{self._application} ended after {len(starts)} steps, too few to time"
            )
        counts = {True: 0, False: 0}
        for name, iterations in _SOLVE.findall("".join(logs[1 + WARM_UP : -1])):
            counts[name in switching.PRESSURES] += int(iterations)
        step = (starts[-1] - starts[WARM_UP]) / timed
        return Timing(
            starts[WARM_UP] - starts[0], step, counts[True] / timed, counts[False] / timed, timed
        )


def _changes_the_run(function: dictionary.Entry) -> bool:
    kind = function.find("type")
    return bool(kind and kind.value in _ACTIVE_FUNCTIONS)


def _copy_inputs(case: Case, copy: Case, n_ranks: int) -> None:
    parts = case.parts() if len(case.parts()) == n_ranks > 1 else []
    if case.n_parts() and not parts and not case.has_mesh():
        remedy = "use as many ranks" if case.parts() else "reconstruct it, as they are collated"
        raise ValueError(f"the mesh exists only in {case.n_parts()} parts: {remedy}")
    if copy.folder.resolve().is_relative_to(case.folder):
        raise ValueError("the folder for its copy lies inside the case: set TMPDIR to another")
    paths = (path for folder in (case.folder, *parts) for path in _inputs(folder, case))
    layout.copy_files(paths, case.folder, copy.folder)
    if (copy.folder / "0.orig").is_dir() and not (copy.folder / "0").exists():
        shutil.copytree(copy.folder / "0.orig", copy.folder / "0")


def _inputs(folder: Path, case: Case) -> Iterator[Path]:
    """All but results. Of the times, a run starts from the first, the last or `startTime`."""
    start = dictionary.parse(dictionary.read(case.folder / CONTROL)).find("startTime")
    named = float(start.value) if start and re.fullmatch(r"[-+.\de]+", start.value) else None
    between = times(folder)[1:-1]
    for path in folder.iterdir():
        is_needed = path not in between or float(path.name) == named or any(path.glob("polyMesh"))
        if is_needed and not _OUTPUT.fullmatch(path.name):
            yield path
