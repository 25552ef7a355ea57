"""What each rank runs for the MPI sections. Rank 0 writes the result as JSON."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from mpi4py import MPI

from ldusolve import gallery
from ldusolve.backends import Backend, get_backend
from ldusolve.gates import samples
from ldusolve.gates.split_checks import split_gates
from ldusolve.io import load
from ldusolve.matrix.ldu import LduMatrix, System
from ldusolve.mpi import DistributedMatrix, Interface, partition
from ldusolve.runtime.inputs import Floats
from ldusolve.runtime.jit import kernel
from ldusolve.runtime.messages import TRAFFIC
from ldusolve.runtime.names import BackendName
from ldusolve.runtime.world import world_of
from ldusolve.solver.solver import Solver

from .memory import peak_host_bytes
from .table import Cell
from .timing import pause_of, race

_TRIAD = 2**25  # elements, over all ranks


def _backend(name: BackendName, adapter: int | str | None) -> Backend:
    return get_backend(name, adapter=adapter if name.startswith("gpu") else None)


def parity(name: BackendName, adapter: int | str | None, files: list[str]) -> list[dict[str, Cell]]:
    backend, size = _backend(name, adapter), world_of(None).size
    gates = split_gates(samples.matrices(map(Path, files)), backend)
    return [{"ranks": size} | gate.row(backend) for gate in gates]


def poisson_block(m: int) -> tuple[DistributedMatrix, Floats]:
    """This rank's block of poisson(m), with a random source. No rank makes the whole."""
    world = world_of(None)
    counts = MPI.Compute_dims(world.size, 3)  # along z, y and x
    place = [int(i) for i in np.unravel_index(world.rank, counts)]
    shape = [m * (i + 1) // count - m * i // count for i, count in zip(place, counts, strict=True)]
    local = gallery.poisson(shape[::-1]).matrix
    cells, interfaces = np.arange(local.n_cells, dtype=np.int32).reshape(shape), []
    for axis in range(3):
        for step, end in (-1, 0), (1, -1):
            if 0 <= place[axis] + step < counts[axis]:
                other = world.rank + step * int(np.prod(counts[axis + 1 :]))
                wall = cells.take(end, axis).ravel()
                interfaces.append(Interface(other, wall, np.full(len(wall), -1.0)))
    source = np.random.default_rng(world.rank).random(local.n_cells)
    return DistributedMatrix(local, interfaces), source


def _problem(system: int | str, is_split: bool) -> tuple[LduMatrix | DistributedMatrix, Floats]:
    if isinstance(system, int):
        return poisson_block(system) if is_split else gallery.poisson(system)[:2]
    whole = None
    if world_of(None).rank == 0:
        A, source, x0 = load(system)
        whole = System(A, source - A @ x0, 0 * x0)
    if whole and not is_split:
        return whole[:2]
    part = partition(whole)
    return part.matrix, part.source


def scaling(
    system: int | str, name: BackendName, adapter: int | str | None, rounds: int, is_split: bool
) -> dict[str, Cell]:
    world, (A, b) = world_of(None), _problem(system, is_split)
    backend = _backend(name, adapter)
    solver, x = Solver(A, backend=backend), np.empty(len(b))

    def traffic(iterations: int) -> Floats:
        world.words[TRAFFIC] = 0
        solver.solve(b, max_iter=iterations, check=False, out=x)
        return world.words[TRAFFIC].astype(float)

    def step() -> None:
        solver.update(A)
        solver.solve(b, out=x)

    iterations = solver.solve(b, out=x).iterations
    seconds = race(
        {"solve": lambda: solver.solve(b, out=x), "step": step}, rounds, pause=pause_of(backend)
    )
    counts = world.largest(*(traffic(2) - traffic(1)), peak_host_bytes() / 1e6)
    columns = "messages", "bytes sent", "sums", "bytes summed", "peak MB"
    row: dict[str, Cell] = {"iterations": iterations, "triad": _triads_a_second(rounds)}
    row |= {f"{timing} ms": 1e3 * value for timing, value in seconds.items()}
    row.update(zip(columns, map(int, counts), strict=True))
    return row


def _triads_a_second(rounds: int) -> float:
    world = world_of(None)
    a, b, c = np.ones((3, _TRIAD // world.size))
    return 1 / race({"all": lambda: (_triad(a, b, c), world.largest())}, rounds)["all"]


@kernel
def _triad(a: Floats, b: Floats, c: Floats) -> None:
    for i in range(len(a)):
        a[i] = b[i] + 3 * c[i]


if __name__ == "__main__":
    jobs: dict[str, Callable[..., Any]] = {"parity": parity, "scaling": scaling}
    with world_of(None).together():
        result = jobs[sys.argv[1]](*json.loads(sys.argv[2]))
    if world_of(None).rank == 0:
        Path(sys.argv[3]).write_text(json.dumps(result))
