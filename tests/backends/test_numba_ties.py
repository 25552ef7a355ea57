"""Kernels that are called by their addresses, and a Numba that differs from ours."""

import re
import subprocess
import sys
import time
import tracemalloc
from types import SimpleNamespace

import numba
import numpy as np
import pytest
from llvmlite import ir
from support import environment

from ldusolve.runtime import jit, ties
from ldusolve.runtime.jit import Ranged, kernel
from ldusolve.runtime.lanes import count_of, size_of
from ldusolve.runtime.tape import Call, Tape
from ldusolve.runtime.team import MIN_SHARE, Division, Team, available_threads


@Ranged
def allocate(first, last, sizes):
    for item in range(first, last):
        if sizes[item] < 0:
            raise IndexError("a planted fault")
        sizes[item] += np.zeros(sizes[item], np.int64).sum()


@pytest.mark.parametrize("way", ["threads", "tape", "tape on threads"])
@pytest.mark.parametrize(("size", "error"), [(-1, IndexError), (2**55, MemoryError)])
def test_a_kernels_exception_reaches_its_caller(way, size, error):
    sizes, threads = np.ones(2 * MIN_SHARE, np.int64), min(2, available_threads())
    if way == "threads":
        run = Team(threads).bind(allocate, len(sizes), sizes)
    else:
        division = Team(1 if way == "tape" else threads).divide(len(sizes))
        run = Tape([Call(allocate, (sizes,), len(sizes), division)])
    sizes[-1] = size
    with pytest.raises(error):
        run()
    sizes[-1] = 1
    run()


def test_a_size_is_dispatched_without_python(monkeypatch):
    @kernel
    def count(size):
        return count_of(size)

    counts = [1, 3, 16]
    assert [count(size_of(each)) for each in counts] == counts
    monkeypatch.setattr(type(count), "typeof_pyval", lambda *_: pytest.fail("typed in Python"))
    assert [count(size_of(each)) for each in counts] == counts


@pytest.mark.parametrize(
    ("change", "variables", "message"),
    [
        ("pass", {"NUMBA_DISABLE_JIT": "1"}, "unset NUMBA_DISABLE_JIT"),
        ("del Cache._load_overload", {}, "private parts of Numba, which differ.*_load_overload"),
        ("del CacheImpl.filename_base", {}, "private parts of Numba, which differ.*filename_base"),
    ],
)
def test_a_numba_that_does_not_fit_is_named(change, variables, message):
    code = f"from numba.core.caching import Cache, CacheImpl; {change}; import ldusolve"
    result = subprocess.run(
        [sys.executable, "-P", "-c", code],
        env=environment(**variables),
        capture_output=True,
        text=True,
    )
    assert re.match(f"ImportError: .*{message}", result.stderr.splitlines()[-1])


def test_code_from_another_compiler_is_not_loaded(monkeypatch):
    """After an upgrade a kernel's own file may be the same, and its entry not."""

    def misses():
        fresh = kernel(extremes.py_func)
        fresh(1, 2)
        return len(fresh.stats.cache_misses)

    misses()
    assert not misses()
    monkeypatch.setattr(jit, "_shared_source", time.time_ns)
    assert misses()


def test_an_entry_that_is_listed_but_not_yet_written_is_not_an_outdated_one(tmp_path):
    def result(addend, change=""):
        source = f"from ldusolve.runtime.jit import kernel\nf = kernel(lambda x: x + {addend})\n"
        if not (path := tmp_path / "own.py").exists() or path.read_text() != source:
            path.write_text(source)
        code = f"from numba.core.caching import *\n{change}\nimport own; print(own.f(0))"
        command = sys.executable, "-B", "-c", code
        return int(subprocess.check_output(command, cwd=tmp_path, env=environment()))

    assert result(1) == 1
    assert result(1000, "IndexDataCacheFile._save_data = lambda *_: None") == 1000
    assert result(1000) == 1000


def test_a_helper_that_returns_an_array_is_refused():
    parts = jit.inline(lambda a: (a[:1], a[1:]))
    with pytest.raises(TypeError, match="no array"):
        parts.compile((numba.int64[::1],))


def test_another_calling_convention_is_named():
    other = ir.FunctionType(ir.IntType(32), [ir.IntType(64)] * 10)
    context = SimpleNamespace(call_conv=SimpleNamespace(get_function_type=lambda *_: other))
    with pytest.raises(ImportError, match="calling convention"):
        ties.require_convention(context)


@kernel
def extremes(a, b):
    return min(a, b), max(a, b), int(b)


@pytest.mark.parametrize(
    "pair",
    [(2, -3), (np.uint32(2**32 - 1), -1), (np.float32(0.1), 0.1), (np.nan, 1.5), (-0.0, 0.0)],
)
def test_our_builtins_are_numbas(pair):
    assert repr(extremes(*pair)) == repr(numba.njit(extremes.py_func)(*pair))


@kernel
def from_a_slice(a):
    return len(a[1:])


@kernel
def from_a_copy(a):
    return len(a.copy())


@kernel
def from_indices(a):
    return len(a[a])


@kernel
def from_a_shift(a):
    a[1:] = a[:-1]
    return 0


@pytest.mark.parametrize("function", [from_a_slice, from_a_copy, from_indices, from_a_shift])
def test_a_kernel_frees_the_arrays_that_it_makes(function):
    given = np.zeros(100_000, np.int64)
    assert function(given) == function.py_func(given)
    references = sys.getrefcount(given)
    tracemalloc.start()
    function(given)
    left, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert left < given.nbytes / 2
    assert sys.getrefcount(given) == references


@Ranged
def count_visits(first, last, visits):
    for item in range(first, last):
        visits[item] += 1


def test_more_threads_than_cores_take_each_item_once():
    """They are late, or asleep, or lose their core in a piece, and jobs differ in their threads."""
    visits = np.zeros(100_003, np.int64)
    divisions = [Division(7, 8), Division(2, 1), Division(5, 3), Division(7, 1)]
    tape = Tape(Call(count_visits, (visits,), len(visits), each) for each in divisions)
    for _ in range(5):
        tape(100)
        time.sleep(0.02)
    assert np.all(visits == 2000)
