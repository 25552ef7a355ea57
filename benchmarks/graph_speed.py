"""Times the graph kernels."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from ldusolve.backends import Backend
from ldusolve.graph.arguments import kernels_for
from ldusolve.graph.edges import edges_of
from ldusolve.graph.kernels import Combine, Fold, Job, Kernels
from ldusolve.matrix.ldu import LduMatrix
from ldusolve.runtime.inputs import Floats, frozen

from .table import Cell, Table
from .timing import METHOD, Run, race, repeated, waiter, warm_up_of


def graph_kernels(run: Run) -> Iterator[Table]:
    table = Table(
        "Graph kernels",
        "With the data on the backend, several runs for each wait, in ms. reduce sums four values"
        " for each cell, and minplus is square with 8 ∛cells rows. The others run on the mesh."
        f" copy is the backend's scale on the same values, counting reads and writes. {METHOD}",
    )
    for name, A, _ in run.problems(run.sizes):
        values = frozen(np.random.default_rng(0).random(4 * A.n_cells))
        for backend in run.backends_for(A.n_cells):
            row: dict[str, Cell] = {"system": name, "backend": backend.name}
            table.rows.append(row | _time(backend, A, values, run.rounds))
    yield table


def _time(backend: Backend, A: LduMatrix, values: Floats, rounds: int) -> dict[str, Cell]:
    kernels, wait = kernels_for(backend, len(values)), waiter(backend)
    times, warm_up = (20 if warm_up_of(backend) else 1), warm_up_of(backend)
    handle = backend.vector(values)
    streams: dict[str, Callable[[], object]] = {
        "copy": partial(backend.scale, -1.0, handle),
        "reduce": kernels.reduce(values, Fold.SUM).run,
        "reduce float32": kernels.reduce(frozen(values.astype(np.float32)), Fold.SUM).run,
    }
    tasks = {name: repeated(task, times, wait) for name, task in streams.items()}
    seconds = {name: each / times for name, each in race(tasks, rounds, warm_up).items()}
    for name, job in _mesh_jobs(kernels, A, values):
        count = 1 if name == "distance" else times
        seconds[name] = race({name: repeated(job.run, count, wait)}, rounds)[name] / count

    width = np.dtype(handle.engine.dtype).itemsize
    moved = {"copy": 2 * width, "reduce": width, "reduce float32": 4}
    rates = {
        f"{name} GB/s": 1e-9 * each * len(values) / seconds[name] for name, each in moved.items()
    }
    return {**{name: 1e3 * each for name, each in seconds.items() if name != "copy"}, **rates}


def _mesh_jobs(kernels: Kernels, A: LduMatrix, values: Floats) -> Iterator[tuple[str, Job[Any]]]:
    n, cells = A.n_cells, frozen(np.arange(A.n_cells, dtype=np.uint32))
    source, offsets, edges, columns, energy = edges_of(A.topology, np.resize(values, A.n_faces))
    x = values[:n]

    product = kernels.segmented_reduce(offsets, energy, Fold.SUM, Combine.MULTIPLY, columns, x)
    yield "segmented_reduce", product
    yield "edge_softmax", kernels.edge_softmax(source, offsets, edges, energy, 1.0, 0.9)
    yield "route", kernels.route(cells, x, offsets, energy, frozen(np.array([0.2, 0.5, 0.8])), 0.9)
    side = 8 * round(n ** (1 / 3))
    square = frozen(np.random.default_rng(0).integers(0, 2**32, (side, side), np.uint32))
    yield "minplus", kernels.minplus(square, square)
    start = frozen(np.where(cells < n ** (2 / 3), 0, np.inf))
    yield "distance", kernels.distance(offsets, columns, energy, start)
