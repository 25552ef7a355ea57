"""One level of multigrid, in float32."""

import numpy as np

from ..program.engine import Engine
from ..program.layout import Layout
from ..program.operations import Matrix, Vector
from .transfer import Transfer


class Level:
    """A matrix, with the smoother's weights and its two iterates."""

    def __init__(self, engine: Engine, matrix: Matrix, weight: Vector | None = None) -> None:
        self.matrix, halo = matrix, matrix.layout.halo
        self.weight = weight or engine.vector_for(matrix, np.float32)
        self.x, self.spare = (engine.vector_for(matrix, np.float32) for _ in range(2))
        self.n_cells = halo.total  # on all ranks, like the entries
        self.n_entries = self.n_cells + sum(halo.ranks.gather(matrix.layout.n_entries))


class CoarseLevel(Level):
    """It gets `b` from the level above, through `transfer`, and answers with `correction`."""

    def __init__(
        self, engine: Engine, layout: Layout, transfer: Transfer, weight: Vector | None = None
    ) -> None:
        super().__init__(engine, engine.matrix(layout, np.float32), weight)
        self.transfer = transfer
        self.b, self.correction = (engine.vector_for(self.matrix, np.float32) for _ in range(2))
