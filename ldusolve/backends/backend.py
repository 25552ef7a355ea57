"""The public face of a backend: eight operations on opaque handles."""

import itertools
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from numbers import Real
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from ..matrix.ldu import MatrixLike, as_matrix
from ..matrix.snapshot import RowScanner
from ..program.engine import Engine, Program
from ..program.operands import ZERO, Matrix, Term, Vector
from ..program.operations import Apply, Combine, Operation, Sums
from ..program.registers import Variables
from ..runtime import inputs
from ..runtime.arrays import largest_magnitude
from ..runtime.inputs import Floats
from ..storage.stored import store

_serials = itertools.count()


class Request(NamedTuple):
    """The arguments of `get_backend`."""

    name: str
    threads: int | None
    adapter: int | str | None
    fallback: bool


@dataclass(eq=False, repr=False)
class Handle:
    """A vector or a matrix on a backend."""

    engine: Engine
    held: Vector | Matrix
    serial: int = field(default_factory=_serials.__next__)
    # For each operation, the last operands' serials and the program that is bound to them.
    programs: dict[str, tuple[tuple[int, ...], Program]] = field(default_factory=dict)


class Backend:
    """Where solves run, with eight operations on opaque handles. `get_backend` makes one.

    Attributes:
        name: What it really is: "serial", "parallel", "gpu" or "gpu-f32".

    >>> import ldusolve as ldu
    >>> backend = ldu.get_backend("serial")
    >>> x, y = backend.vector([1, 2]), backend.vector([3, -4])
    >>> backend.axpy(2, x, y)
    >>> backend.to_numpy(y), backend.dot(x, y)
    (array([5., 0.]), 5.0)
    """

    def __init__(
        self,
        name: str,
        description: str,
        open_engine: Callable[[], Engine],
        request: Request | None = None,
    ) -> None:
        self.name = name
        self._description, self._open, self._request = description, open_engine, request
        self._lock = threading.RLock()

    def __repr__(self) -> str:
        return f"{self.name} ({self._description})"

    @cached_property
    def _state(self) -> tuple[Engine, Variables]:
        """The engine of the public operations, and a register for their factor."""
        engine = self._open()
        return engine, engine.variables(1)

    def matrix(self, A: MatrixLike) -> Handle:
        """Copy a matrix to the backend.

        Args:
            A: An `LduMatrix`, or a square SciPy sparse matrix.

        Returns:
            A handle, for `spmv`.

        Raises:
            ValueError: A value is not finite, or does not fit the backend's type.

        >>> import ldusolve as ldu
        >>> backend = ldu.get_backend("serial")
        >>> M = backend.matrix(ldu.gallery.poisson(2).matrix)
        """
        A = as_matrix(A)
        with self._lock:
            engine, _ = self._state
            stored = store(engine, A)
            snapshot = RowScanner(A.topology, engine.team).scan(A, invertible=False)
            for name, values in snapshot.coefficients._asdict().items():
                self._require_range(name, values)
            stored.load(snapshot, 1.0)
            return Handle(engine, stored.matrix)

    def vector(self, array: ArrayLike) -> Handle:
        """Copy a vector to the backend.

        Args:
            array: Real numbers.

        Returns:
            A handle, for the other operations.

        Raises:
            ValueError: A value is not finite, or does not fit the backend's type.

        >>> import ldusolve as ldu
        >>> backend = ldu.get_backend("serial")
        >>> x = backend.vector([1, 2])
        """
        values = inputs.floats("array", array)
        with self._lock:
            engine, _ = self._state
            vector = engine.vector(len(values))
            self._require_range("array", values)
            engine.write(vector, values)
            return Handle(engine, vector)

    def to_numpy(self, x: Handle) -> Floats:
        """Copy a vector to the host.

        Args:
            x: A handle from `vector`.

        Returns:
            A new array, in the type that the backend computes in.

        Raises:
            ValueError: A handle is not this backend's.

        >>> import ldusolve as ldu
        >>> backend = ldu.get_backend("serial")
        >>> backend.to_numpy(backend.vector([1, 2]))
        array([1., 2.])
        """
        with self._lock:
            (vector,) = self._vectors(x=x)
            return x.engine.read(vector).astype(vector.dtype, copy=False)

    def spmv(self, M: Handle, x: Handle, y: Handle) -> None:
        """`y = Mx`.

        Args:
            M: A handle from `matrix`.
            x: A handle from `vector`.
            y: Another of the same length, which is overwritten.

        Raises:
            ValueError: A handle is not this backend's, sizes differ, or `y` is `x`.

        >>> import ldusolve as ldu
        >>> backend = ldu.get_backend("serial")
        >>> x, y = backend.vector([1, 2]), backend.vector([3, -4])
        >>> backend.spmv(backend.matrix(ldu.gallery.poisson((2,)).matrix), x, y)
        >>> backend.to_numpy(y)
        array([0., 3.])
        """
        with self._lock:
            source, out = self._vectors(x=x, y=y)
            matrix = M.held if self._owns(M) else None
            if not isinstance(matrix, Matrix):
                raise ValueError("M must come from this backend's matrix()")
            if matrix.size != out.size:
                raise ValueError(f"x has length {out.size}, but M has {matrix.size} rows")
            if x is y:
                raise ValueError("x and y must be different vectors")
            self._run("spmv", Apply(out, matrix, source), y, x, M)

    def axpy(self, alpha: float, x: Handle, y: Handle) -> None:
        """`y += alpha x`.

        Args:
            alpha: A number.
            x: A handle from `vector`.
            y: Another of the same length, which is changed.

        Raises:
            ValueError: A handle is not this backend's, lengths differ, or `alpha` is not finite.

        >>> import ldusolve as ldu
        >>> backend = ldu.get_backend("serial")
        >>> x, y = backend.vector([1, 2]), backend.vector([3, -4])
        >>> backend.axpy(2, x, y)
        >>> backend.to_numpy(y)
        array([5., 0.])
        """
        with self._lock:
            source, out = self._vectors(x=x, y=y)
            if x is y:
                self._factor(alpha)
                self.scale(1 + alpha, y)
            else:
                terms = Term(out), Term(source, register=self._factor(alpha))
                self._run("axpy", Combine(out, terms), y, x)

    def scale(self, alpha: float, x: Handle) -> None:
        """`x *= alpha`.

        Args:
            alpha: A number.
            x: A handle from `vector`.

        Raises:
            ValueError: A handle is not this backend's, or `alpha` is not finite.

        >>> import ldusolve as ldu
        >>> backend = ldu.get_backend("serial")
        >>> backend.scale(2, x := backend.vector([1, 2]))
        >>> backend.to_numpy(x)
        array([2., 4.])
        """
        with self._lock:
            (out,) = self._vectors(x=x)
            self._run("scale", Combine(out, (Term(out, register=self._factor(alpha)),)), x)

    def dot(self, x: Handle, y: Handle) -> float:
        """The dot product, summed in a fixed order.

        Args:
            x: A handle from `vector`.
            y: Another of the same length.

        Returns:
            `x·y`.

        Raises:
            ValueError: A handle is not this backend's, or lengths differ.

        >>> import ldusolve as ldu
        >>> backend = ldu.get_backend("serial")
        >>> x, y = backend.vector([1, 2]), backend.vector([3, -4])
        >>> backend.dot(x, y)
        -5.0
        """
        with self._lock:
            left, right = self._vectors(x=x, y=y)
            self._run("dot", Combine(None, (Term(left),), sums=Sums(0, ZERO, [right, None])), x, y)
            return self._total(left, 0)

    def norm_l1(self, x: Handle) -> float:
        """The sum of magnitudes, in a fixed order.

        Args:
            x: A handle from `vector`.

        Returns:
            `Σ|x|`.

        Raises:
            ValueError: A handle is not this backend's.

        >>> import ldusolve as ldu
        >>> backend = ldu.get_backend("serial")
        >>> backend.norm_l1(backend.vector([3, -4]))
        7.0
        """
        with self._lock:
            (vector,) = self._vectors(x=x)
            self._run("norm_l1", Combine(None, (Term(vector),), sums=Sums(0, ZERO)), x)
            return self._total(vector, 3)

    def _owns(self, handle: object) -> bool:
        return isinstance(handle, Handle) and handle.engine is self._state[0]

    def _vectors(self, **handles: Handle) -> list[Vector]:
        vectors = []
        for name, handle in handles.items():
            if not (self._owns(handle) and isinstance(handle.held, Vector)):
                raise ValueError(f"{name} must come from this backend's vector()")
            vectors.append(handle.held)
        if vectors[0].size != vectors[-1].size:
            raise ValueError(f"x has length {vectors[0].size}, but y has length {vectors[-1].size}")
        return vectors

    def _require_range(self, name: str, values: Floats) -> None:
        engine, _ = self._state
        ceiling = float(np.finfo(engine.dtype).max)
        if not largest_magnitude(engine.team, values) <= ceiling:
            inputs.require_finite(name, values)
            first = np.argmax(np.abs(values) > ceiling)
            raise ValueError(f"{name}[{first}] = {values[first]} does not fit float32")

    def _factor(self, alpha: float) -> int:
        engine, variable = self._state
        if not isinstance(alpha, Real) or not abs(float(alpha)) <= float(
            np.finfo(engine.dtype).max
        ):
            raise ValueError(f"alpha must be a finite {engine.dtype.__name__}, not {alpha!r}")
        engine.set(variable, [alpha])
        return variable[0]

    def _run(self, name: str, operation: Operation, keeper: Handle, *others: Handle) -> None:
        serials = tuple(handle.serial for handle in others)
        if name not in keeper.programs or keeper.programs[name][0] != serials:
            keeper.programs[name] = serials, keeper.engine.compile([operation])
        keeper.engine.run(keeper.programs[name][1])

    def _total(self, vector: Vector, place: int) -> float:
        """The sum of the partials, in ascending order and in float64."""
        partials = self._state[0].partials(vector.size)[:, place]
        return float(np.cumsum(partials, dtype=np.float64)[-1])


def open_engine(backend: Backend) -> Engine:
    """A new engine on the backend, for one solver."""
    return backend._open()
