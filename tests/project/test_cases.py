import runpy
import sys

import pytest
from support import CASES, run_python


@pytest.mark.parametrize("script", ["lid_driven_cavity.py", "coupled_cavity.py"])
def test_the_cavity_matches_ghia(script, tmp_path, monkeypatch, capsys):
    monkeypatch.syspath_prepend(CASES)
    monkeypatch.setattr(sys, "argv", ["cavity", "--picture", str(tmp_path / "cavity.png")])
    runpy.run_path(str(CASES / script), run_name="__main__")
    assert float(capsys.readouterr().out.partition("Shin: ")[2].split()[0]) < 0.01
    assert (tmp_path / "cavity.png").read_bytes().startswith(b"\x89PNG")


def test_the_wall_distance_example(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["walls", "--picture", str(tmp_path / "walls.png")])
    runpy.run_path(str(CASES / "wall_distance.py"), run_name="__main__")
    assert "farthest cell is 11 from" in capsys.readouterr().out
    assert (tmp_path / "walls.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.slow
def test_the_conductivity_is_recovered(tmp_path):
    """In its own process: torch's optimisers import Triton, which crashes once Mesa is loaded."""
    pytest.importorskip("torch", reason="torch is not installed")
    code = """
        import os, runpy, sys
        sys.argv = ["plate", "--picture", os.environ["PICTURE"]]
        print(float(runpy.run_path(os.environ["CASE"])["error"]))
    """
    paths = {"PICTURE": str(tmp_path / "k.png"), "CASE": str(CASES / "recover_conductivity.py")}
    assert float(run_python(code, **paths).split()[-1]) < 0.2
    assert (tmp_path / "k.png").read_bytes().startswith(b"\x89PNG")
