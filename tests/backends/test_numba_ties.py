"""Kernels that are called by their addresses, and a Numba that differs from ours."""

import re
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest
from llvmlite import ir
from support import environment

from ldusolve.runtime import ties
from ldusolve.runtime.jit import Ranged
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


def test_another_calling_convention_is_named():
    other = ir.FunctionType(ir.IntType(32), [ir.IntType(64)] * 10)
    context = SimpleNamespace(call_conv=SimpleNamespace(get_function_type=lambda *_: other))
    with pytest.raises(ImportError, match="calling convention"):
        ties.require_convention(context)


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
