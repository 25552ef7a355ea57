"""The examples in the manual run, and the reference is complete."""

import re

import pytest
from support import ROOT

import ldusolve as ldu


@pytest.mark.parametrize("page", ["README.md", "docs/solving.md", "docs/elements.md"])
def test_examples_in_the_manual(page, monkeypatch):
    monkeypatch.chdir(ROOT)
    blocks = re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.S)
    scope = {}
    exec("\n".join(blocks), scope)
    assert scope["solution"].success


def test_the_reference_lists_every_public_name():
    reference = (ROOT / "docs/reference.md").read_text(encoding="utf-8")
    names = [*ldu.__all__, *(f"gallery.{name}" for name in ldu.gallery.__all__)]
    names += [f"graph.{name}" for name in ldu.graph.__all__]
    names += [f"mpi.{name}" for name in ldu.mpi.__all__]
    assert [name for name in names if f"`{name}" not in reference] == []


def test_the_graph_page():
    page = (ROOT / "docs/graph.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.S)[1], scope := {})
    assert scope["to_wall"].max() == 19


@pytest.mark.slow
def test_stokes_and_elasticity_on_scikit_fems_page():
    pytest.importorskip("skfem")
    page = (ROOT / "docs/skfem.md").read_text(encoding="utf-8")
    exec("".join(re.findall(r"```python\n(.*?)```", page, re.S)), scope := {})
    assert abs(scope["D"] @ scope["flow"][: scope["V"].N]).max() < 1e-10 < abs(scope["flow"]).max()
    assert scope["bent"][1::2].max() > 0.1


@pytest.mark.parametrize("host", ["scipy", "fipy", "skfem", "jax"])
def test_an_integrations_page(host, capsys):
    pytest.importorskip(host, reason=f"{host} is not installed")
    page = (ROOT / f"docs/{host.replace('jax', 'gradients')}.md").read_text(encoding="utf-8")
    code, printed = re.search(r"```python\n(.*?  # ([^\n]*)\n)```", page, re.S).groups()
    exec(code, {})
    assert capsys.readouterr().out.strip() == printed
