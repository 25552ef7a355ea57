"""The parity checks for a backend that spans MPI ranks. Every rank runs them all."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from ..backends import Backend, distribute, open_engine
from ..matrix.distributed import part_of, ranks_of
from ..matrix.ldu import LduMatrix, epsilon_of
from ..mpi.parts import assemble, split
from ..program.operands import Precision, Vector
from ..runtime.inputs import Floats
from ..runtime.ranks import ALONE
from ..runtime.world import world_of
from ..solver.once import solve
from ..solver.solution import Solution
from .checks import Bench, Outcome
from .parity import Check, Gate, Gates, solve_check

_RUN = 50  # cells in a row that go to one rank


class Scattered:
    """A matrix dealt out in short runs of cells: a hard case, with empty ranks if it is small."""

    def __init__(self, A: LduMatrix) -> None:
        world = world_of(None)
        homes = np.random.default_rng(0).integers(0, world.size, A.n_cells // _RUN + 1, np.uint32)
        pieces = list(split(A, np.repeat(homes, _RUN)[: A.n_cells], world.size))
        self.matrix = assemble(pieces[world.rank], epsilon_of(A), None)
        self.cells = pieces[world.rank][0]
        self._order = np.argsort(np.concatenate([cells for cells, _, _ in pieces]))

    def joined(self, values: Floats) -> Floats:
        return np.concatenate(ranks_of(self.matrix).gather(values))[self._order]


class _SplitBench(Bench):
    def __init__(self, backend: Backend, A: LduMatrix) -> None:
        self._scattered = Scattered(A)
        super().__init__(backend, A, part_of(self._scattered.matrix))

    def vector(self, size: int, dtype: Precision) -> Vector:
        return self.engine.vector_for(self.stored.matrix, dtype)

    def write(self, vector: Vector, values: Floats) -> None:
        self.engine.write(vector, values[self._scattered.cells])

    def read(self, vector: Vector) -> Floats:
        return self._scattered.joined(self.engine.read(vector))


def split_gates(
    matrices: Mapping[str, LduMatrix], local: Backend, *, with_solves: bool = True
) -> list[Gate]:
    """The gates of `local` on all ranks, against `serial` in one process."""
    spanning = distribute(local, world := world_of(None))
    spanning.name = f"{local.name} on {world.size} ranks"

    def solve_split(A: LduMatrix, b: Floats, **options: Any) -> Solution:
        scattered = Scattered(A)
        options["backend"] = local
        solution = solve(
            scattered.matrix, b.reshape(A.n_cells, -1)[scattered.cells].ravel(), **options
        )
        return replace(solution, x=scattered.joined(solution.x.reshape(-1, A.block_size)).ravel())

    def kernels(backend: Backend, A: LduMatrix) -> Iterator[Outcome]:
        is_split = open_engine(backend).ranks is not ALONE
        return (_SplitBench if is_split else Bench)(backend, A).streams()

    def solves(backend: Backend) -> Iterator[Outcome]:
        return (
            solve_check(backend, solve_split) if with_solves and backend is spanning else iter(())
        )

    checks: dict[str, Check] = {name: partial(kernels, A=A) for name, A in matrices.items()}
    with world.together():
        return Gates(checks | {"solves": solves}).run(spanning)
