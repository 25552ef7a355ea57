"""Kernels that other processes compile for a first solve."""

import subprocess
import sys
from unittest.mock import Mock

import pytest
from numba.core import event
from support import CASES, ROOT, environment

from ldusolve.cli import ahead
from ldusolve.matrix.ldu import _multiply
from ldusolve.runtime.pool import share_out

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="its cache has no locks")


def python(*arguments, **variables):
    command, env = [sys.executable, *map(str, arguments)], environment(**variables)
    return subprocess.run(command, env=env, capture_output=True, text=True, check=True)


def test_the_list_is_that_of_the_first_solve():
    """To renew it: `python tests/cli/first_solve.py`, into ldusolve/cli/first_solve.txt."""
    assert python(ROOT / "tests/cli/first_solve.py").stdout == ahead.LIST.read_text()


@pytest.fixture
def helper(monkeypatch, tmp_path):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    with ahead._start(0, 1) as process:
        yield process


@pytest.mark.slow
def test_a_helper_leaves_nothing_for_the_solve_to_compile(helper, tmp_path):
    assert helper.wait() == 0
    case = CASES / "pitzDaily_p.npz"
    solve = python("-m", "ldusolve", "solve", case, NUMBA_CACHE_DIR=str(tmp_path))
    assert "converged" in solve.stdout
    assert "compiling" not in solve.stderr


def test_a_helper_ends_with_its_caller(helper, tmp_path):
    helper.stdin.close()
    assert helper.wait() == 0
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.parametrize(("threads", "cores", "count"), [(None, 16, 4), (3, 16, 2), (8, 1, 0)])
def test_helpers_start_once_on_the_cores_that_are_allowed(monkeypatch, threads, cores, count):
    started = []
    monkeypatch.setattr(ahead, "available_threads", lambda: cores)
    monkeypatch.setattr(ahead, "_start", lambda *_: started.append(Mock()) or started[-1])
    with ahead.compiling_ahead(threads):
        event.start_event("numba:compile", {"dispatcher": _multiply})  # which is not listed
        assert not started
        for _ in range(2):
            event.start_event("numba:compile", {"dispatcher": share_out})
    assert [each.wait.call_count for each in started] == [1] * count


def test_a_helper_that_cannot_start_is_done_without(monkeypatch):
    monkeypatch.setattr(ahead, "available_threads", lambda: 2)
    monkeypatch.setattr(ahead, "Popen", refusal := Mock(side_effect=BlockingIOError))
    with ahead.compiling_ahead(None):
        event.start_event("numba:compile", {"dispatcher": share_out})
    assert refusal.called
