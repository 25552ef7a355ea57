"""The Python side of the plug-in. Its arrays are OpenFOAM's own, valid only during a call."""

import os
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...io import save
from ...matrix.ldu import LduMatrix, on_topology
from ...matrix.topology import Topology
from ...mpi import DistributedMatrix, Interface
from ...runtime.inputs import Floats
from ...solver.solution import Status
from .._kept import KeptSolver

_PRECONDITIONERS = {"diagonal": "jacobi", "fdic": "dic", "gamg": "amg"}  # by OpenFOAM's names

Faces = tuple[memoryview, memoryview, memoryview, memoryview]  # owner, neighbour, upper, lower
Border = tuple[int, int, memoryview, memoryview]  # rank, tag, cells, entries


@dataclass(frozen=True)
class Controls:
    tolerance: float
    rel_tol: float
    min_iter: int
    max_iter: int
    method: str
    preconditioner: str
    backend: str
    dump: int


_topologies: dict[str, Topology] = {}  # for each mesh
_solvers: dict[tuple[str, ...], KeptSolver] = {}  # for each mesh, field and choice
_solves: Counter[tuple[str, str]] = Counter()


def solve(
    case: str,
    mesh: str,
    field: str,
    settings: tuple[float, float, int, int, str, str, str, int],
    diag: memoryview,
    internal: Faces,
    cyclic: list[Faces],
    symmetric: bool,
    source: memoryview,
    psi: memoryview,
    n_ranks: int = 0,
    borders: Sequence[Border] = (),
) -> tuple[float, float, int, bool, str]:
    """Solve into `psi`. Returns the two residuals, the iterations, success, and any warning.

    `n_ranks` is 0 unless the run is parallel.
    """
    controls, b, x = Controls(*settings), np.frombuffer(source), np.frombuffer(psi)
    local = _matrix(mesh, np.frombuffer(diag), [internal, *cyclic], symmetric)
    A = _distributed(local, n_ranks, borders) if n_ranks else local
    _solves[mesh, field] += 1
    if controls.dump and n_ranks:
        raise ValueError("dump saves a whole system, so it needs a serial run")
    if _solves[mesh, field] == controls.dump:
        region = "" if mesh == "region0" else f"{mesh}-"
        save(Path(case, f"ldusolve-{region}{field}-{controls.dump}.npz"), local, b, x)

    name = controls.preconditioner.lower()
    choice: tuple[Any, Any, Any] = (
        controls.method,
        _PRECONDITIONERS.get(name, name),
        controls.backend,
    )
    solution = _solvers.setdefault((mesh, field, *choice), KeptSolver(*choice)).given(A).solve(
        b, x, rtol=controls.rel_tol, atol=controls.tolerance, norm="openfoam",
        min_iter=controls.min_iter, max_iter=controls.max_iter, check=False, out=x,
    )  # fmt: skip
    expected = solution.success or solution.status is Status.MAX_ITERATIONS
    residuals = solution.initial_residual, solution.final_residual
    return *residuals, solution.iterations, solution.success, "" if expected else solution.message


def _distributed(local: LduMatrix, n_ranks: int, borders: Sequence[Border]) -> DistributedMatrix:
    os.environ.update(MPI4PY_RC_INITIALIZE="0", MPI4PY_RC_FINALIZE="0")  # OpenFOAM does both
    from ...runtime.world import size_of_running_world

    if size_of_running_world() != n_ranks:
        raise ValueError(
            f"mpi4py does not see OpenFOAM's {n_ranks} ranks. Both must use one MPI library, and"
            " the run must have a single world"
        )
    interfaces = [
        Interface(rank, np.frombuffer(cells, np.int32), np.frombuffer(entries))
        for rank, _, cells, entries in sorted(borders, key=lambda border: border[:2])
    ]
    return DistributedMatrix(local, interfaces)


def _matrix(mesh: str, diag: Floats, groups: list[Faces], symmetric: bool) -> LduMatrix:
    """Cyclic faces follow the internal ones. Without any, no coefficient is copied."""

    def joined(place: int, dtype: type[np.number]) -> NDArray[Any]:
        parts = [np.frombuffer(faces[place], dtype) for faces in groups]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    owner, neighbour = joined(0, np.uint32), joined(1, np.uint32)
    topology = _topologies.get(mesh)
    if topology is None or not topology.has_faces(owner, neighbour, len(diag)):
        topology = _topologies[mesh] = Topology(owner, neighbour, len(diag))
    # The two sides of a cyclic face are computed apart, so they may differ by rounding.
    sides = ((np.frombuffer(upper), np.frombuffer(lower)) for *_, upper, lower in groups[1:])
    shared = symmetric and all(np.allclose(*pair, rtol=1e-13, atol=0) for pair in sides)
    return on_topology(
        topology, diag, joined(2, np.float64), None if shared else joined(3, np.float64)
    )
