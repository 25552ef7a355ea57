"""Complex systems, as real ones.

A complex matrix is solved in its real form, which has two unknowns for each of its own. A real one
with a complex `b` or `x0` gets a solve for the real parts, and one for the imaginary parts.
"""

import math
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeAlias, cast

import numpy as np

from ..matrix.distributed import DistributedMatrix, part_of
from ..matrix.ldu import LduMatrix, as_complex, is_complex
from ..matrix.matrix_free import LinearOperator, UserOperator, is_operator
from ..runtime import inputs
from ..runtime.inputs import Floats, Scalars, frozen
from .auto.options import Options
from .columns.many import Relay
from .loop.driver import Task
from .solution import Solution, Status
from .workspace import Operands

Given: TypeAlias = LduMatrix | DistributedMatrix | LinearOperator
Drive: TypeAlias = Callable[[Iterable[Task]], Iterator[Solution]]


def has_complex_values(A: object) -> bool:
    A = A.local if isinstance(A, DistributedMatrix) else A
    if isinstance(A, LduMatrix):
        return is_complex(A)
    return is_operator(A) and np.dtype(getattr(A, "dtype", None)).kind == "c"


def with_complex_values(A: Given) -> Given:
    if isinstance(A, LduMatrix):
        return as_complex(A)
    from scipy.sparse import linalg

    given: Any = A
    adjoint = getattr(given, "rmatvec", None)
    return linalg.LinearOperator(given.shape, given.matvec, adjoint, dtype=complex)


def real_operands(A: Given, P: Given | None) -> Operands:
    """This rank's part of `A` and of its approximation."""
    is_complex = has_complex_values(A)
    if has_complex_values(P) and not is_complex:
        raise ValueError("approximation is complex, but A is real")
    if isinstance(P, LduMatrix) and is_complex:
        _require_shape("approximation", P.shape, A)
        P = as_complex(P)
    if isinstance(P, DistributedMatrix) and is_complex and not has_complex_values(P):
        raise ValueError("A is complex, so across ranks its approximation must be too")
    own: LduMatrix | UserOperator
    if isinstance(A, LduMatrix | DistributedMatrix):
        own = part_of(A)
    else:
        own = _real_operator(UserOperator("A", A)) if is_complex else UserOperator("A", A)
    return Operands(own, None if P is None else part_of(cast(LduMatrix | DistributedMatrix, P)))


def real_options(options: Options, A: Given) -> Options:
    is_complex, local = has_complex_values(A), A.local if isinstance(A, DistributedMatrix) else A
    options.unknowns.require_count(local.shape[0])
    options = replace(options, unknowns=options.unknowns.real_form(is_complex=is_complex))
    if not (options.operator and is_complex):
        return options
    _require_shape(options.operator.name, options.operator.given.shape, A)
    return replace(options, operator=_real_operator(options.operator))


def _require_shape(name: str, shape: tuple[int, ...], A: Any) -> None:
    if tuple(shape) != tuple(A.shape):
        raise ValueError(f"{name} has shape {shape}, but A has shape {A.shape}")


def _real_operator(operator: UserOperator) -> UserOperator:
    return UserOperator(operator.name, _RealForm(operator))


@dataclass(frozen=True)
class _RealForm:
    """Its transpose is the real form of the conjugate transpose, which SciPy's `rmatvec` is."""

    operator: UserOperator

    @property
    def shape(self) -> tuple[int, int]:
        return 2 * self.operator.n_cells, 2 * self.operator.n_cells

    def matvec(self, x: Floats, /) -> Floats:
        return _parts(self.operator(x.view(np.complex128)))

    def rmatvec(self, x: Floats, /) -> Floats:
        return _parts(self.operator.T(x.view(np.complex128)))


def _parts(vector: Scalars, *, conjugates: bool = False) -> Floats:
    return inputs.contiguous(vector.conj() if conjugates else vector, np.complex128).view(
        np.float64
    )


def _require_fit(task: Task) -> None:
    if task.criteria.norm != "l2":
        raise ValueError(f"the norm {task.criteria.norm!r} is defined only for real systems")
    for name, vector in ("b", task.b), ("x0", task.x0):
        if vector is not None:
            inputs.require_finite(name, vector)


def in_turn(drive: Callable[[Task], Solution]) -> Drive:
    """Not `map`, which would take a callback's `StopIteration` for its own end."""
    return lambda tasks: (drive(task) for task in tasks)


def for_values(
    drive: Drive, *, complex_matrix: bool, complex_vectors: bool
) -> tuple[Drive, type[np.number]]:
    """From what solves real tasks: what solves these, and the type of their `x`."""
    if not (complex_matrix or complex_vectors):
        return drive, np.float64
    return partial(_in_real_form if complex_matrix else _part_by_part, drive), np.complex128


def _in_real_form(drive: Drive, tasks: Iterable[Task]) -> Iterator[Solution]:
    """With a complex matrix. Its real form's transpose is `Aᴴ`, so that solves for conjugates."""
    waiting = deque[Task]()

    def real(task: Task) -> Task:
        _require_fit(task)
        waiting.append(task)
        criteria, parts = task.criteria, partial(_parts, conjugates=task.criteria.transpose)
        if watch := criteria.watch:
            criteria = replace(criteria, watch=lambda x: watch(x.view(np.complex128)))
        x0 = None if task.x0 is None else frozen(parts(task.x0))
        return Task(criteria, frozen(parts(task.b)), x0, np.empty(2 * len(task.b)))

    for solution in drive(map(real, tasks)):
        task, x = waiting.popleft(), solution.x.view(np.complex128)
        task.out[:] = x.conj() if task.criteria.transpose else x
        yield replace(solution, x=task.out)


def _part_by_part(drive: Drive, tasks: Iterable[Task]) -> Iterator[Solution]:
    """With a real matrix. If each part meets its tolerance, the whole meets the caller's."""
    waiting = deque[tuple[Task, Relay | None]]()

    def parts(task: Task) -> Iterator[Task]:
        _require_fit(task)
        criteria, callback = task.criteria, task.criteria.callback
        relay = Relay(lambda n, both: callback(n, math.hypot(*both)), 2) if callback else None
        waiting.append((task, relay))
        for number, part in enumerate((np.real, np.imag)):
            hear = partial(relay.hear, number) if relay else None
            own = replace(criteria, atol=criteria.atol / math.sqrt(2), callback=hear)
            x0 = None if task.x0 is None else inputs.floats("x0", part(task.x0))
            yield Task(own, inputs.floats("b", part(task.b)), x0, np.empty(len(task.b)))

    solutions = drive(part for task in tasks for part in parts(task))
    for real in solutions:
        task, relay = waiting.popleft()
        if relay:
            relay.end(0, real)
        imaginary = next(solutions)
        if relay:
            relay.end(1, imaginary)
        task.out[:] = real.x + 1j * imaginary.x
        yield _joined(real, imaginary, task.out)


def _joined(real: Solution, imaginary: Solution, x: Scalars) -> Solution:
    """The iterations of the two count as if they ran side by side."""
    worse = max(real, imaginary, key=lambda each: list(Status).index(each.status))
    count = max(real.iterations, imaginary.iterations)
    histories = (
        np.pad(each.history, (0, count - each.iterations), constant_values=each.final_residual)
        for each in (real, imaginary)
    )
    history = np.hypot(*histories)
    return replace(
        worse, x=x, iterations=count, history=history, initial_residual=float(history[0]),
        final_residual=math.hypot(real.final_residual, imaginary.final_residual),
        message=f"Real part: {real.message} Imaginary part: {imaginary.message}",
    )  # fmt: skip
