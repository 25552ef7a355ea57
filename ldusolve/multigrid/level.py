"""One level of multigrid, in float32."""

import numpy as np

from ..program.engine import Engine
from ..program.operations import Matrix, Vector
from .transfer import Transfer


class Level:
    """A matrix, with the smoother's weights and its two iterates."""

    def __init__(self, engine: Engine, matrix: Matrix, weight: Vector | None = None) -> None:
        self.engine, self.matrix, halo = engine, matrix, matrix.layout.halo
        self.weight = weight or engine.vector_for(matrix, np.float32)
        self.x, self.spare = (engine.vector_for(matrix, np.float32) for _ in range(2))
        self.n_cells = halo.total  # on all ranks, like the entries
        self.n_entries = self.n_cells + sum(halo.ranks.gather(matrix.layout.n_entries))


class CoarseLevel(Level):
    """It gets `b` from the level above, through `transfer`, and answers with `correction`."""

    def __init__(
        self, engine: Engine, matrix: Matrix, transfer: Transfer, weight: Vector | None = None
    ) -> None:
        super().__init__(engine, matrix, weight)
        self.transfer = transfer
        self.b, self.correction = (engine.vector_for(self.matrix, np.float32) for _ in range(2))

    def twin(self, engine: Engine, weight: Vector | None = None) -> "CoarseLevel":
        """A level with this pattern and transfer, and values of its own."""
        matrix = engine.matrix(self.matrix.layout, np.float32, self.matrix.pattern)
        return CoarseLevel(engine, matrix, self.transfer, weight)
