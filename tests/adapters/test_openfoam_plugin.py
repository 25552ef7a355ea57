"""OpenFOAM's own tutorials, run through the plug-in. They need an active OpenFOAM."""

import re
import subprocess

import numpy as np
import pytest
from support import backend_or_skip

import ldusolve as ldu
from benchmarks.foamcase import Case, tutorials
from ldusolve.adapters.openfoam import bridge
from ldusolve.adapters.openfoam.case import CONTROL, SOLUTION, on_ranks
from ldusolve.cli import main

# name: tutorial, time step, the commands that prepare it, and its application
TUTORIALS = {
    "cavity": ("incompressible/icoFoam/cavity/cavity", 0.005, [], "icoFoam"),
    "pitzDaily": ("incompressible/simpleFoam/pitzDaily", 1, [], "simpleFoam"),
    "damBreak": (
        "multiphase/interFoam/laminar/damBreak/damBreak",
        0.001,
        ["setFields"],
        "interFoam",
    ),
    "rotational cyclic": ("incompressible/SRFSimpleFoam/mixer", 1, [], "SRFSimpleFoam"),
}


@pytest.fixture
def prepare(plug_in, tmp_path):
    def make(name, *, ours, steps=20, tight=False):
        tutorial, dt, commands, _ = TUTORIALS[name]
        case = Case.copy(tutorials() / tutorial, tmp_path / ("ours" if ours else "theirs"))
        for command in "blockMesh", *commands:
            case.run(command)
        case.append(
            CONTROL,
            f"deltaT {dt}; endTime {steps * dt:g}; adjustTimeStep no; writeControl timeStep;"
            f" writeInterval {steps}; writeFormat ascii; writePrecision 14; writeCompression off;",
        )
        if tight:
            case.substitute(SOLUTION, r"tolerance\s+\S+;", "tolerance 1e-12;")
            case.substitute(SOLUTION, r"relTol\s+\S+;", "relTol 0;")
        if ours:
            case.append(CONTROL, f'libs ("{plug_in}");')
            case.substitute(SOLUTION, r"\bsolver\s+(?!diagonal)\w+;", "solver ldusolve;")
        elif tight:  # GAMG alone would run out of iterations
            case.substitute(SOLUTION, r"\bsolver\s+GAMG;", "solver PCG; preconditioner DIC;")
        return case

    return make


@pytest.mark.parametrize(
    ("name", "backend"), [*((name, "auto") for name in TUTORIALS), ("cavity", "gpu")]
)
def test_fields_agree_with_openfoams_own(prepare, name, backend):
    backend_or_skip(backend)
    steps = 6 if name == "rotational cyclic" else 20  # its steps are long
    theirs, ours = (prepare(name, ours=ours, tight=True, steps=steps) for ours in (False, True))
    if backend == "gpu":
        ours.append(SOLUTION, "solvers { p { backend gpu; preconditioner amg; } }")
    theirs.run(TUTORIALS[name][-1])
    log = ours.run(TUTORIALS[name][-1])
    assert "trapping enabled" in log
    assert set(re.findall(r"(\w+):  Solving for", log)) - {"diagonal"} == {"ldusolve"}
    assert_agree(theirs.last_fields(), ours.last_fields())


def assert_agree(expected, found):
    varying = {field: values for field, (values,) in expected.items() if len(values) > 1}
    assert len(varying) >= 3
    for field, values in varying.items():
        assert abs(found[field][0] - values).max() <= 1e-5 * np.ptp(values), field


@pytest.mark.parametrize(
    ("name", "n_ranks", "backend"),
    [
        ("cavity", 2, "auto"), ("rotational cyclic", 2, "auto"), ("cavity", 4, "auto"),
        ("cavity", 2, "gpu"), ("cavity", 4, "gpu"),
    ],
)  # fmt: skip
def test_a_decomposed_case_agrees_with_openfoams_own(prepare, name, n_ranks, backend):
    pytest.importorskip("mpi4py", reason="mpi4py is not installed")
    backend_or_skip(backend)
    fields = []
    for ours in False, True:
        case = prepare(name, ours=ours, tight=True, steps=2 if n_ranks == 2 else 1)
        if name == "cavity":  # so that its velocity is strongly dominant
            case.append("constant/transportProperties", "nu 1e-4;")
        if ours:
            case.switch(f"backend {backend};")
        case.decompose(n_ranks)
        log = case.run(*on_ranks(n_ranks, TUTORIALS[name][-1]))
        case.run("reconstructPar")
        fields.append(case.last_fields())
    assert log.count("swept on the CPU") == (backend == "gpu")
    assert set(re.findall(r"(\w+):  Solving for", log)) == {"ldusolve"}
    boundaries = (case.folder / "processor0/constant/polyMesh/boundary").read_text()
    assert ("processorCyclic" in boundaries) == (name != "cavity")
    assert_agree(*fields)


def test_pitzdaily_converges_in_as_many_steps(prepare):
    logs = (prepare("pitzDaily", ours=ours, steps=1000).run("simpleFoam") for ours in (False, True))
    theirs, ours = (int(re.search(r"converged in (\d+) iterations", log)[1]) for log in logs)
    assert abs(ours - theirs) <= 0.1 * theirs


def test_limits_foamlog_and_dump(prepare):
    case = prepare("cavity", ours=True, steps=3)
    entries = "p { maxIter 2; dump 3; } pFinal { maxIter 2; } U { tolerance 1; minIter 3; }"
    case.append(SOLUTION, f"solvers {{ {entries} }}")
    (case.folder / "log").write_text(log := case.run("icoFoam"))
    assert re.findall(r"for p,.*Iterations (\d+)", log) == ["2"] * 6
    assert re.findall(r"for Ux,.*Iterations (\d+)", log) == ["3"] * 3
    case.run("foamLog", "-quiet", "log")
    logged = np.loadtxt(case.folder / "logs/p_0")[1, 1]
    dumped = ldu.solve(*ldu.load(case.folder / "ldusolve-p-3.npz"), norm="openfoam")
    assert dumped.initial_residual == pytest.approx(logged, rel=1e-10)


def test_a_parallel_dump_is_one_system(prepare):
    pytest.importorskip("mpi4py", reason="mpi4py is not installed")
    case = prepare("cavity", ours=True, steps=1)
    case.append(SOLUTION, "solvers { p { dump 1; } }")
    case.decompose(2)
    logged = re.search(r"for p, Initial residual = (\S+),", case.run(*on_ranks(2, "icoFoam")))[1]
    dumped = ldu.solve(*ldu.load(case.folder / "ldusolve-p-1.npz"), norm="openfoam")
    assert (len(dumped.x), dumped.initial_residual) == (400, pytest.approx(float(logged)))


@pytest.mark.parametrize(("name", "entries"), [("rotational cyclic", ""), ("cavity", "norm none;")])
def test_initial_residuals_are_openfoams(prepare, name, entries):
    residuals = []
    for ours in False, True:
        case = prepare(name, ours=ours, tight=True, steps=1)
        case.substitute(SOLUTION, r"relTol 0;", f"relTol 0; {entries}")
        log = case.run(TUTORIALS[name][-1])
        residuals.append(
            [float(each) for each in re.findall(r"Initial residual = (\S+),", log)[:3]]
        )
    assert residuals[1] == pytest.approx(residuals[0], rel=1e-5)
    assert set(residuals[0]) != {1}


def test_logs_and_the_residual_field(prepare):
    case = prepare("pitzDaily", ours=True, steps=2)
    case.append(SOLUTION, "solvers { p { preconditioner distributedDIC; log 2; } }")
    info = "type solverInfo; libs (utilityFunctionObjects); fields (p); writeResidualFields true;"
    case.append(CONTROL, f"functions {{ info {{ {info} }} }}")
    log = case.run("simpleFoam")
    assert log.count("it would get multigrid") == 1
    assert log.count("ldusolve:  Iteration 0 residual") == 2
    assert abs(case.last_fields()["initialResidual:p"][0]).max() > 0


def test_it_solves_gamgs_coarsest_level(prepare):
    case = prepare("cavity", ours=True, steps=2)
    coarsest = "coarsestLevelCorr { solver ldusolve; tolerance 0; relTol 0.01; log 2; }"
    case.append(SOLUTION, f"solvers {{ p {{ solver GAMG; smoother DIC; {coarsest} }} }}")
    assert "ldusolve:  Iteration 1 residual" in case.run("icoFoam")


def test_only_the_application_starts_python_early_and_an_exit_waits_for_that(prepare, monkeypatch):
    case = prepare("cavity", ours=True)
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")
    (case.folder / "0/p").unlink()  # so that it ends before any solve

    def run(program):
        return subprocess.run([program], cwd=case.folder, capture_output=True, text=True)

    assert "import time" not in run("blockMesh").stderr
    case.append(SOLUTION, "solvers { p { backend gpu; } }")
    failed = run("icoFoam")
    assert failed.returncode == 1
    assert "ldusolve.adapters.openfoam.prelude" in failed.stderr


def test_a_python_error_is_a_fatal_error(prepare):
    case = prepare("cavity", ours=True)
    case.append(SOLUTION, "solvers { p { method newton; } }")
    with pytest.raises(ValueError, match=r"(?s)FOAM FATAL ERROR.*for p: .*unknown method 'newton'"):
        case.run("icoFoam")


def test_a_field_keeps_its_solver_and_follows_a_changed_mesh():
    for shape in (6, 4), (6, 4), (4, 6), (5, 5):
        A, b, x = ldu.gallery.poisson(shape)
        faces = tuple(array.data for array in (A.owner, A.neighbour, A.upper, A.lower))
        settings = 1e-12, 0, 0, 100, "auto", "DIC", "auto", 0
        bridge.solve("", "mesh", "p", settings, A.diag.data, faces, [], True, b.data, x.data)
        np.testing.assert_allclose(A @ x, b, atol=1e-9)
    assert len([key for key in bridge._solvers if key[0] == "mesh"]) == 1


def test_a_run_after_the_build_compiles_nothing(prepare, monkeypatch):
    pytest.importorskip("mpi4py", reason="mpi4py is not installed")
    case = prepare("pitzDaily", ours=True, steps=3)
    case.switch()
    case.decompose(2)
    monkeypatch.setenv("NUMBA_DEBUG_CACHE", "1")
    monkeypatch.setenv("PYTHONUNBUFFERED", "1")
    log = case.run("simpleFoam") + case.run(*on_ranks(2, "simpleFoam"))
    assert "data loaded from" in log
    assert "data saved to" not in log


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"WM_PROJECT_DIR": ""}, "activate OpenFOAM"),
        ({"FOAM_API": "2006"}, "OpenFOAM 2006 lacks"),
        ({"FOAM_API": "", "WM_PROJECT_VERSION": "9"}, "OpenFOAM 9 lacks"),
        ({"WM_PRECISION_OPTION": "LP"}, "not LP"),
        ({}, "has no headers"),
    ],
)
def test_a_build_that_cannot_be_served_says_why(settings, cause, tmp_path, monkeypatch, capsys):
    active = {"WM_PROJECT_DIR": str(tmp_path), "FOAM_LIBBIN": str(tmp_path), "FOAM_API": "2412"}
    for name, value in (active | settings).items():
        monkeypatch.setenv(name, value)
    assert main(["openfoam", "build"]) == 2
    assert cause in capsys.readouterr().err
