"""Imports point down the layers, and algorithms keep out of the engines."""

import ast
from graphlib import CycleError, TopologicalSorter

import pytest
from support import ROOT

PACKAGE = ROOT / "ldusolve"
LAYERS = [  # from the bottom up; those in one set may not import each other
    {"runtime"},
    {"matrix"},
    {"io", "gallery"},
    {"program"},
    {"storage"},
    {"backends"},
    {"multigrid"},
    {"preconditioners"},
    {"krylov"},
    {"solver"},
    {"graph", "operators", "mpi"},
    {"adapters", "gates"},
    {"cli"},
    {"__init__", "__main__"},
]
HEIGHT = {name: height for height, names in enumerate(LAYERS) for name in names}
ROOMS = ["solution", "system", "auto", "loop", "columns"]  # of solver/; the rest lie above
ALGORITHMS = {"krylov", "preconditioners", "multigrid"}


def imports(place, tree):
    """The parts of every absolute name that a module imports, wherever it does."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            base = ["ldusolve", *place][: -node.level] if node.level else []
            base += node.module.split(".") if node.module else []
            yield from ([*base, alias.name] for alias in node.names)


def room(name):
    return [*ROOMS, name].index(name)


def circle(sources):
    """Modules that import each other, if there are any."""
    graph = {}
    for path, source in sources.items():
        place = path.removesuffix(".py").split("/")
        names = [name[1:] for name in imports(place, ast.parse(source))]
        graph[path] = {"/".join(each) + ".py" for name in names for each in (name, name[:-1])}
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return []


def faults(path, source):
    place, tree = path.removesuffix(".py").split("/"), ast.parse(source)
    own = place[0]
    for package, *whole in imports(place, tree):
        rest = whole[:1]
        if own == "solver" and rest == [own] and room(whole[1]) > room(place[1]):
            yield f"{path} imports {whole[1]}, which lies above it"
        if package == "benchmarks":
            yield f"{path} imports the benchmarks"
        if package == "ldusolve" and rest != [own]:
            if not rest or HEIGHT.get(rest[0], len(LAYERS)) >= HEIGHT[own]:
                yield f"{path} imports {rest}, which is not below it"
            if own in ALGORITHMS and rest == ["backends"]:
                yield f"{path} imports an engine"
    for node in ast.walk(tree) if own in ALGORITHMS else ():
        if isinstance(node, ast.Attribute):
            of_engine = ast.unparse(node.value).endswith("engine")
            if node.attr == "data" or (
                of_engine and node.attr.startswith(("_", "device", "local"))
            ):
                yield f"{path} reaches into an engine: {ast.unparse(node)}"


def test_the_package_keeps_its_layers():
    files = {file.relative_to(PACKAGE).as_posix(): file for file in PACKAGE.rglob("*.py")}
    assert {path.removesuffix(".py").split("/")[0] for path in files} == HEIGHT.keys()
    assert len([path for path in files if "/" not in path]) <= 6
    found = [faults(path, file.read_text(encoding="utf-8")) for path, file in files.items()]
    assert [fault for each in found for fault in each] == []


def test_the_solver_has_no_circle_of_imports():
    sources = {
        file.relative_to(PACKAGE).as_posix(): file.read_text(encoding="utf-8")
        for file in (PACKAGE / "solver").rglob("*.py")
    }
    assert circle(sources) == []
    sources["solver/local.py"] += "def late():\n    from .solver import solve"
    assert "solver/solver.py" in circle(sources)


@pytest.mark.parametrize(
    ("path", "source"),
    [
        ("matrix/halo.py", "def late():\n    from ..solver.solver import Solver"),
        ("backends/gpu/device.py", "from ... import krylov"),
        ("solver/system/scaling.py", "from ..loop.stopping import Criteria"),
        ("solver/columns/many.py", "from ..local import Local"),
        ("io/text.py", "import ldusolve.gallery"),
        ("io/text.py", "from ldusolve import Solver"),
        ("gates/parity.py", "from benchmarks.table import Cell"),
        ("krylov/cg.py", "from ..backends.cpu import engine"),
        ("multigrid/cycle.py", "level.x.data[0] = 1"),
    ],
)
def test_a_planted_fault_is_found(path, source):
    assert list(faults(path, source))
