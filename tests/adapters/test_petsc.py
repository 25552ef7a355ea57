"""Clients of PETSc, which are in the folder beside this.

FENICSX_PREFIX names a conda environment with FEniCSx, a C compiler and our dependencies.
"""

import os
import subprocess

import pytest
from support import ROOT

PREFIX, CLIENTS = os.environ.get("FENICSX_PREFIX"), ROOT / "tests/adapters/petsc_clients"
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not PREFIX, reason="it needs FENICSX_PREFIX")]


def run(*command):
    result = subprocess.run(
        ["micromamba", "run", "-p", PREFIX, *map(str, command)],
        env=os.environ | {"PYTHONPATH": str(ROOT), "MPIEXEC_TIMEOUT": "580"},
        capture_output=True, text=True, timeout=600,
    )  # fmt: skip
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


@pytest.mark.parametrize(
    ("client", "n_ranks"), [("conventions", 1), ("conventions", 3), ("fenicsx", 1), ("fenicsx", 2)]
)
def test_a_python_client(client, n_ranks):
    said = run("mpiexec", "-n", n_ranks, "python", "-m", "mpi4py", CLIENTS / f"{client}.py")
    assert said.endswith("all passed\n")


def test_a_c_program_switches_from_its_command_line(tmp_path):
    flags = run("pkg-config", "--cflags", "--libs", "PETSc").split()
    run("mpicc", CLIENTS / "line.c", "-o", tmp_path / "line", *flags)
    options = "-python -ksp_type python -ksp_python_type ldusolve.adapters.petsc.KSP"
    options += " -ksp_rtol 1e-9 -ksp_converged_reason -ksp_view"
    for n_ranks in 1, 2:
        said = run("mpiexec", "-n", n_ranks, tmp_path / "line", *options.split())
        assert "CONVERGED_RTOL" in said
        assert "cg with amg" in said
        assert "peak 0.250000" in said
