"""The `LinearOperator` classes behind `aslinearoperator` and `aspreconditioner`."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.sparse.linalg import LinearOperator

from ..backends import Backend, open_engine, resolve
from ..matrix.distributed import DistributedMatrix, part_of
from ..matrix.halo import Halo
from ..matrix.ldu import LduMatrix, MatrixLike, as_matrix, as_real, real_form
from ..matrix.matrix_free import is_operator
from ..matrix.snapshot import RowScanner, Snapshot
from ..matrix.unknowns import Unknowns
from ..preconditioners import Demands, Preconditioner
from ..program.operands import Precision
from ..program.operator import Operator, Product
from ..runtime import inputs
from ..runtime.arrays import largest_magnitude
from ..solver.auto.choice import require_available
from ..solver.auto.options import Options
from ..solver.auto.set_up import SetUp
from ..solver.hints import Hints
from ..solver.system.matrix import HeldMatrix
from ..storage.stored import StoredMatrix, store


class _Map:
    """A recorded operator, with the vectors that carry arrays to it and back."""

    def __init__(self, operator: Operator, halo: Halo) -> None:
        self._engine = engine = operator.engine
        self._x, self._y = engine.vector_on(halo), engine.vector_on(halo)
        self._program = engine.record(lambda k: operator.apply(k, self._y, self._x))

    def __call__(self, x: NDArray[Any], exponent: int) -> NDArray[Any]:
        """`2**exponent` times the map of `x`, which travels scaled to order one."""
        if np.iscomplexobj(x):
            return np.asarray(self(x.real, exponent) + 1j * self(x.imag, exponent))
        values, engine = inputs.floats("x", x), self._engine
        largest = largest_magnitude(engine.team, values)
        if not math.isfinite(largest):
            inputs.require_finite("x", values)
        own = min(max(math.frexp(engine.ranks.largest(largest)[0])[1], -1000), 1000)
        engine.write(self._x, values, scale=2.0**-own)
        engine.run(self._program)
        result = np.empty(len(values))
        engine.read_into(result, self._y, scale=float(np.ldexp(1.0, own + exponent)))
        return result


def _typed(result: NDArray[Any], x: NDArray[Any], dtype: Precision) -> NDArray[Any]:
    """The result in the type that NumPy would give to a product of `dtype` with `x`."""
    return result.astype(np.result_type(dtype, x.dtype), copy=False)


def _for_transpose(snapshot: Snapshot) -> Snapshot | None:
    """What to make the transpose from, when it is first asked for. None if there is no need."""
    return None if snapshot.coefficients.shares_lower else snapshot.kept()


class MatrixOperator(LinearOperator):
    """A snapshot of a matrix that multiplies on a backend. `aslinearoperator` makes one."""

    def __init__(self, A: MatrixLike, backend: str | Backend) -> None:
        A = as_matrix(A)
        self._engine = engine = open_engine(resolve(backend, A.topology.halo))
        super().__init__(engine.dtype, A.shape)  # type: ignore[call-arg]
        stored = store(engine, A)
        snapshot = RowScanner(A.topology, engine.team).scan(A, invertible=False)
        self._forward = self._backward = self._product(stored, snapshot)
        self._exponent, self._pending = snapshot.exponent, _for_transpose(snapshot)

    def _product(self, stored: StoredMatrix, snapshot: Snapshot) -> _Map:
        stored.load(snapshot, snapshot.scale)
        return _Map(Product(self._engine, stored.matrix), snapshot.halo)

    def _matvec(self, x: NDArray[Any]) -> NDArray[Any]:
        return _typed(self._forward(x, self._exponent), x, self._engine.dtype)

    def _rmatvec(self, x: NDArray[Any]) -> NDArray[Any]:
        if self._pending:
            stored = store(self._engine, self._pending.matrix)
            self._backward, self._pending = self._product(stored, self._pending.transposed()), None
        return _typed(self._backward(x, self._exponent), x, self._engine.dtype)


class PreconditionerOperator(LinearOperator):
    """An approximate inverse of a matrix. `aspreconditioner` makes one."""

    def __init__(
        self,
        A: Any,
        preconditioner: str,
        backend: str | Backend,
        approximation: MatrixLike | None,
        block_size: int | None,
        fields: ArrayLike | None,
        near_null: ArrayLike | None,
    ) -> None:
        unknowns = Unknowns.of(fields, near_null).real_form(is_complex=False)
        self._hints, self._unknowns = Hints(block_size, preconditioner, unknowns.fields), unknowns
        self._needs_diagonal = Options(preconditioner=preconditioner).needs_diagonal
        self._wanted, self._backend = preconditioner, backend
        self._set_up: SetUp | None = None
        self._transposed: tuple[Preconditioner, _Map] | None = None
        self._has_approximation = False
        self.update(A, approximation)

    def update(self, A: Any, approximation: MatrixLike | None = None) -> None:
        """Take the next matrix. An equal pattern keeps the set-up.

        Args:
            A: As for `aspreconditioner`.
            approximation: The next one. By default, one that it has is kept with its set-up.

        Raises:
            ValueError: `A` is refused, as it would be by `Solver`.

        >>> import ldusolve as ldu
        >>> A = ldu.LduMatrix([0], [1], diag=[2, 4], upper=[-1])
        >>> M = ldu.aspreconditioner(A, preconditioner="jacobi")
        >>> M.update(A.with_coefficients([4, 8], [-1]))
        >>> M @ [1, 1]
        array([0.25 , 0.125])
        """
        P = None if approximation is None else self._held(approximation)
        if P is not None or self._has_approximation:
            shape = self.shape if P is None else P.shape
            if tuple(A.shape) != shape:
                raise ValueError(f"approximation has shape {shape}, but A has shape {A.shape}")
        elif is_operator(A):
            raise ValueError("A is a LinearOperator, so pass a matrix like it as approximation=")
        if P is not None or not self._has_approximation:
            self._take(self._held(A) if P is None else P)
        self._has_approximation |= P is not None

    def _describe(self) -> list[str]:
        assert self._set_up
        return [self._set_up.name, *self._preconditioner.describe()]

    def _held(self, A: MatrixLike) -> LduMatrix:
        given = self._hints.apply(A)
        return part_of(given) if isinstance(given, DistributedMatrix) else real_form(as_real(given))

    def _take(self, A: LduMatrix) -> None:
        set_up = self._set_up
        if not A.topology.halo.ranks.all(set_up and set_up.matrix.stored.fits(A)) or not set_up:
            engine = open_engine(resolve(self._backend, A.topology.halo))
            require_available(self._wanted, A, engine)
            self._unknowns.require_count(A.shape[0])
            held = HeldMatrix(
                A, engine, engine, self._unknowns, needs_diagonal=self._needs_diagonal
            )
            set_up = SetUp(held, self._wanted, Demands(linear=True))
        snapshot = set_up.matrix.scan(A)
        set_up.matrix.load(snapshot)
        if set_up.use(set_up.choose(snapshot), snapshot):
            self._forward = _Map(set_up.preconditioner, snapshot.halo)
            self._transposed = None
        super().__init__(set_up.preconditioner.dtype, A.shape)  # type: ignore[call-arg]
        self._set_up, self._preconditioner = set_up, set_up.preconditioner
        self._backward, self._pending = self._forward, _for_transpose(snapshot)
        inverts = self._wanted != "none"
        self._exponent = -snapshot.exponent if inverts else 0
        self._penalty = snapshot.penalty if inverts else None

    def _apply(self, inverse: _Map, r: NDArray[Any]) -> NDArray[Any]:
        if penalty := self._penalty:
            given = np.ravel(r) * np.float64(1)
            result = inverse(penalty.cap(given), self._exponent)
            penalty.uncap(result, given[penalty.rows])
        else:
            result = inverse(r, self._exponent)
        return _typed(result, r, self._preconditioner.dtype)

    def _matvec(self, x: NDArray[Any]) -> NDArray[Any]:
        return self._apply(self._forward, x)

    def _rmatvec(self, x: NDArray[Any]) -> NDArray[Any]:
        if self._pending:
            self._backward, self._pending = self._load_transpose(self._pending.transposed()), None
        return self._apply(self._backward, x)

    def _load_transpose(self, snapshot: Snapshot) -> _Map:
        engine, (M, product) = self._preconditioner.engine, self._transposed or (None, None)
        M = M or self._preconditioner.transposed(store(engine, snapshot.matrix))
        M.stored.load(snapshot, snapshot.scale)
        if M.refresh(snapshot) or not product:
            product = _Map(M, snapshot.halo)
        self._transposed = M, product
        return product
