import json

import pytest
from support import CASES

from benchmarks import main
from benchmarks.table import Table, as_html
from ldusolve.gates import parity, samples


@pytest.fixture
def report(tmp_path, monkeypatch):
    small = parity.kernel_checks({"tangled": samples.tangled(50)})
    monkeypatch.setattr(main, "all_checks", lambda _: small)
    options = ["--backends", "serial", "parallel", "--sizes", "6", "9", "--peer-sizes", "9"]
    options += ["--rounds", "1", "--output", str(tmp_path)]
    return lambda *more: main.main([CASES / "cavity_p.npz"], [*options, *more])


def test_it_writes_json_and_a_self_contained_page(report, tmp_path):
    assert report() == 0
    tables = json.loads((tmp_path / "report.json").read_text(encoding="utf-8"))
    assert {row["gate"] for row in tables["Parity"]["rows"]} == {"passed"}
    assert [row["cells"] for row in tables["Solves"]["rows"]] == [216, 216, 729, 729]
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "<svg" in page
    assert not any(link in page for link in (" src=", 'href="http', "<link"))


@pytest.mark.slow
def test_it_times_coupled_steps(report, tmp_path):
    assert report("--sections", "coupled", "--sizes", "9", "--backends", "serial") == 0
    tables = json.loads((tmp_path / "report.json").read_text(encoding="utf-8"))
    assert [0 < row["iterations"] < 30 for row in tables["Coupled steps"]["rows"]] == [True] * 3


@pytest.mark.slow
def test_it_races_finite_elements_and_draws_them(report, tmp_path):
    pytest.importorskip("skfem")
    assert report("--sections", "elements", "saddle-points", "--backends", "serial") == 0
    tables = json.loads((tmp_path / "report.json").read_text(encoding="utf-8"))
    rows = tables["Finite elements against peers"]["rows"]
    assert {"ldusolve", "PyAMG"} <= {row["solver"] for row in rows if row["residual"] < 1e-7}
    assert len(tables["Steps of a Stokes flow"]["rows"]) == 2
    assert "slanted anisotropy" in (tmp_path / "peers.svg").read_text(encoding="utf-8")


@pytest.mark.slow
@pytest.mark.parametrize(
    "section", ["fixed-costs", "columns", "iterations", "auto", "small", "bandwidth", "fipy"]
)
def test_a_section_that_is_not_a_default_runs(report, tmp_path, section):
    system = str(CASES / "pitzDaily_p.npz")
    backends = ["serial", "gpu"] if section == "fixed-costs" else ["serial"]
    assert report("--sections", section, "--systems", system, "--backends", *backends) == 0
    assert "<td" in (tmp_path / "report.html").read_text().rpartition("<table")[2]


def test_it_exits_1_if_a_gate_fails(report, monkeypatch, capsys):
    monkeypatch.setattr(parity, "FLOAT64_LIMIT", 1e-20)
    assert report("--sections", "parity") == 1
    assert "FAILED" in capsys.readouterr().out


def test_a_files_name_stays_text():
    assert "<script>" not in as_html([Table("Solves", "", [{"system": "<script>"}])])
