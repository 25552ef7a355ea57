"""What the benchmarks share: the settings of a run, and a fair stopwatch."""

import statistics
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from itertools import cycle
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ldusolve import Solver, gallery
from ldusolve.backends import Backend
from ldusolve.gates.parity import SOFTWARE_CELLS, is_software
from ldusolve.io import load
from ldusolve.matrix.ldu import LduMatrix, has_lower
from ldusolve.runtime.inputs import Floats

from .table import Cell

Key = TypeVar("Key")

METHOD = "Medians of warm runs that take turns."
PAUSE = 0.3  # seconds


@dataclass(frozen=True)
class Run:
    backends: list[Backend]
    sizes: list[int]  # m, of poisson(m)
    peer_sizes: list[int]
    systems: list[Path]  # to time
    cases: list[Path]  # only for the gates
    rounds: int
    adapter: int | str | None
    output: Path
    ranks: list[int]
    foam_cases: list[str]
    steps: int  # of each

    def backends_for(self, n_cells: int) -> list[Backend]:
        small = n_cells <= SOFTWARE_CELLS
        return [backend for backend in self.backends if small or not is_software(backend)]

    def problems(self, sizes: list[int]) -> Iterator[tuple[str, LduMatrix, Floats]]:
        """Each system's name, matrix, and the right-hand side that starts it from zero."""
        for size in sizes:
            yield f"poisson({size})", *gallery.poisson(size)[:2]
        for path in self.systems:
            A, source, x0 = load(path)
            yield path.stem, A, source - A @ x0


def is_card(backend: Backend) -> bool:
    return backend.name.startswith("gpu") and not is_software(backend)


def warm_up_of(backend: Backend) -> float:
    """Seconds, for a kernel's peak rate. A card that has been idle runs at half speed."""
    return 2.0 * is_card(backend)


def pause_of(backend: Backend) -> float:
    """Seconds before each solve. A CFD code leaves the card idle while it assembles."""
    return PAUSE * is_card(backend)


def race(
    tasks: Mapping[Key, Callable[[], object]], rounds: int, warm_up: float = 0, pause: float = 0
) -> dict[Key, float]:
    """The median seconds of each task. They take turns, so that noise hits all alike."""
    times: dict[Key, list[float]] = {name: [] for name in tasks}
    warm = time.perf_counter() + warm_up
    while True:
        for task in tasks.values():
            task()
        if time.perf_counter() >= warm:
            break
    for _ in range(rounds):
        for name, task in tasks.items():
            time.sleep(pause)
            start = time.perf_counter()
            task()
            times[name].append(time.perf_counter() - start)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def steps(name: str, A: LduMatrix, b: Floats, run: Run, **hints: Any) -> Iterator[dict[str, Cell]]:
    """A table's row for each backend: an update with every coefficient changed, and a solve."""
    lower = 1.01 * A.lower if has_lower(A) else None
    matrices = cycle([A.with_coefficients(1.01 * A.diag, 1.01 * A.upper, lower), A])
    for backend in run.backends_for(A.n_cells):
        with Solver(A, backend=backend, **hints) as solver:

            def step() -> int:
                solver.update(next(matrices))
                return solver.solve(b).iterations

            row: dict[str, Cell] = {"system": name, "backend": backend.name, "iterations": step()}
            yield row | {"step ms": 1e3 * race({0: step}, run.rounds, pause=pause_of(backend))[0]}


def repeated(
    task: Callable[[], object], times: int, wait: Callable[[], object]
) -> Callable[[], None]:
    def run() -> None:
        for _ in range(times):
            task()
        wait()

    return run


def waiter(backend: Backend) -> Callable[[], object]:
    """A call that returns once the backend has finished all that is queued."""
    token = backend.vector([0.0])
    return lambda: backend.to_numpy(token)


def perturbed(A: LduMatrix, seed: int) -> LduMatrix:
    """The next time step's matrix: each face changes by up to 1%, and row sums stay."""
    factor = np.random.default_rng(seed).uniform(-0.01, 0.01, A.n_faces)
    diag = A.diag - np.bincount(A.owner, factor * A.upper, A.n_cells)
    diag -= np.bincount(A.neighbour, factor * A.lower, A.n_cells)
    lower = None if A.lower is A.upper else A.lower * (1 + factor)
    return A.with_coefficients(diag, A.upper * (1 + factor), lower)
