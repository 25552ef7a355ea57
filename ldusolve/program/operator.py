"""The one interface of all that maps a vector to another: a matrix, a preconditioner, a cycle.

Operators nest, as each only records its part of a program. One that is made of others holds them,
and calls their `apply` from its own.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable

from ..runtime.inputs import Floats
from .engine import Engine
from .operands import Matrix, Vector
from .operations import Call
from .recorder import Recorder


class Operator(ABC):
    varies = False  # it is not one fixed symmetric map for a symmetric matrix: CG must be flexible
    on_host = False  # it calls Python, so each column of a batch runs by itself
    weights: Vector | None = None  # that make the rows which it takes alike, for a residual's norm
    sizes: Vector | None = None  # their inverses
    has_columns = True  # or else some of its kernels know only one

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    @abstractmethod
    def apply(self, k: Recorder, y: Vector, x: Vector) -> None:
        """Record `y = Ax`, for two different vectors."""

    def steady(self) -> "Operator":
        """The form of it for a method that is not flexible, and suffers where it varies."""
        return self


class Product(Operator):
    """With a matrix on the engine."""

    def __init__(self, engine: Engine, matrix: Matrix) -> None:
        super().__init__(engine)
        self.matrix = matrix

    def apply(self, k: Recorder, y: Vector, x: Vector) -> None:
        k.apply(y, self.matrix, x)


class HostFunction(Operator):
    """On a GPU, each call takes `x` across the bus, and `y` back."""

    on_host = True

    def __init__(self, engine: Engine, function: Callable[[Floats], Floats]) -> None:
        super().__init__(engine)
        self._function = function

    def apply(self, k: Recorder, y: Vector, x: Vector) -> None:
        k.emit(Call(y, x, self._function))


class Richardson(Operator):
    """A fixed number of steps `y += M(x − Ay)`: cycles, or the refinement of factors."""

    def __init__(self, A: Operator, M: Operator, steps: int, like: Vector) -> None:
        """`A` can multiply a vector `like` that."""
        super().__init__(M.engine)
        self.varies, self.on_host = M.varies, A.on_host or M.on_host
        self._A, self._M, self._steps = A, M, steps
        self._vectors = [self.engine.vector_like(like) for _ in range(3)]

    def apply(self, k: Recorder, y: Vector, x: Vector) -> None:
        total, residual, step = self._vectors
        self._M.apply(k, total, x)
        for _ in range(self._steps - 1):
            self._A.apply(k, residual, total)
            k.assign(residual, x - residual)
            self._M.apply(k, step, residual)
            k.assign(total, total + step)
        k.assign(y, total)
