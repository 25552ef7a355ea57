"""The `LinearOperator` classes behind `aslinearoperator` and `aspreconditioner`."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator

from ..backends import Backend, open_engine, resolve
from ..matrix.ldu import LduMatrix, MatrixLike, as_matrix
from ..matrix.snapshot import RowScanner, Snapshot
from ..preconditioners import PRECONDITIONERS
from ..program.engine import Engine
from ..program.operations import Precision, Vector
from ..program.recorder import Recorder
from ..runtime import inputs
from ..runtime.arrays import largest_magnitude
from ..solver.choice import choose_preconditioner, require_available
from ..storage.stored import StoredMatrix


class _Map:
    """A recorded linear map, with the vectors that carry arrays to it and back."""

    def __init__(
        self, engine: Engine, size: int, apply: Callable[[Recorder, Vector, Vector], None]
    ) -> None:
        self._engine, self._x, self._y = engine, engine.vector(size), engine.vector(size)
        self._program = engine.record(lambda k: apply(k, self._y, self._x))

    def __call__(self, x: NDArray[Any], exponent: int) -> NDArray[Any]:
        """`2**exponent` times the map of `x`, which travels scaled to order one."""
        if np.iscomplexobj(x):
            return np.asarray(self(x.real, exponent) + 1j * self(x.imag, exponent))
        values, engine = inputs.floats("x", x), self._engine
        largest = largest_magnitude(engine.team, values)
        if not math.isfinite(largest):
            inputs.require_finite("x", values)
        own = min(max(math.frexp(largest)[1], -1000), 1000)
        engine.write(self._x, values, scale=2.0**-own)
        engine.run(self._program)
        result = np.empty(len(values))
        engine.read_into(result, self._y, scale=float(np.ldexp(1.0, own + exponent)))
        return result


def _typed(result: NDArray[Any], x: NDArray[Any], dtype: Precision) -> NDArray[Any]:
    """The result in the type that NumPy would give to a product of `dtype` with `x`."""
    return result.astype(np.result_type(dtype, x.dtype), copy=False)


class MatrixOperator(LinearOperator):
    def __init__(self, A: MatrixLike, backend: str | Backend) -> None:
        A = as_matrix(A)
        self._engine = open_engine(resolve(backend, A.topology.halo))
        super().__init__(self._engine.dtype, A.shape)  # type: ignore[call-arg]
        self._forward = self._backward = self._store(A)
        # The transpose is stored when it is first asked for, from today's values.
        self._transpose = None
        if A.lower is not A.upper:
            self._transpose = A.with_coefficients(A.diag.copy(), A.lower.copy(), A.upper.copy())

    def _store(self, A: LduMatrix) -> tuple[_Map, int]:
        stored = StoredMatrix(self._engine, A)
        snapshot = RowScanner(A.topology, self._engine.team).scan(A, invertible=False)
        stored.load(snapshot, snapshot.scale)
        product = _Map(self._engine, A.n_cells, lambda k, y, x: k.apply(y, stored.matrix, x))
        return product, snapshot.exponent

    def _matvec(self, x: NDArray[Any]) -> NDArray[Any]:
        product, exponent = self._forward
        return _typed(product(x, exponent), x, self._engine.dtype)

    def _rmatvec(self, x: NDArray[Any]) -> NDArray[Any]:
        if self._transpose is not None:
            self._backward, self._transpose = self._store(self._transpose), None
        product, exponent = self._backward
        return _typed(product(x, exponent), x, self._engine.dtype)


class PreconditionerOperator(LinearOperator):
    def __init__(self, A: MatrixLike, preconditioner: str, backend: str | Backend) -> None:
        inputs.require_choice("preconditioner", preconditioner, ("auto", *PRECONDITIONERS))
        self._wanted, self._backend = preconditioner, backend
        self._set_up(as_matrix(A))

    def _set_up(self, A: LduMatrix) -> None:
        engine = open_engine(resolve(self._backend, A.topology.halo))
        require_available(self._wanted, engine)
        scanner = RowScanner(A.topology, engine.team)
        snapshot = scanner.scan(A)
        self._scanner, self._stored = scanner, StoredMatrix(engine, A)
        kind = PRECONDITIONERS[choose_preconditioner(self._wanted, snapshot, engine)]
        self._preconditioner = kind(self._stored, linear=True)
        super().__init__(self._preconditioner.dtype, A.shape)  # type: ignore[call-arg]
        self._load(snapshot, record=True)

    def update(self, A: MatrixLike) -> None:
        """Take the next matrix. An equal pattern keeps the set-up."""
        A = as_matrix(A)
        if self._stored.fits(A):
            self._load(self._scanner.scan(A), record=False)
        else:
            self._set_up(A)

    def _load(self, snapshot: Snapshot, *, record: bool) -> None:
        self._stored.load(snapshot, snapshot.scale)
        if self._preconditioner.refresh(snapshot) or record:
            self._map = _Map(self._stored.engine, self.shape[0], self._preconditioner.apply)
        inverts = self._wanted != "none"
        self._exponent = -snapshot.exponent if inverts else 0
        self._penalty = snapshot.penalty if inverts else None

    def _matvec(self, x: NDArray[Any]) -> NDArray[Any]:
        r = self._penalty.cap(np.ravel(x) * 1.0) if self._penalty else x
        return _typed(self._map(r, self._exponent), x, self._preconditioner.dtype)
