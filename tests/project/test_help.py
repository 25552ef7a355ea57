"""What `help()` and an editor show of each public name."""

import doctest
import importlib
import inspect
import re
from dataclasses import fields, is_dataclass
from typing import get_args

import pytest
from support import ROOT, run_python

import ldusolve as ldu
from ldusolve.krylov import METHODS
from ldusolve.krylov.method import NORMS
from ldusolve.preconditioners import PRECONDITIONERS
from ldusolve.runtime import names

FOLDERS = [str(ROOT / "tests"), str(ROOT / "tests/project")]
NEEDS = {
    "mpi": ["mpi4py.MPI", "pymetis"],
    "adapters.fipy": ["fipy"],
    "adapters.jax": ["jax"],
    "adapters.torch": ["torch"],
}
MODULES = "", "gallery", "graph", "mpi", "adapters.scipy", "adapters.fipy", "adapters.skfem"
MODULES += "adapters.jax", "adapters.torch"
CHOICES = "method", "preconditioner", "norm", "backend", "op", "combine", "criterion"


def public(name):
    """The module's functions and classes, and those classes' own methods."""
    for needed in NEEDS.get(name, []):
        if not importlib.util.find_spec(needed.partition(".")[0]):
            pytest.skip(f"{needed} is not installed")
    module = importlib.import_module(f"ldusolve.{name}".rstrip("."))
    for item in (getattr(module, each) for each in module.__all__):
        if not inspect.ismodule(item):
            yield item
        for attribute in vars(item) if inspect.isclass(item) else ():
            member = getattr(item, attribute, None) if attribute[0] != "_" else None
            if inspect.isfunction(member) or inspect.ismethod(member):
                yield member


def arguments(item):
    if is_dataclass(item):
        return [field.name for field in fields(item)]
    if item in (ldu.Backend, ldu.BackendError, ldu.Status):  # users do not make these
        return []
    return [name for name in inspect.signature(item).parameters if name != "self"]


@pytest.mark.parametrize("module", MODULES)
def test_every_argument_and_result_is_explained(module):
    for item in public(module):
        text = inspect.getdoc(item)
        for name in arguments(item):
            assert re.search(rf"(?m)^    {name}: ", text), (item, name)
        if not inspect.isclass(item):
            returns = inspect.signature(item).return_annotation not in (None, "None")
            assert ("Returns:" in text) == returns, item
            assert "Raises:" in text or not arguments(item), item


def failed_examples(module):
    runner, parser = doctest.DocTestRunner(), doctest.DocTestParser()
    for item in public(module):
        scope = dict(vars(inspect.getmodule(item)))
        test = parser.get_doctest(inspect.getdoc(item), scope, item.__qualname__, None, None)
        if not test.examples or runner.run(test).failed:
            yield item.__qualname__


@pytest.mark.parametrize("module", [name for name in MODULES if name != "mpi"])
def test_every_example_runs(module):
    assert list(failed_examples(module)) == []


def test_every_example_with_mpi_runs():
    """In a process of its own, since one that has started MPI cannot run `mpiexec`."""
    assert list(public("mpi"))
    code = "import test_help; print(list(test_help.failed_examples('mpi')))"
    assert run_python(f"import sys; sys.path += {FOLDERS!r}; {code}") == "[]"


@pytest.mark.parametrize("module", MODULES)
def test_choices_are_literals(module):
    for item in filter(lambda item: not is_dataclass(item), public(module)):
        for name in set(CHOICES) & set(arguments(item)):
            hint = inspect.signature(item).parameters[name].annotation
            hint = eval(hint, vars(inspect.getmodule(item))) if isinstance(hint, str) else hint
            assert "Literal[" in str(hint), (item, name)


def test_the_literals_name_what_there_is():
    assert get_args(names.MethodName) == ("auto", *METHODS)
    assert get_args(names.PreconditionerName) == ("auto", *PRECONDITIONERS)
    assert get_args(names.NormName) == tuple(NORMS)


def test_the_stopping_rule_and_the_version():
    for item in ldu.Solver, ldu.Solver.solve, ldu.solve:
        assert "residual <= max(atol, rtol * initial_residual)" in item.__doc__
    assert re.fullmatch(r"\d+\.\d+\.\d+", ldu.__version__)
