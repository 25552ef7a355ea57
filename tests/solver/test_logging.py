import logging
import re

import pytest
import scipy.sparse as sp
from support import run_python

import ldusolve as ldu


@pytest.fixture
def log(caplog):
    caplog.set_level(logging.INFO, "ldusolve")
    return caplog


def test_it_tells_each_choice_and_set_up_once(log):
    A, b, _ = ldu.gallery.poisson(16)
    solver = ldu.Solver(A.with_coefficients(2 * A.diag, A.upper))
    for _ in range(2):
        solver.update(A)
        solver.solve(b)
    expected = [
        "auto chose the backend serial .*too small",
        "auto chose the method cg: .*symmetric",
        "auto chose the preconditioner dic: .*dominant",
        r"set up dic for 4096 cells in [\d.]+ ms",
        "auto chose the preconditioner amg: .*weakly dominant",
        r"set up amg for 4096 cells in [\d.]+ ms",
    ]
    for pattern, message in zip(expected, log.messages, strict=True):
        assert re.match(pattern, message)


def test_it_tells_restarts_and_fallbacks(log):
    ldu.solve(sp.csr_array([[1.0, 2], [-4, 1]]), [1, 1], preconditioner="none")
    assert re.search("bicgstab restarts after 1 iterations, .*broke down", log.text)
    assert re.search(r"bicgstab failed after \d+ iterations, so gmres went on", log.text)
    assert "chose the preconditioner" not in log.text


def test_it_is_silent_by_default():
    code = """
        import logging, sys, ldusolve as ldu
        sys.stderr = sys.stdout
        ldu.solve(*ldu.gallery.poisson(4), rtol=0)
        logging.basicConfig()
        ldu.solve(*ldu.gallery.poisson(4), rtol=0)
    """
    assert run_python(code) == ""
