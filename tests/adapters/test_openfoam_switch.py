"""`ldusolve openfoam switch` and `try`, as a user calls them. They need an active OpenFOAM."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from support import environment

from benchmarks.foamcase import tutorials
from ldusolve.adapters.openfoam import build, dictionary
from ldusolve.adapters.openfoam.case import CONTROL, SOLUTION, Case
from ldusolve.adapters.openfoam.trial import Timing, Trial
from ldusolve.cli import main
from ldusolve.cli.trial import _is_close, _median, _verdict

HEADER = "FoamFile { version 2.0; format ascii; class dictionary; object fvSolution; }\n"
REST = "PISO { nCorrectors 2; pRefCell 0; pRefValue 0; }\n"
U = "U { solver PBiCGStab; preconditioner DILU; tolerance 1e-5; }"
P = "solver PCG; preconditioner DIC; tolerance 1e-7;"
LAYOUTS = {
    "macro": f"solvers\n{{\n\tp // caf\xe9\n\t{{\n{P} // mine\n}}\npFinal {{ $p; }}\n{U}\n}}",
    "pattern": f'solvers {{ "p.*" {{ {P} }} {U} }}',
    "shared pattern": 'solvers\n{\n    "(p|U)" { solver PBiCGStab; preconditioner diagonal;'
    ' tolerance 1e-7; }\n    "(p|U)Final" { $p; }\n}',
    "posix class": f'solvers {{ "p[[:alpha:]]*" {{ {P} }} {U} }}',
    "negation": f'solvers {{ "(?!)U.*" {{ {P} }} {U} }}',
    "negation without case": f'solvers {{ "(?!i)u.*" {{ {P} }} {U} }}',
    "quoted name": f'solvers {{ "p" {{ {P} }} ".*" {{ {P} }} {U} }}',
    "branch": f"solvers {{ p {{ {P} }} {U}\n#ifeq $FOAM_EXECUTABLE icoFoam\npFinal {{ {P} }}\n"
    "#else\npFinal { solver GAMG; }\n#endif\n}",
    "comments": f'solvers {{ "p.*" {{ {P.replace("PCG", "/* a */ PCG /* b */")} }} {U} }}',
    "catch-all": 'solvers { ".*" { solver GAMG; smoother GaussSeidel; tolerance 1e-7; } }',
    "heir": "solvers\n{\np { solver PBiCGStab; preconditioner diagonal; tolerance 1e-7; }\n"
    "U\n{\n    $p; // alike\n}\npFinal { $U; }\n}",
    "outer macro": f"base {{ {P} }} solvers {{ p {{ $base; }} pFinal {{ ${{base}}; }} {U} }}",
    "nested": "solvers { /* p { solver x; } */ p { solver PCG; tolerance 1e-7; preconditioner"
    f" {{ preconditioner GAMG; smoother DIC; }} }} pFinal {{ $p; }} {U} }}",
    "included entries": f'solvers\n{{\n    #include "../../entries"\n    {U}\n}}',
    "included body": f'solvers {{ p {{\n#include "body"\n}} pFinal {{ $p; }} {U} }}',
    "included whole": '#include "whole"',
    "overridden later": f'solvers {{ p {{ {P} }} }}\n#include "whole"',
    "included catch-all": '#include "any"',
}
INCLUDED = {
    "../../entries": f"p {{ {P} }} pFinal {{ $p; }}",
    "body": P,
    "whole": f"solvers {{ p {{ {P} }} pFinal {{ $p; }} {U} }}",
    "any": LAYOUTS["catch-all"],
}


@pytest.fixture
def folder(plug_in, tmp_path):
    original = tutorials() / "incompressible/icoFoam/cavity/cavity"
    return shutil.copytree(original, tmp_path / 'it\'s my "case" $(x)')


def command(*arguments):
    return main(["openfoam", *map(str, arguments)])


def contents(folder):
    return {path: path.read_bytes() for path in folder.parent.rglob("*") if path.is_file()}


def in_force(folder, file=SOLUTION):
    with Case(folder).stand_in() as copy:
        shutil.copytree(folder, copy.folder, dirs_exist_ok=True)
        return copy.expanded(file)


def entries(tree, name):
    return {each.key: each.value for each in tree.find("solvers").serving(name).entries}


def edit(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_only_the_pressures_switch_and_undo_restores_every_byte(folder, layout):
    text = f"{HEADER}{LAYOUTS[layout]}\n{REST}".replace("\n", "\r\n" if layout == "heir" else "\n")
    (folder / SOLUTION).write_bytes(text.encode("latin-1"))
    for name, included in INCLUDED.items():
        (folder / "system" / name).write_text(included)
    original, before = contents(folder), in_force(folder)

    assert command("switch", folder) == 0
    switched, after = contents(folder), in_force(folder)
    for name in "p", "pFinal":
        found = entries(after, name)
        assert (found["solver"], float(found["tolerance"])) == ("ldusolve", 1e-7)
        assert found.get("preconditioner", "auto") == "auto"
    assert entries(after, "U") == entries(before, "U")
    assert {path.name for path in original if original[path] != switched[path]} == {
        "controlDict", "fvSolution",
    }  # fmt: skip

    assert command("switch", folder) == 0
    assert contents(folder) == switched
    assert command("switch", folder, "--fields", "all", "--backend", "serial") == 0
    assert entries(in_force(folder), "U")["backend"] == "serial"
    assert command("switch", "--undo", folder) == 0
    assert contents(folder) == original


@pytest.mark.parametrize(
    "libs",
    ["", "libs (fvOptions);", 'libs\n(\n    "libfvOptions.so" // (ours)\n);', '#include "libs"'],
)
def test_undo_keeps_later_edits(folder, libs):
    (folder / "system/libs").write_text("libs (fvOptions);")
    Case(folder).append(CONTROL, libs)
    expected = contents(folder)
    assert command("switch", folder) == 0
    listed = in_force(folder, CONTROL).find("libs").value
    assert ("ldusolveFoam" in listed, "fvOptions" in listed) == (True, bool(libs))

    for file, old, new in (SOLUTION, b"1e-06;", b"1e-09; // mine"), (CONTROL, b"0.005", b"0.001"):
        edit(folder / file, old, new)
        expected[folder / file] = expected[folder / file].replace(old, new)
    assert command("switch", "--undo", folder) == 0
    assert contents(folder) == expected


def test_undo_keeps_a_library_and_a_solver_of_the_users_own(folder):
    assert command("switch", folder) == 0
    edit(folder / CONTROL, b'Foam.so")', b'Foam.so" fvOptions)')
    edit(folder / SOLUTION, b"ldusolve;", b"PBiCGStab;")
    assert command("switch", "--undo", folder) == 0
    assert in_force(folder, CONTROL).find("libs").value.split() == ["(", "fvOptions", ")"]
    assert entries(in_force(folder), "p")["solver"] == "PBiCGStab"


@pytest.mark.parametrize(
    ("file", "old", "new", "kept"),
    [
        (SOLUTION, b"ldusolve;", b"ldusolve /* new */;", b"PCG /* new */;"),
        (SOLUTION, b"auto;", b"amg; // best", b"DIC; // best"),
        (SOLUTION, b"preconditioner  auto;", b"", b"DIC;"),
        (CONTROL, b'libs            ("libldusolveFoam.so");',
         b'// note\nlibs ("libldusolveFoam.so"); maxCo 1;', b"// note\nmaxCo 1;"),
    ],
)  # fmt: skip
def test_undo_leaves_a_case_that_runs_after_edits_of_our_lines(folder, file, old, new, kept):
    assert command("switch", folder) == 0
    edit(folder / file, old, new)
    assert command("switch", "--undo", folder) == 0
    assert kept in (folder / file).read_bytes()
    found = entries(in_force(folder), "p")
    assert (found["solver"], found["preconditioner"]) == ("PCG", "DIC")
    assert not in_force(folder, CONTROL).find("libs")


def test_undo_follows_a_file_that_foamdictionary_has_rewritten(plug_in, tmp_path):
    folder = shutil.copytree(tutorials() / "incompressible/icoFoam/cavity/cavity", tmp_path / "a")
    assert command("switch", folder) == 0
    Case(folder).run("foamDictionary", SOLUTION, "-entry", "solvers/p/relTol", "-set", "0.2")
    assert command("switch", "--undo", folder) == 0
    after = in_force(folder)
    assert [entries(after, name)["solver"] for name in ("p", "pFinal")] == ["PCG", "PCG"]
    assert entries(after, "p")["relTol"] == "0.2"


def test_regions_switch_through_their_links(plug_in, tmp_path):
    original = tutorials() / "heatTransfer/chtMultiRegionFoam/multiRegionHeater"
    folder = shutil.copytree(original, tmp_path / "heater")
    (folder / "system/topAir/fvSolution").unlink()
    (link := folder / "system/topAir/fvSolution").symlink_to("../bottomWater/fvSolution")
    before = contents(folder)
    assert command("switch", folder) == 0
    assert link.is_symlink()
    assert (
        entries(in_force(folder, "system/topAir/fvSolution"), "p_rghFinal")["solver"] == "ldusolve"
    )
    assert entries(in_force(folder, "system/heater/fvSolution"), "h")["solver"] != "ldusolve"
    assert command("switch", "--undo", folder) == 0
    assert contents(folder) == before


def test_a_failure_leaves_the_case_as_it_was(folder, capsys):
    def refused(cause, *arguments):
        before = contents(folder)
        assert command("switch", folder, *arguments) == 2
        assert cause in capsys.readouterr().err
        assert contents(folder) == before

    refused("linear solver for nope", "--fields", "p", "nope")
    original = (folder / SOLUTION).read_bytes()
    (folder / "system/whole").write_text(INCLUDED["whole"])
    (folder / SOLUTION).write_text(f'{HEADER}#inputMode overwrite\n#include "whole"\n')
    refused("and keep the rest")
    (folder / SOLUTION).write_bytes(original)
    (folder / CONTROL).rename(folder.parent / "shared")
    refused("is not an OpenFOAM case")
    (folder / CONTROL).symlink_to(folder.parent / "shared")
    refused("lies outside the case")
    refused("lies outside the case", "--dry-run")
    Case(folder).append(SOLUTION, "select fast; fast { solvers { } }")
    refused("selects fast/solvers")
    Case(folder).append(SOLUTION, '#include "missing"')
    refused("missing")


@pytest.fixture
def plain(folder):
    """Under a name that OpenFOAM can run in, and meshed."""
    case = Case(folder.rename(folder.with_name("plain")))
    case.run("blockMesh")
    return case


def link(path, name):
    path.rename(path.parent / name)
    path.symlink_to(name)


def test_a_pattern_serves_as_openfoam_says(plain):
    keys = '".*"', '"p"', '"(?i)U"', '"(?!i)[PUKT].*"', '"k|T"', "T", '"[[:upper:]]+Final"'
    text = " ".join(f"{key} {{ n {n}; }}" for n, key in enumerate(keys))
    (plain.folder / "keys").write_text(text)
    for name in "p", "pFinal", "u", "U", "k", "T", "TFinal", "h":
        theirs = dictionary.parse(
            "x " + plain.run("foamDictionary", "keys", "-entry", name, "-value")
        )
        assert dictionary.parse(text).serving(name).find("n").value == theirs.find("x", "n").value


@pytest.mark.parametrize("elsewhere", [False, True])
def test_a_running_case_is_left_alone(plain, capsys, elsewhere):
    assert command("switch", plain.folder, "--fields", "U") == 0
    plain.append(CONTROL, "endTime 1e6; writeInterval 100000000;")
    before, cwd = contents(plain.folder), plain.folder.parent if elsewhere else plain.folder
    words = ["icoFoam", *["-case", "plain"] * elsewhere]
    with subprocess.Popen(words, cwd=cwd, env=os.environ | {"PWD": str(cwd)}, stdout=-1) as run:
        try:
            assert any(line.startswith(b"Time =") for line in run.stdout)
            for flags in [], ["--undo"]:
                assert command("switch", plain.folder, *flags) == 2
                assert (
                    f"icoFoam is running in this case, as process {run.pid}"
                    in capsys.readouterr().err
                )
        finally:
            run.kill()
    assert contents(plain.folder) == before
    assert command("switch", plain.folder, "--undo") == 0


def test_a_dry_run_prints_the_edits_and_writes_nothing(folder, capsys):
    for flags, line in ([], "solver: PCG -> ldusolve"), (["--undo"], "solver: ldusolve -> PCG"):
        before = contents(folder)
        assert command("switch", folder, "--dry-run", *flags) == 0
        assert (line in capsys.readouterr().out, contents(folder)) == (True, before)
        assert command("switch", folder, *flags) == 0


def test_links_stay_and_backups_are_no_regions(folder):
    link(folder / CONTROL, "controlDict.run")
    link(folder / SOLUTION, "../fvSolution.shared")
    (backup := folder / "system/old").mkdir()
    (backup / "fvSolution").write_text("solvers { p { solver ldusolve; } broken {")
    before = contents(folder)
    assert command("switch", folder) == 0
    assert entries(in_force(folder), "p")["solver"] == "ldusolve"
    assert [(folder / file).is_symlink() for file in (CONTROL, SOLUTION)] == [True, True]
    assert command("try", folder, "--steps", 1) == 0
    assert command("switch", folder, "--undo") == 0
    assert contents(folder) == before


def test_an_entry_that_stays_native_is_named(folder, capsys):
    branch = b"#ifeq $FOAM_EXECUTABLE pisoFoam\npFinal { solver GAMG; }\n#endif\n"
    edit(folder / SOLUTION, b"}\n\nPISO", branch + b"}\n\nPISO")
    assert command("switch", folder) == 0
    said = capsys.readouterr().out
    assert "solvers/pFinal stays with GAMG under pisoFoam.\nSwitched in part" in said
    Case(folder).append(SOLUTION, "solvers { pcorr PCG { preconditioner DIC; }; }")
    assert command("switch", folder) == 0
    assert "solvers/pcorr stays with PCG." in capsys.readouterr().out


@pytest.mark.parametrize("name", ["mine", "<system>/mine", "$FOAM_CASE/system/mine", "$here/mine"])
def test_undo_keeps_the_library_for_an_included_entry(folder, capsys, name):
    assert command("switch", folder) == 0
    (folder / "system/mine").write_text("solvers { U { solver ldusolve; } }")
    Case(folder).append(SOLUTION, f'here ".";\n#include "{name}"')
    assert command("switch", folder, "--undo") == 0
    assert "system/mine names ldusolve by hand" in capsys.readouterr().out
    assert b"ldusolveFoam" in (folder / CONTROL).read_bytes()
    assert b"ldusolve" not in (folder / SOLUTION).read_bytes()


@pytest.mark.parametrize("name", [b'"(p|pcorr)"', b"p_rgh"])
def test_undo_follows_a_renamed_entry(folder, name):
    expected = contents(folder)
    assert command("switch", folder) == 0
    edit(folder / SOLUTION, b"    p\n", b"    " + name + b"\n")
    expected[folder / SOLUTION] = expected[folder / SOLUTION].replace(
        b"    p\n", b"    " + name + b"\n"
    )
    assert command("switch", folder, "--undo") == 0
    assert contents(folder) == expected


def test_controls_that_openfoam_takes_still_run(plain):
    plain.append(CONTROL, "endTime 0.005;")
    controls = "tolerance -1; relTol -1; minIter -2; maxIter 20;"
    plain.append(SOLUTION, f"solvers {{ p {{ {controls} }} U {{ {controls} maxIter -1; }} }}")
    assert command("switch", plain.folder, "--fields", "all") == 0
    assert plain.run("icoFoam").count("ldusolve:  Solving for") == 4


def test_every_name_of_one_python_shares_the_build(plug_in, monkeypatch):
    for name in "python", "python3":
        monkeypatch.setattr(sys, "executable", str(Path(sys.executable).with_name(name)))
        assert build.is_current()


def test_try_follows_links_and_explains_a_difference(plain, capsys):
    plain.append(
        SOLUTION, "solvers { p { maxIter 2; } pFinal { solver GAMG; smoother DIC; maxIter 1; } }"
    )
    link(plain.folder / "constant/polyMesh", "../../mesh")
    link(plain.folder / "constant/transportProperties", "fluid")
    (plain.folder / "system/blockMeshDict").unlink()
    assert command("try", plain.folder, "--steps", 1) == 0
    assert "comes from the case's own tolerances" in capsys.readouterr().out


def test_try_keeps_only_the_function_objects_that_solve(plain):
    functions = "mine { type scalarTransport; field s; } report { type probes; }"
    plain.append(CONTROL, f"functions {{ {functions} }}")
    with plain.stand_in() as copy:
        Trial(plain, copy, 1, None)
        assert [each.key for each in copy.expanded(CONTROL).find("functions").entries] == ["mine"]


def test_try_removes_its_copy_on_sigterm(plain, tmp_path_factory):
    scratch = tmp_path_factory.mktemp("scratch")
    words = [
        sys.executable,
        "-m",
        "ldusolve",
        "openfoam",
        "try",
        plain.folder,
        "--steps",
        "1000000",
    ]
    with subprocess.Popen(words, env=environment(TMPDIR=str(scratch)), stderr=-1) as run:
        assert any(b"step 1 of" in line for line in run.stderr)
        assert list(scratch.iterdir())
        run.terminate()
        run.stderr.read()
    assert (run.returncode, list(scratch.iterdir())) == (143, [])


def test_a_close_verdict_takes_the_median_of_several_runs():
    native = Timing(2, 1, 9, 0)
    assert [_is_close(native, Timing(2, step, 3, 0)) for step in (0.8, 0.9, 1.05, 1.2)] == [
        0,
        1,
        1,
        0,
    ]
    assert _median((native, Timing(9, 3, 0, 0), Timing(1, 2, 0, 0))) == Timing(2, 2, 9, 0)


def test_try_changes_nothing_and_a_switched_case_runs(folder, capsys):
    assert command("switch", folder) == 0
    before = contents(folder)
    assert command("try", folder, "--steps", 2) == 0
    assert contents(folder) == before
    said = capsys.readouterr()
    assert "Running all fields, CPU\n    step 1 of 5\n" in said.err
    lines = said.out.splitlines()
    rows = [line.split() for line in lines if "CPU  " in line]
    assert [0 < float(row[-3]) < 1e-3 for row in rows] == [True, True]
    undo = next(line for line in lines if line.endswith("--undo") and "Switched" not in line)
    assert shlex.split(undo) == ["ldusolve", "openfoam", "switch", str(folder), "--undo"]

    case = Case(folder.rename(folder.with_name("plain")))
    case.append(CONTROL, "endTime 0.005;")
    case.run("blockMesh")
    assert case.run("icoFoam").count("ldusolve:  Solving for p,") == 2


@pytest.mark.parametrize(
    ("step", "steps", "pays", "words"),
    [(2, 100, False, "own solvers are faster"), (0.5, 100, True, "after 22 steps"),
     (0.5, 10, False, "This run has 10"), (0.99, None, False, "about as fast")],
)  # fmt: skip
def test_a_gain_must_repay_the_start(step, steps, pays, words):
    verdict = _verdict(Timing(2, 1, 9, 0), Timing(12, step, 3, 0), steps)
    assert (words in verdict[0], verdict[1]) == (True, pays)


def test_steps_without_iterations_give_no_advice():
    assert not _verdict(Timing(2, 1, 0, 0), Timing(2, 0.5, 0, 0), None)[1]
