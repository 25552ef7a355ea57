"""The parity gates: their limits, and the inputs that each runs on.

Serial is held against NumPy and SciPy, and every other backend against serial. A deviation
is relative to the sum of the magnitudes of the value's terms.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .. import gallery
from ..backends import Backend, get_backend, open_engine
from ..krylov import METHODS
from ..matrix.ldu import LduMatrix
from ..preconditioners import PRECONDITIONERS
from ..program.columns import WIDTH
from ..runtime.inputs import Floats
from ..runtime.ranks import ALONE
from ..solver.once import solve
from ..solver.solution import Solution
from ..solver.solver import Solver
from . import samples
from .block_checks import BlockBench
from .checks import Bench, Outcome, public_vector_checks
from .graph_checks import GraphBench, long_reduction_check
from .set_up_checks import set_up_check
from .smoothed_checks import SmoothedBench
from .survey_checks import survey_check

FLOAT64_LIMIT, FLOAT32_PRODUCT_LIMIT, FLOAT32_LIMIT = 1e-13, 1e-5, 1e-6
SOLVE_TOLERANCE = 1e-9
SOFTWARE_CELLS = 5000  # a software adapter's speed says nothing, so it gets only small work

Check = Callable[[Backend], Iterable[Outcome]]


def is_software(backend: Backend) -> bool:
    return "software" in repr(backend)


@dataclass
class Gate:
    """One kernel of one backend, over all inputs."""

    kernel: str
    precision: str
    limit: float
    largest: float = 0.0
    worst_input: str = ""
    repeats: bool = True
    _squares: float = 0.0
    _count: int = 0

    @property
    def rms(self) -> float:
        return float(np.sqrt(self._squares / max(self._count, 1)))

    @property
    def passed(self) -> bool:
        return self.repeats and self.largest <= self.limit

    @property
    def verdict(self) -> str:
        fault = f"FAILED on {self.worst_input}" if self.repeats else "FAILED to repeat"
        return "passed" if self.passed else fault

    def row(self, backend: Backend) -> dict[str, str | int | float]:
        names = {"backend": backend.name, "kernel": self.kernel, "type": self.precision}
        figures = {"largest": self.largest, "RMS": self.rms, "limit": self.limit}
        return {**names, **figures, "gate": self.verdict}

    def add(self, sample: str, outcome: Outcome, again: Outcome, reference: ArrayLike) -> None:
        value = np.ravel(outcome.value)
        self.repeats &= np.array_equal(value.view(np.uint8), np.ravel(again.value).view(np.uint8))
        self._count += len(value)
        if np.array_equal(value, np.ravel(reference)):
            return
        miss = np.abs(np.subtract(value, np.ravel(reference), dtype=np.float64))
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            deviations = np.divide(miss, np.ravel(outcome.scale), out=miss, where=miss != 0)
            self._squares += float(np.sum(deviations**2))
        largest = float(np.nan_to_num(deviations.max(), nan=np.inf))
        if largest > self.largest:
            self.largest, self.worst_input = largest, sample


def kernel_checks(matrices: Mapping[str, LduMatrix]) -> dict[str, Check]:
    def check(backend: Backend, A: LduMatrix) -> Iterator[Outcome]:
        yield from public_vector_checks(backend, A.n_cells)
        yield from Bench(backend, A).outcomes()

    return {name: partial(check, A=A) for name, A in matrices.items()}


def block_checks(matrices: Mapping[str, LduMatrix]) -> dict[str, Check]:
    def check(backend: Backend, A: LduMatrix) -> Iterator[Outcome]:
        is_slow = is_software(backend) and A.n_cells > SOFTWARE_CELLS
        return iter(()) if is_slow else BlockBench(backend, A).outcomes()

    return {name: partial(check, A=A) for name, A in matrices.items()}


def smoothed_checks(matrices: Mapping[str, LduMatrix]) -> dict[str, Check]:
    def check(backend: Backend, A: LduMatrix) -> Iterator[Outcome]:
        return SmoothedBench(backend, A).outcomes()

    return {f"transfer of {name}": partial(check, A=A) for name, A in matrices.items()}


def long_vector_check(backend: Backend) -> Iterable[Outcome]:
    """On some devices this vector lies in several bindings."""
    return public_vector_checks(backend, samples.LONG_SIZE)


def solve_check(backend: Backend, solve: Callable[..., Solution] = solve) -> Iterator[Outcome]:
    """Whole solves: their true residual, and in one process on a CPU every bit of their answer."""
    engine = open_engine(backend)
    on_gpu, is_split = engine.queues, engine.ranks is not ALONE
    size = (
        300 if is_software(backend) else 1000 if on_gpu or is_split else samples.THREADED_SIZE // 2
    )

    def outcomes(kind: str, A: LduMatrix, b: Floats, **options: Any) -> Iterator[Outcome]:
        solution = solve(A, b, backend=backend, rtol=SOLVE_TOLERANCE, check=False, **options)
        bits = np.append(solution.x, solution.history)
        excess = max(0, np.linalg.norm(b - A @ solution.x) / np.linalg.norm(b) - SOLVE_TOLERANCE)
        yield Outcome(f"{kind}: residual above tolerance", np.float64, True, excess, 0, 1)
        # Where iterates differ from serial's, only the second run checks them.
        label = "repeat of the solution" if on_gpu or is_split else "solution and history"
        yield Outcome(f"{kind}: {label}", np.float64, True, bits, bits, 1)

    for method in METHODS:
        large, small = (samples.tangled(n, symmetric=method == "cg") for n in (size, 300))
        for kind, name in {kind: name for name, kind in PRECONDITIONERS.items()}.items():
            if kind.needs_cpu and on_gpu:
                continue
            A = small if kind.on_host else large  # a random graph's factors are dense
            b = np.random.default_rng(0).uniform(-1, 1, A.n_cells)
            yield from outcomes(method, A, b, method=method, preconditioner=name)
    length = round(size ** (1 / 3) / 1.5)
    yield from outcomes("solid", *gallery.cantilever(length)[:2], preconditioner="amg")
    flow = gallery.stokes(length, time_step=0.01)
    yield from outcomes("saddle point", *flow[:2], preconditioner="schur")


def columns_check(backend: Backend) -> Iterator[Outcome]:
    """Columns side by side must follow single solves, whose kernels have gates of their own."""
    on_gpu = open_engine(backend).queues
    size = 300 if is_software(backend) else 3000 if on_gpu else samples.THREADED_SIZE // 2
    for symmetric in True, False:
        A = samples.tangled(size, symmetric=symmetric)
        B = np.random.default_rng(0).uniform(-1, 1, (size, WIDTH))
        for name in "amg", "jacobi" if on_gpu else "dilu":
            solver = Solver(A, preconditioner=name, backend=backend)
            many = solver.solve_many(B, rtol=0, max_iter=2, check=False)
            alone = (solver.solve(b, rtol=0, max_iter=2, check=False) for b in B.T)
            misses = [abs(each.x - one.x).max() for each, one in zip(many, alone, strict=True)]
            scale = [abs(each.x).max() for each in many]
            dtype = np.float32 if name == "amg" else open_engine(backend).dtype
            yield Outcome("columns", dtype, True, misses, np.zeros(WIDTH), scale)


def graph_checks(matrices: Mapping[str, LduMatrix]) -> dict[str, Check]:
    def check(backend: Backend, A: LduMatrix) -> Iterator[Outcome]:
        is_slow = is_software(backend) and A.n_cells > SOFTWARE_CELLS
        return iter(()) if is_slow else GraphBench(backend, A).outcomes()

    return {f"graph of {name}": partial(check, A=A) for name, A in matrices.items()}


def set_up_checks(matrices: Mapping[str, LduMatrix]) -> dict[str, Check]:
    return {f"set-up of {name}": partial(set_up_check, A=A) for name, A in matrices.items()}


def survey_checks(matrices: Mapping[str, LduMatrix]) -> dict[str, Check]:
    return {f"survey of {name}": partial(survey_check, A=A) for name, A in matrices.items()}


def all_checks(matrices: Mapping[str, LduMatrix]) -> dict[str, Check]:
    long: dict[str, Check] = {"long vector": long_vector_check, "long sum": long_reduction_check}
    solves: dict[str, Check] = {"solves": solve_check, "columns": columns_check}
    others = graph_checks(samples.meshes()) | set_up_checks(samples.coarsened())
    others |= smoothed_checks(samples.transferred())
    others |= survey_checks({**matrices, "uneven(3000)": samples.uneven(3000)})
    return kernel_checks(matrices) | block_checks(samples.coupled()) | others | long | solves


class Gates:
    """Puts backends through a set of checks. Serial's values are computed once for them all."""

    def __init__(self, checks: Mapping[str, Check]) -> None:
        self._checks = checks
        self._serial: dict[str, list[Outcome]] = {}

    def run(self, backend: Backend) -> list[Gate]:
        gates: dict[tuple[str, str], Gate] = {}
        for sample, check in self._checks.items():
            if sample not in self._serial:
                self._serial[sample] = list(check(get_backend("serial")))
            serial = self._serial[sample]
            is_serial = backend.name == "serial"
            references = _References([] if is_serial else serial)
            for outcome, again in zip(
                check(backend), serial if is_serial else check(backend), strict=True
            ):
                key = outcome.kernel, outcome.dtype.__name__
                gate = gates.setdefault(key, Gate(*key, _limit(backend, outcome)))
                gate.add(sample, outcome, again, references.take(outcome))
        return list(gates.values())


def _limit(backend: Backend, outcome: Outcome) -> float:
    if backend.name == "parallel" or outcome.dtype is np.uint32:
        return 0.0
    if outcome.dtype is np.float64:
        return FLOAT64_LIMIT
    return FLOAT32_PRODUCT_LIMIT if outcome.multiplies else FLOAT32_LIMIT


class _References:
    """Serial's values, handed out in order for each kernel."""

    def __init__(self, outcomes: Iterable[Outcome]) -> None:
        self._values: dict[tuple[str, type], list[ArrayLike]] = {}
        for outcome in outcomes:
            self._values.setdefault((outcome.kernel, outcome.dtype), []).append(outcome.value)

    def take(self, outcome: Outcome) -> ArrayLike:
        """In the outcome's type if serial has the kernel in it. SciPy's if serial has none."""
        for dtype in outcome.dtype, np.float64:
            if values := self._values.get((outcome.kernel, dtype)):
                return values.pop(0)
        return outcome.expected
