"""Small systems, where Python's overhead could rule."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from os import environ
from pathlib import Path
from time import perf_counter
from typing import Any

import scipy.sparse.linalg

from ldusolve.io import load
from ldusolve.runtime.inputs import Floats

from .speed import Contender
from .table import Cell, Table
from .timing import METHOD, Run, race

_CELLS = range(2000, 13_000)


def small_systems(run: Run) -> Iterator[Table]:
    table = Table(
        "Small systems",
        "A step with auto, against the best of SciPy's Krylov solves with Jacobi, which is given a"
        f" CSR matrix. From zero to a relative residual of 1e-8. {METHOD}",
    )
    for path in run.systems:
        A, source, x0 = load(path)
        if A.n_cells not in _CELLS:
            continue
        b, M = source - A @ x0, A.to_scipy()
        names = ["cg"] * A.is_symmetric + ["bicgstab", "gmres"]
        theirs = {name: partial(_scipy, name, M, b) for name in names}
        tasks: dict[str, Callable[[], object]] = {"ours": Contender(A, b, "auto").step}
        seconds = race(tasks | {name: task for name, task in theirs.items() if task()}, run.rounds)
        ours, best = seconds.pop("ours"), min(seconds, key=seconds.__getitem__)
        row: dict[str, Cell] = {"system": path.stem, "cells": A.n_cells, "step ms": 1e3 * ours}
        row["SciPy's best"], row["times ours"] = best, seconds[best] / ours
        table.rows.append(row)
    yield table


def _scipy(method: str, M: Any, b: Floats) -> bool:
    inverse, linalg = 1 / M.diagonal(), scipy.sparse.linalg
    jacobi = linalg.LinearOperator(M.shape, matvec=lambda r: inverse * r, dtype=float)
    most = 100 if method == "gmres" else 2000  # GMRES counts restarts
    return bool(getattr(linalg, method)(M, b, rtol=1e-8, M=jacobi, maxiter=most)[1] == 0)


def start_up(run: Run) -> Iterator[Table]:
    table = Table(
        "The README's first solve",
        f"The whole command, with an empty cache of kernels and then with a full one. {METHOD}",
    )
    case = (run.cases[0].parent / "pitzDaily_p.npz").resolve()
    with tempfile.TemporaryDirectory() as cache:
        command = partial(
            subprocess.run, [sys.executable, "-m", "ldusolve", "solve", case], check=True,
            cwd=Path(__file__).parents[1], env=environ | {"NUMBA_CACHE_DIR": cache},
            capture_output=True,
        )  # fmt: skip
        start = perf_counter()
        command()
        table.rows.append({"first s": perf_counter() - start, **race({"later s": command}, 5)})
    yield table
