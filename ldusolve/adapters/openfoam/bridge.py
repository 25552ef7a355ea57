"""The Python side of the plug-in. Libraries that earlier releases built call `solve` too."""

from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...backends import BACKENDS
from ...io import save
from ...runtime import inputs
from ...runtime.inputs import Floats
from ...runtime.ranks import ALONE
from ...solver.solution import Status
from ...solver.stopping import Criteria
from ...solver.sweeps import Swept, sweep
from .._kept import KeptSolver
from .matrix import BorderViews, FaceViews, FoamMatrix

_PRECONDITIONERS = {"diagonal": "jacobi", "fdic": "dic", "gamg": "amg"}  # by OpenFOAM's names
_RECYCLED = 4  # corrections, without an entry `recycle`
_LONGEST_REST = 64  # solves that skip the light path, after it has often declined


class Controls(NamedTuple):
    tolerance: float
    rel_tol: float
    min_iter: int
    max_iter: int
    method: str
    preconditioner: str
    backend: str
    dump: int
    recycle: int | None = None


class _LightPath:
    """For one field and its controls. Each time that it declines, it rests for longer."""

    def __init__(self, controls: Controls) -> None:
        inputs.require_choice("backend", controls.backend, BACKENDS)
        self._criteria = Criteria(
            controls.rel_tol, controls.tolerance, "openfoam", controls.min_iter, controls.max_iter,
            None,
        )  # fmt: skip
        self._is_allowed = controls.method == controls.preconditioner == "auto"
        self._is_allowed &= not controls.recycle
        self._resting = self._rest = 0

    def solve(self, A: FoamMatrix, b: Floats, x: Floats) -> Swept | None:
        self._resting -= 1
        if self._resting >= 0 or not self._is_allowed:
            return None
        system = A.diag, A.internal, A.couplings(), b, x
        swept = sweep(*system, self._criteria, A.ranks, symmetric=A.symmetric)
        # A symmetric matrix is most often the pressure's, which stays as it is.
        longer = min((8 if A.symmetric else 2) * max(self._rest, 1), _LONGEST_REST)
        self._resting = self._rest = 0 if swept else longer
        return swept


_solvers: dict[tuple[object, ...], KeptSolver] = {}  # for each mesh, field and choice
_solves: Counter[tuple[str, str]] = Counter()


@lru_cache(maxsize=1024)
def _light_path(mesh: str, field: str, controls: Controls) -> _LightPath:
    return _LightPath(controls)


def solve(
    case: str,
    mesh: str,
    field: str,
    settings: tuple[Any, ...],
    diag: memoryview,
    internal: FaceViews,
    cyclic: list[FaceViews],
    symmetric: bool,
    source: memoryview,
    psi: memoryview,
    n_ranks: int = 0,
    borders: Sequence[BorderViews] = (),
) -> tuple[float, float, int, bool, str]:
    """Solve into `psi`. Returns the two residuals, the iterations, success, and any warning."""
    controls, b, x = Controls(*settings), np.frombuffer(source), np.frombuffer(psi)
    A = FoamMatrix(diag, internal, cyclic, symmetric, n_ranks, borders)
    _solves[mesh, field] += 1
    if controls.dump and A.ranks is not ALONE:
        raise ValueError("dump saves a whole system, so it needs a serial run")
    if _solves[mesh, field] == controls.dump:
        region = "" if mesh == "region0" else f"{mesh}-"
        save(Path(case, f"ldusolve-{region}{field}-{controls.dump}.npz"), A.local(mesh), b, x)

    if swept := _light_path(mesh, field, controls).solve(A, b, x):
        if controls.backend.startswith("gpu") and A.ranks.rank == 0:
            _say_once(
                "strongly dominant systems, as of velocity and turbulence, are swept on the CPU,"
                " which is faster than sending them to the GPU"
            )
        return *swept, True, ""

    solution = _solver(mesh, field, controls).given(A.whole(mesh)).solve(
        b, x, rtol=controls.rel_tol, atol=controls.tolerance, norm="openfoam",
        min_iter=controls.min_iter, max_iter=controls.max_iter, check=False, out=x,
    )  # fmt: skip
    expected = solution.success or solution.status is Status.MAX_ITERATIONS
    residuals = solution.initial_residual, solution.final_residual
    return *residuals, solution.iterations, solution.success, "" if expected else solution.message


def _solver(mesh: str, field: str, controls: Controls) -> KeptSolver:
    name = controls.preconditioner.lower()
    choice: tuple[Any, ...] = controls.method, _PRECONDITIONERS.get(name, name), controls.backend
    if (key := (mesh, field, *choice, controls.recycle)) not in _solvers:
        recycle = _RECYCLED if controls.recycle is None else controls.recycle
        _solvers[key] = KeptSolver(*choice, recycle=recycle, thrifty=controls.recycle is None)
    return _solvers[key]


def forget() -> None:
    _solvers.clear()
    _light_path.cache_clear()


@cache
def _say_once(text: str) -> None:
    print(f"ldusolve: {text}", flush=True)
