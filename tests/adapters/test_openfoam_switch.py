"""`ldusolve openfoam switch` and `try`, as a user calls them. They need an active OpenFOAM."""

import shlex
import shutil

import pytest

from benchmarks.foamcase import tutorials
from ldusolve.adapters.openfoam.case import CONTROL, SOLUTION, Case
from ldusolve.adapters.openfoam.trial import Timing
from ldusolve.cli import main
from ldusolve.cli.trial import _verdict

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
    Case(folder).append(SOLUTION, '#include "missing"')
    refused("missing")


def test_try_changes_nothing_and_a_switched_case_runs(folder, capsys):
    assert command("switch", folder) == 0
    before = contents(folder)
    assert command("try", folder, "--steps", 2) == 0
    assert contents(folder) == before
    lines = capsys.readouterr().out.splitlines()
    rows = [line.split() for line in lines if "CPU" in line]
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
