"""Solves across MPI ranks. The checks themselves are in the two files beside this."""

import json
import subprocess
import sys
from importlib.util import find_spec
from shutil import which

import numpy as np
import pytest
from support import CASES, ROOT, environment, float64_gpu, run_python

import ldusolve as ldu

pytestmark = pytest.mark.skipif(
    not (find_spec("mpi4py") and find_spec("pymetis") and which("mpiexec")),
    reason="it needs mpi4py, pymetis and mpiexec",
)


def mpiexec(n_ranks, *arguments):
    return subprocess.run(
        ["mpiexec", "-n", str(n_ranks), sys.executable, *map(str, arguments)],
        env=environment(MPIEXEC_TIMEOUT="280"), capture_output=True, text=True, timeout=300,
    )  # fmt: skip


def passes(n_ranks, *checks, script="on_ranks.py"):
    result = mpiexec(n_ranks, "-m", "mpi4py", ROOT / "tests/mpi" / script, *checks)
    assert result.returncode == 0, result.stderr
    return result.stdout.strip() == "all passed"


@pytest.mark.parametrize(
    ("n_ranks", "check"),
    [(1, "real_systems"), pytest.param(8, "real_systems 3", marks=pytest.mark.slow)],
)
def test_real_systems_reach_the_residual_of_one_process(n_ranks, check):
    assert passes(n_ranks, check)


def test_on_two_ranks():
    assert passes(
        2, "real_systems", "gates serial", "a_lost_message_fails_the_gates",
        "multigrid_spans_the_ranks", "communicators_and_cores",
        "a_border_is_reused_only_if_all_ranks_have_it", "recycling serial",
        "a_change_on_one_rank_is_seen serial", "ctrl_c_on_a_waiting_rank", "blocks",
    )  # fmt: skip


@pytest.mark.slow
def test_hard_systems_and_failures_on_three_ranks():
    assert passes(
        3, "real_systems", "every_choice_with_every_level_split", "floating_regions",
        "a_face_of_zero_parts_regions", "penalty_rows", "the_ladder serial", "ranks_without_cells",
        "bad_input_raises_everywhere", "an_exception_anywhere_raises_everywhere",
        "columns_and_transposes serial", "an_approximation serial", "blocks", "from_scipy",
        "solids_and_flows", "boundary_rows_in_other_units",
    )  # fmt: skip


@pytest.mark.slow
def test_two_ranks_share_a_gpu():
    float64_gpu()
    assert passes(
        2, "gates gpu", "floating_regions gpu-f32", "only_halos_cross_the_bus", "the_ladder gpu-f32"
    )


@pytest.mark.parametrize(
    ("n_ranks", "checks"),
    [
        (3, ["only_the_leader_opens_the_card", "grouped 000", "too_little_shared_memory"]),
        (4, ["grouped 0101"]),
    ],
)
@pytest.mark.slow
def test_merged_ranks(n_ranks, checks):
    float64_gpu()
    assert passes(n_ranks, *checks, script="on_one_gpu.py")


def test_the_command_reports_once_and_keeps_the_files_order(tmp_path):
    system, output = CASES / "pitzDaily_p.npz", tmp_path / "x.npy"
    result = mpiexec(3, "-m", "ldusolve", "solve", system, "--mpi", "--json", "--output", output)
    assert (result.returncode, json.loads(result.stdout)["status"]) == (0, "converged")
    A, b, x0 = ldu.load(system)
    assert np.linalg.norm(b - A @ np.load(output)) <= 1e-8 * np.linalg.norm(b - A @ x0)


def test_the_command_refuses_once(tmp_path):
    result = mpiexec(2, "-m", "ldusolve", "solve", tmp_path / "absent.npz", "--mpi")
    assert (result.returncode, result.stderr.count("ldusolve: error")) == (2, 1)


def test_the_manuals_example(tmp_path):
    page = (ROOT / "docs/mpi.md").read_text(encoding="utf-8")
    (tmp_path / "line.py").write_text(page.split("```python\n")[1].split("```")[0])
    assert mpiexec(2, tmp_path / "line.py").stdout.strip() == "converged"


def test_mpi_is_optional():
    code = """
        import sys
        sys.modules["mpi4py"] = None
        import ldusolve as ldu
        try:
            ldu.mpi.partition(None)
        except ldu.BackendError as error:
            print(error)
    """
    assert "extra 'mpi'" in run_python(code)
