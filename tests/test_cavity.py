import runpy
import sys

from support import CASES


def test_the_cavity_matches_ghia(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["cavity", "--picture", str(tmp_path / "cavity.png")])
    runpy.run_path(str(CASES / "lid_driven_cavity.py"), run_name="__main__")
    assert float(capsys.readouterr().out.partition("Shin: ")[2].split()[0]) < 0.01
    assert (tmp_path / "cavity.png").read_bytes().startswith(b"\x89PNG")
