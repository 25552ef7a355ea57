"""The interface between the algorithms and the hardware.

An engine holds one solver's vectors and scalars, and runs programs: lists of the
operations in `operations`, bound once to their arguments and replayed many times.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from ..matrix.compressed import Compressed
from ..matrix.halo import Halo
from ..runtime.inputs import Floats
from ..runtime.ranks import ALONE, Ranks
from ..runtime.team import Team
from .builder import Array, Builder
from .columns import Columns
from .layout import Layout, first_ghost
from .operands import ONE, Matrix, Precision, Rectangular, Vector, require
from .operations import FIRST_TEMPORARY, Operation
from .recorder import Recorder
from .registers import Variables
from .surveyor import Surveyor

Program: TypeAlias = Any  # the engine's own
Producer: TypeAlias = Callable[
    [Floats, int], None
]  # fills an array with the items from that one on


class Engine(ABC):
    """One solver's memory and kernels on one backend. It serves one thread at a time."""

    dtype: Precision  # the widest type that it computes in
    height: int  # rows in a slice
    queues: bool  # whether it runs ahead of the host, so that each readback costs a wait
    is_discrete_gpu = False  # so wide that small work costs it by the dispatch, not by the cell
    team: Team  # the threads for work on the host
    ranks: Ranks = ALONE  # whose engines run each program together

    def __init__(self) -> None:
        self._free_register = ONE + 1

    @abstractmethod
    def allocate(self, size: int, dtype: Precision) -> Any:
        """Memory for `size` zeros."""

    @abstractmethod
    def constant(self, indices: Array) -> Any:
        """Indices that never change, where kernels can read them."""

    @abstractmethod
    def write(self, vector: Vector, array: Floats, *, start: int = 0, scale: float = 1.0) -> None:
        """`vector[start:start + len(array)] = scale * array`."""

    @abstractmethod
    def fill(self, vector: Vector, count: int, width: int, produce: Producer) -> None:
        """Write `count` items of `width` values, which `produce` makes a run at a time."""

    @abstractmethod
    def read_into(self, array: Floats, vector: Vector, *, scale: float = 1.0) -> None:
        """`array[:] = scale * vector`."""

    @abstractmethod
    def set(self, variables: Variables, values: Sequence[float] | Floats) -> None:
        """Set the first `len(values)` of the variables."""

    @abstractmethod
    def get(self, variables: Variables) -> Floats:
        """A float64 copy of the variables, once all that was queued has run."""

    @abstractmethod
    def partials(self, size: int) -> Floats:
        """The partial sums in slot 0, left by an operation on `size` rows."""

    @abstractmethod
    def compile(self, operations: Sequence[Operation]) -> Program:
        """Bind the operations to kernels."""

    @abstractmethod
    def run(self, program: Program, times: int = 1) -> None:
        """Run the program `times` times, or until it halts."""

    def start(self) -> None:  # noqa: B027
        """Begin on all that is queued, as the host has other work to do."""

    def require_room(self, size: int) -> None:  # noqa: B027
        """Raise `BackendError` if there is clearly no room for a matrix of `size` entries."""

    def builder(self, rows: int, entries: int, turns: int) -> Builder:
        """For a step of a set-up of that size, in which no item loops more than `turns` times."""
        return Builder(self.team)

    def elements(self, vector: Vector) -> Array:
        """The vector as an input of a builder's kernels."""
        return vector.data

    def columns(self, size: int) -> Columns | None:
        """A new way to run programs on several columns, if there is one for vectors this long."""
        return None

    def surveyor(self, matrix: Matrix, picks: Any, faces: Vector, gap: int) -> Surveyor | None:
        """If it has one. `picks` place the matrix's values among the `faces`.

        Those are the diagonal, `upper`, `lower` a `gap` further on, and a zero.
        """
        return None

    def vector(self, size: int, dtype: Precision | None = None) -> Vector:
        return self._vector(size, dtype or self.dtype, 0, is_split=False)

    def vector_for(self, matrix: Matrix, dtype: Precision | None = None) -> Vector:
        """A vector that the matrix can multiply."""
        return self.vector_on(matrix.layout.halo, dtype)

    def vector_on(self, halo: Halo, dtype: Precision | None = None) -> Vector:
        return self._vector(halo.n_cells, dtype or self.dtype, halo.n_ghosts, halo.is_split)

    def vector_like(self, other: Vector) -> Vector:
        """One with the same room for ghosts, in this engine's type."""
        return self._vector(other.size, self.dtype, other.n_ghosts, other.is_split)

    def _vector(self, size: int, dtype: Precision, n_ghosts: int, is_split: bool) -> Vector:
        data = self.allocate(first_ghost(size, self.height) + n_ghosts, dtype)
        return Vector(size, dtype, data, is_split, n_ghosts)

    def matrix(self, layout: Layout, dtype: Precision, pattern: Any = None) -> Matrix:
        """A matrix of zeros. `pattern` is the layout's, if the engine already holds it."""
        values = self.vector(layout.n_values * layout.block_size**2, dtype)
        return Matrix(layout, self.constant(layout.pattern) if pattern is None else pattern, values)

    def rectangular(self, rows: Compressed, values: Floats) -> Rectangular:
        """With those blocks, in their type or else in this engine's."""
        dtype = np.float32 if values.dtype == np.float32 else self.dtype
        _, width, height = values.shape
        self.write(vector := self.vector(values.size, dtype), values.ravel())
        return Rectangular(rows, self.constant(rows.words), vector, height, width)

    def read(self, vector: Vector) -> Floats:
        array = np.empty(vector.size)
        self.read_into(array, vector)
        return array

    def variables(self, count: int) -> Variables:
        require(self._free_register + count <= FIRST_TEMPORARY, "it has too many variables")
        self._free_register += count
        return Variables(self._free_register - count, count)

    def record(self, algorithm: Callable[[Recorder], object]) -> Program:
        """The program of all that `algorithm` asks of its recorder."""
        recorder = Recorder()
        algorithm(recorder)
        return self.compile(recorder.finish())
