"""Model problems, for tests, examples and benchmarks."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from . import inputs
from .matrix import LduMatrix, System

__all__ = ["poisson"]


def poisson(shape: int | Sequence[int]) -> System:
    """The Laplacian on a box of cells, with zero beyond its walls and a random source.

    `shape` is `(nx, ny, nz)`, `(nx, ny)`, `(nx,)`, or `m` for a cube. Off-diagonals are −1,
    and the diagonal is twice the number of dimensions.

    >>> poisson((4, 3, 2)).matrix
    <LduMatrix: 24 cells, 46 faces>
    """
    box = _Box(shape)
    diag = np.full(box.n_cells, 2.0 * len(box.shape))
    return box.system(diag, np.full(len(box.owner), -1.0))


class _Box:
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

    def system(self, diag: inputs.Floats, *faces: inputs.Floats) -> System:
        source = np.random.default_rng(0).random(self.n_cells)
        matrix = LduMatrix(self.owner, self.neighbour, diag, *faces)
        return System(matrix, source, np.zeros(self.n_cells))
