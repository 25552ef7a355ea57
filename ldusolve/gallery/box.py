"""The mesh of all model problems."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..matrix.ldu import LduMatrix, System
from ..runtime import inputs
from ..runtime.inputs import Floats


class Box:
    """A box of cells, with x running fastest and the faces in OpenFOAM's order."""

    def __init__(self, shape: int | Sequence[int]) -> None:
        self.shape = tuple(shape) if isinstance(shape, Sequence) else (shape,) * 3
        if not 1 <= len(self.shape) <= 3:
            raise ValueError(f"shape must have one to three lengths, not {shape!r}")
        for length in self.shape:
            inputs.require_count("each length of shape", length, least=1)
        self.n_cells = math.prod(map(int, self.shape))
        inputs.require_size(self.n_cells * (1 + 2 * len(self.shape)))

        has_next = np.ones((*self.shape[::-1], len(self.shape)), np.bool_)
        for axis in range(len(self.shape)):
            np.moveaxis(has_next[..., axis], -1 - axis, 0)[-1] = False
        has_next = has_next.reshape(self.n_cells, -1)

        def for_faces(values: NDArray[np.integer]) -> NDArray[np.integer]:
            return np.broadcast_to(values, has_next.shape)[has_next]

        self.axis = for_faces(np.arange(len(self.shape), dtype=np.int8))
        self.owner = for_faces(np.arange(self.n_cells, dtype=np.int32)[:, None])
        self.neighbour = self.owner + for_faces(np.cumprod([1, *self.shape[:-1]], dtype=np.int32))

    def positions(self, axis: int) -> NDArray[np.integer]:
        return np.arange(self.n_cells) // math.prod(self.shape[:axis]) % self.shape[axis]

    def centres(self, axis: int) -> Floats:
        """Each cell's coordinate, between 0 and 1."""
        return (self.positions(axis) + 0.5) / self.shape[axis]

    def walls(self, axis: int) -> Floats:
        """How many walls across the axis each cell touches."""
        positions = self.positions(axis)
        return np.asarray(1.0 * (positions == 0) + (positions == self.shape[axis] - 1))

    def balanced(self, upper: Floats, lower: Floats, row_sums: ArrayLike) -> System:
        diag = np.subtract(row_sums, np.bincount(self.owner, upper, self.n_cells))
        return self.system(diag - np.bincount(self.neighbour, lower, self.n_cells), upper, lower)

    def system(self, diag: Floats, *faces: Floats) -> System:
        source = np.random.default_rng(0).random(self.n_cells)
        matrix = LduMatrix(self.owner, self.neighbour, diag, *faces)
        return System(matrix, source, np.zeros(self.n_cells))
