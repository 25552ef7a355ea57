"""The Python side of the plug-in. Libraries that earlier releases built call `solve` too."""

import sys
from collections import Counter
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...backends import BACKENDS
from ...io import save
from ...matrix.distributed import DistributedMatrix, part_of, ranks_of
from ...matrix.gathered import gathered
from ...matrix.ldu import LduMatrix
from ...matrix.snapshot import RowScanner, Snapshot
from ...runtime import inputs
from ...runtime.inputs import Floats
from ...runtime.team import Team
from ...solver.auto.choice import why_not_multigrid
from ...solver.loop.criteria import Criteria
from ...solver.solution import Status
from ...solver.solver import Solver
from .._kept import KeptSolver
from .matrix import BorderViews, DonorViews, FaceViews, FoamMatrix
from .sweeps import sweep

_PRECONDITIONERS = {  # by OpenFOAM's names
    "diagonal": "jacobi",
    "fdic": "dic",
    "distributeddic": "dic",
    "distributeddilu": "dilu",
    "gamg": "amg",
}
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
    log: int = 1

    def clamped(self) -> "Controls":
        """OpenFOAM takes a negative tolerance, which is never met, and a negative count."""
        tolerances = (min(max(0.0, each), sys.float_info.max) for each in self[:2])
        return Controls._make(
            [*tolerances, max(self.min_iter, 0), max(self.max_iter, 0), *self[4:]]
        )


class _LightPath:
    """For one field and its controls. Each time that it declines, it rests for longer."""

    def __init__(self, controls: Controls) -> None:
        inputs.require_choice("backend", controls.backend, BACKENDS)
        self._is_allowed = controls.method == controls.preconditioner == "auto"
        self._is_allowed &= not controls.recycle
        self._resting = self._rest = 0

    def solve(self, A: FoamMatrix, b: Floats, x: Floats, criteria: Criteria) -> list[float] | None:
        self._resting -= 1
        if self._resting >= 0 or not self._is_allowed:
            return None
        system = A.diag, A.internal, A.couplings(), b, x
        swept = sweep(*system, criteria, A.ranks, symmetric=A.symmetric)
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
    donors: DonorViews | None = None,
    initial: float = -1.0,
) -> tuple[float, float, int, bool, str]:
    """Solve into `psi`. Returns the two residuals, the iterations, success, and any warning.

    Unless `initial` is negative, it is the initial residual under a norm factor of OpenFOAM's own.
    """
    controls, b, x = Controls(*settings).clamped(), np.frombuffer(source), np.frombuffer(psi)
    A = FoamMatrix(diag, internal, cyclic, symmetric, n_ranks, borders, donors)
    _solves[mesh, field] += 1
    if _solves[mesh, field] == controls.dump:
        region = "" if mesh == "region0" else f"{mesh}-"
        _dump(Path(case, f"ldusolve-{region}{field}-{controls.dump}.npz"), A.whole(mesh), b, x)

    rtol, atol = controls.rel_tol, controls.tolerance
    if initial > 0:
        rtol, atol = max(rtol, min(atol / initial, 1.0)), 0.0
    criteria = Criteria(rtol, atol, "openfoam", controls.min_iter, controls.max_iter, None)
    if history := _light_path(mesh, field, controls).solve(A, b, x, criteria):
        final, success, warning = history[-1], True, ""
        if controls.backend.startswith("gpu") and A.ranks.rank == 0:
            _say_once(
                "strongly dominant systems, as of velocity and turbulence, are swept on the CPU,"
                " which is faster than sending them to the GPU"
            )
    else:
        solution = _solver(mesh, field, controls, A.whole(mesh), slides=bool(donors)).solve(
            b, x, rtol=rtol, atol=atol, norm="openfoam", min_iter=controls.min_iter,
            max_iter=controls.max_iter, check=False, out=x,
        )  # fmt: skip
        history, final, success = (
            solution.history.tolist(),
            solution.final_residual,
            solution.success,
        )
        warning = "" if success or solution.status is Status.MAX_ITERATIONS else solution.message

    unit = initial / history[0] if initial >= 0 and history[0] else 1.0
    for iteration, residual in enumerate(history if controls.log > 1 and not A.ranks.rank else ()):
        print(f"ldusolve:  Iteration {iteration} residual = {unit * residual:g}", flush=True)
    return unit * history[0], unit * final, len(history) - 1, success, warning


def multiply(*arguments: Any) -> None:
    """With the arguments of `solve`, put the matrix's product with `source` into `psi`."""
    _, mesh, _, _, diag, internal, cyclic, symmetric, source, psi, *across, _ = arguments
    A = FoamMatrix(diag, internal, cyclic, symmetric, *across)
    np.frombuffer(psi)[:] = A.whole(mesh) @ np.frombuffer(source)


def _solver(
    mesh: str, field: str, controls: Controls, A: LduMatrix | DistributedMatrix, *, slides: bool
) -> Solver:
    """A sliding mesh needs a new set-up at each step, which pcorr and the pressure can share."""
    user = "p" if slides and field in ("pcorr", "p_rgh") else field
    name = _PRECONDITIONERS.get(name := controls.preconditioner.lower(), name)
    choice: tuple[Any, ...] = controls.method, name, controls.backend
    if (key := (mesh, user, *choice, controls.recycle)) not in _solvers:
        recycle = _RECYCLED if controls.recycle is None else controls.recycle
        _solvers[key] = KeptSolver(*choice, recycle=recycle, adaptive=controls.recycle is None)
        is_leftover = name in ("dic", "dilu") and not why_not_multigrid(_scan(A))
        if is_leftover and mesh and ranks_of(A).rank == 0:
            _say_once(
                f"{field} has the preconditioner {controls.preconditioner}. Without that entry it"
                " would get multigrid, which needs far fewer iterations"
            )
    return _solvers[key].given(A)


def _scan(A: LduMatrix | DistributedMatrix) -> Snapshot:
    part = part_of(A)
    return RowScanner(part.topology, Team()).scan(part, invertible=False)


def _dump(path: Path, A: LduMatrix | DistributedMatrix, b: Floats, x: Floats) -> None:
    """In a parallel run, the cells follow each other rank by rank."""
    if isinstance(A, LduMatrix):
        save(path, A, b, x)
        return
    whole, vectors = gathered(snapshot := _scan(A)), ranks_of(A).collect((b, x))
    if whole is not None:
        source, guess = map(np.concatenate, zip(*vectors, strict=True))
        save(path, whole / snapshot.scale, source, guess)


def forget() -> None:
    _solvers.clear()
    _light_path.cache_clear()


@cache
def _say_once(text: str) -> None:
    print(f"ldusolve: {text}", flush=True)
