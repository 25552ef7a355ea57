import contextlib
import io
import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest
import scipy.io
from support import CASES, backend_or_skip, environment, relative_residual

import ldusolve as ldu
from ldusolve.cli import main
from ldusolve.gates import parity, samples

CAVITY = str(CASES / "cavity_p.npz")


def test_it_ends_with_a_line_like_openfoams(capsys):
    options = ["--preconditioner", "dic", "--norm", "openfoam", "--atol", "1e-8", "--rtol", "0"]
    assert main(["solve", CAVITY, *options]) == 0
    assert re.fullmatch(
        r"cg\+dic:  Solving for cavity_p, Initial residual = 0.0366985,"
        r" Final residual = 5.988\d*e-09, No Iterations 35",
        capsys.readouterr().out.splitlines()[-1],
    )


def test_json_rhs_and_output(tmp_path, capsys, backend):
    np.save(tmp_path / "b.npy", b := np.linspace(1, 2, 400))
    files = ["--rhs", str(tmp_path / "b.npy"), "--output", str(tmp_path / "x.npy")]
    assert main(["solve", CAVITY, "--json", "--backend", backend.name, *files]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result.keys() == {
        *("status", "success", "message", "iterations", "initial_residual", "final_residual"),
        *("history", "method", "preconditioner", "backend"),
    }
    assert (result["status"], result["backend"]) == ("converged", backend.name)
    assert relative_residual(ldu.load(CAVITY).matrix, b, np.load(tmp_path / "x.npy")) < 2e-8


def test_hints_come_from_text_or_npy(tmp_path, capsys):
    beam = ldu.gallery.cantilever(5)
    ldu.save(system := tmp_path / "beam.npz", *beam)
    np.savetxt(tmp_path / "modes.txt", modes := ldu.rigid_body_modes(beam.points))
    np.save(tmp_path / "modes.npy", modes)
    np.savetxt(tmp_path / "fields.txt", np.arange(len(modes)) % 3, "%d")
    counts = []
    for hint in "--fields fields.txt", "--near-null modes.txt", "--near-null modes.npy":
        flag, name = hint.split()
        assert main(["solve", str(system), "--json", flag, str(tmp_path / name)]) == 0
        counts.append(json.loads(capsys.readouterr().out)["iterations"])
    assert counts[0] > 1.5 * counts[1] == 1.5 * counts[2]
    np.savetxt(tmp_path / "modes.txt", modes[1:])
    assert main(["solve", str(system), "--near-null", str(tmp_path / "modes.txt")]) == 2
    assert "modes.txt" in capsys.readouterr().err


def test_inspect_shows_a_flows_fields(tmp_path, capsys):
    ldu.save(system := tmp_path / "flow.npz", *ldu.gallery.stokes((48, 48)))
    assert main(["inspect", str(system)]) == 0
    said = capsys.readouterr().out
    assert [each in said for each in ("2, found", "2,304 constraints", "with schur")] == [True] * 3


def test_a_failed_solve_exits_1_and_keeps_the_old_output(tmp_path, capsys):
    (output := tmp_path / "x.npy").write_text("old")
    assert main(["solve", CAVITY, "--max-iter", "1", "--output", str(output)]) == 1
    assert "max_iterations" in capsys.readouterr().err
    assert output.read_text() == "old"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["no-such-file"], "No such file"),
        ([__file__], "is not a system"),
        ([CAVITY, "--rtol", "-1"], "rtol must be"),
        ([CAVITY, "--backend", "gpu", "--adapter", "no such card"], "no GPU adapter"),
    ],
)
def test_bad_input_exits_2_with_one_line(capsys, arguments, message):
    backend_or_skip("gpu" if "gpu" in arguments else "serial")
    assert main(["solve", *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_devices_names_the_adapter(capsys, gpu):
    assert main(["devices"]) == 0
    assert repr(gpu).split("(")[1].split()[0] in capsys.readouterr().out


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pytest.importorskip("pty").openpty()
    command = [sys.executable, "-m", "ldusolve", "solve", CAVITY]
    shown = b""
    with subprocess.Popen(command, stderr=theirs, env=environment(TERM="xterm")) as process:
        os.close(theirs)
        with contextlib.suppress(OSError):  # how Linux says that the terminal has closed
            while text := os.read(ours, 4096):
                shown += text
    assert process.returncode == 0
    assert b"Iteration" in shown


def test_plot(tmp_path, capsys):
    assert main(["solve", CAVITY, "--plot", str(tmp_path / "history.png")]) == 0
    assert (tmp_path / "history.png").read_bytes().startswith(b"\x89PNG")
    assert main(["solve", CAVITY, "--plot", str(tmp_path / "history")]) == 2
    assert "such as .png" in capsys.readouterr().err


def test_inspect_shows_where_an_answer_is_wrong(tmp_path, capsys):
    x = ldu.solve(*ldu.load(CAVITY), rtol=0).x
    x[210] += 1
    np.save(tmp_path / "x.npy", x)
    assert main(["inspect", CAVITY, "--x", str(tmp_path / "x.npy")]) == 0
    output = capsys.readouterr().out
    assert re.findall(r"Lane \d +(\d+) cells", output) == ["395", "0", "0", "5"]
    assert sorted(re.findall(r"cell (\d+): ", output)) == ["190", "209", "210", "211", "230"]
    assert re.search(r"cell 210: .*more than two neighbours", output)


def test_inspect_judges_an_answer_by_the_right_hand_side_that_it_solved(tmp_path, capsys):
    A, b, _ = ldu.gallery.poisson((5, 5))
    matrix, rhs, x = (str(tmp_path / name) for name in ("A.mtx", "b.npy", "x.npy"))
    scipy.io.mmwrite(matrix, A.to_scipy())
    np.save(rhs, b)
    np.save(x, ldu.solve(A, b, rtol=0).x)
    assert main(["inspect", matrix, "--x", x, "--rhs", rhs]) == 0
    assert re.search("Lane 0 +25 cells", capsys.readouterr().out)
    assert main(["inspect", matrix, "--x", x]) == 0
    assert "b is all ones" in capsys.readouterr().err


@pytest.mark.parametrize("flag", ["--output", "--plot"])
def test_a_missing_folder_is_refused_before_the_solve(tmp_path, capsys, flag):
    assert main(["solve", CAVITY, flag, str(tmp_path / "absent" / "x.png")]) == 2
    output, error = capsys.readouterr()
    assert (output, "no folder" in error) == ("", True)


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"ldusolve {ldu.__version__}\n"


def test_inspect_says_why_a_system_is_hard(tmp_path, capsys):
    A = ldu.LduMatrix([0, 2], [1, 3], [-1, -1, -5000, -1000], [1, 2000], [1, 2000])
    ldu.save(tmp_path / "hard.npz", A, [1, 2, 0, 0])
    assert main(["inspect", str(tmp_path / "hard.npz")]) == 0
    output = capsys.readouterr().out
    for fact in [
        "4 cells, 2 faces",
        " symmetric",
        "4 negative",
        "25.0% of rows strict, 50.0% weak, 25.0% not dominant",
        "0.5, in row 3",
        "1 to 5e+03",
        "2 to 2 entries",
        "2 cells around cell 0; the source sums to 3",
        "cg with dic on serial",
    ]:
        assert fact in output


@pytest.fixture
def few_gates(monkeypatch):
    small = parity.kernel_checks({"tangled": samples.tangled(50)})
    monkeypatch.setattr(parity, "all_checks", lambda _: small)


@pytest.mark.usefixtures("few_gates")
def test_check_names_the_adapter(backend, capsys):
    assert main(["check", "--backend", backend.name]) == 0
    assert re.fullmatch(
        rf"Checking {re.escape(repr(backend))}\n  (\d\d) of \1 gates passed\n",
        capsys.readouterr().out,
    )


@pytest.mark.usefixtures("few_gates")
def test_check_exits_1_if_a_gate_fails(monkeypatch, capsys):
    monkeypatch.setattr(parity, "FLOAT64_LIMIT", 1e-20)
    assert main(["check", "--backend", "serial"]) == 1
    assert "spmv in float64 FAILED on tangled" in capsys.readouterr().out


@pytest.mark.usefixtures("few_gates")
def test_check_without_a_gpu(monkeypatch, capsys):
    backend_or_skip("gpu")
    monkeypatch.setattr("ldusolve.backends.gpu.adapters._enumerate", list)
    assert main(["check"]) == 0
    assert "Skipping gpu: no GPU adapter" in capsys.readouterr().out
    assert main(["check", "--backend", "gpu"]) == 2


@pytest.mark.parametrize("flag", ["--output", "--plot"])
def test_an_output_never_replaces_an_input(tmp_path, capsys, flag):
    ldu.save(system := tmp_path / "system.png", *ldu.gallery.poisson(2))
    (rhs := tmp_path / "b.png").write_text("1\n" * 8)
    link = tmp_path / "link.png"
    link.symlink_to(system) if os.name == "posix" else link.hardlink_to(system)
    (twin := tmp_path / "twin.png").hardlink_to(system)
    before = system.read_bytes(), rhs.read_bytes()
    for output in system, link, twin, rhs:
        assert main(["solve", str(system), "--rhs", str(rhs), flag, str(output)]) == 2
        assert "would replace" in capsys.readouterr().err
    assert (system.read_bytes(), rhs.read_bytes()) == before


def test_an_output_may_be_thrown_away():
    assert main(["solve", CAVITY, "--output", os.devnull, "--plot", os.devnull]) == 0


@pytest.mark.skipif(os.name != "posix", reason="it needs /dev/stdout")
def test_an_output_is_written_through_to_a_pipe_a_device_or_a_log(tmp_path):
    command = [sys.executable, "-P", "-m", "ldusolve", "solve", CAVITY, "--output", "/dev/stdout"]
    piped = subprocess.run(command, env=environment(), capture_output=True, check=True)
    assert np.array_equal(np.load(io.BytesIO(piped.stdout)), ldu.solve(*ldu.load(CAVITY)).x)
    assert b"converged" in piped.stderr
    (log := tmp_path / "log").write_bytes(b"earlier\n")
    with log.open("ab") as stream:
        subprocess.run(command, env=environment(), stdout=stream, check=True)
    assert log.read_bytes() == b"earlier\n" + piped.stdout
    (picture := tmp_path / "null.svg").symlink_to(os.devnull)
    assert main(["solve", CAVITY, "--output", os.devnull, "--plot", str(picture)]) == 0
    assert picture.is_char_device()


def test_with_rhs_a_file_needs_no_source(tmp_path, capsys):
    np.savez(system := tmp_path / "a.npz", owner=[0], neighbour=[1], diag=[2, 2], upper=[-1])
    np.save(rhs := tmp_path / "b.npy", [[3.0, 0]])
    assert main(["solve", str(system), "--rhs", str(rhs), "--output", str(tmp_path / "x.npy")]) == 0
    np.testing.assert_allclose(np.load(tmp_path / "x.npy"), [2, 1])
    assert main(["solve", str(system)]) == 2
    assert "it has no source" in capsys.readouterr().err
