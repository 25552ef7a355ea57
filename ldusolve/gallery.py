"""Model problems, for tests, examples and benchmarks."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .matrix.ldu import LduMatrix, System
from .runtime import inputs
from .runtime.inputs import Floats

__all__ = ["convection_diffusion", "poisson", "stretched", "two_phase"]


def poisson(shape: int | Sequence[int]) -> System:
    """The Laplacian on a box of cells, with zero beyond its walls.

    Off-diagonals are −1, and the diagonal is twice the number of dimensions.

    Args:
        shape: `(nx, ny, nz)`, `(nx, ny)`, `(nx,)`, or `m` for a cube.

    Returns:
        A `System`, with a random source and a guess of zero.

    Raises:
        ValueError: A length is not a positive integer.

    >>> poisson((4, 3, 2)).matrix
    <LduMatrix: 24 cells, 46 faces>
    """
    box = _Box(shape)
    diag = np.full(box.n_cells, 2.0 * len(box.shape))
    return box.system(diag, np.full(len(box.owner), -1.0))


def stretched(shape: int | Sequence[int], *, ratio: float = 1000.0) -> System:
    """The Laplacian on cells that thin geometrically towards one wall.

    The value is fixed on that wall and the opposite one, which lie across the last axis.

    Args:
        shape: `(nx, ny, nz)`, `(nx, ny)`, `(nx,)`, or `m` for a cube.
        ratio: By how much the cells thin, from one wall to the other.

    Returns:
        A `System`, with a random source and a guess of zero.

    Raises:
        ValueError: A length is not a positive integer, or `ratio` is not positive.

    >>> stretched((4, 3), ratio=100).matrix.is_symmetric
    True
    """
    inputs.require_positive("ratio", ratio)
    box = _Box(shape)
    last = len(box.shape) - 1
    height = ratio ** (box.centres(last) - 1)
    gap = (height[box.owner] + height[box.neighbour]) / 2
    upper = -np.where(box.axis == last, 1 / gap, height[box.owner])
    return box.balanced(upper, upper, box.walls(last) * 2 / height)


def two_phase(
    shape: int | Sequence[int], *, ratio: float = 1000.0, position: float = 0.5
) -> System:
    """The pressure equation around a dense drop.

    The diagonal is negative, as in OpenFOAM, and the pressure is fixed on the two walls across
    the last axis.

    Args:
        shape: `(nx, ny, nz)`, `(nx, ny)`, `(nx,)`, or `m` for a cube.
        ratio: The drop's density over that of its surroundings.
        position: Where its centre lies along the box's diagonal, from 0 to 1.

    Returns:
        A `System`, with a random source and a guess of zero.

    Raises:
        ValueError: A length is not a positive integer, or `ratio` is not positive.

    >>> print(two_phase((8, 8)).matrix.diag.max() < 0)
    True
    """
    inputs.require_positive("ratio", ratio)
    box = _Box(shape)
    squares = sum((box.centres(axis) - position) ** 2 for axis in range(len(box.shape)))
    density = np.where(squares < 0.3**2, ratio, 1.0)
    mobility = 2 / (density[box.owner] + density[box.neighbour])
    return box.balanced(mobility, mobility, -2 * box.walls(len(box.shape) - 1) / density)


def convection_diffusion(
    shape: int | Sequence[int], *, peclet: float = 10.0, vortex: bool = False
) -> System:
    """Steady upwind convection with diffusion, and zero beyond the walls.

    Args:
        shape: `(nx, ny, nz)`, `(nx, ny)`, `(nx,)`, or `m` for a cube.
        peclet: The cell Péclet number of the fastest flow.
        vortex: Whether the flow circles in the x-y plane. Otherwise it is uniform and oblique.

    Returns:
        A `System`, with a random source and a guess of zero.

    Raises:
        ValueError: A length is not a positive integer, `peclet` is negative, or a vortex has
            only one dimension.

    >>> convection_diffusion((8, 8), vortex=True).matrix.is_symmetric
    False
    """
    inputs.require_tolerance("peclet", peclet)
    box = _Box(shape)
    if vortex and len(box.shape) == 1:
        raise ValueError("a vortex needs a shape with two or three lengths")
    inflow = np.zeros(box.n_cells)
    if vortex:  # differences of a stream function, so that the flow conserves mass
        nx, ny = box.shape[:2]
        x, y = (np.pi * box.centres(axis)[box.owner] for axis in (0, 1))
        dx, dy = np.pi / (2 * nx), np.pi / (2 * ny)
        corner = np.sin(x + dx) * np.sin(y + dy)
        across = corner - np.sin(x + dx) * np.sin(y - dy), np.sin(x - dx) * np.sin(y + dy) - corner
        flux = np.select([box.axis == 0, box.axis == 1], across) * peclet * min(nx, ny) / np.pi
    else:
        velocity = peclet * np.array([1, 0.6, 0.3])
        flux = velocity[box.axis]
        inflow += sum(velocity[a] * (box.centres(a) < 1 / n) for a, n in enumerate(box.shape))
    walls = sum(box.walls(axis) for axis in range(len(box.shape)))
    return box.balanced(np.minimum(flux, 0) - 1, np.minimum(-flux, 0) - 1, walls + inflow)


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

    def _positions(self, axis: int) -> NDArray[np.integer]:
        return np.arange(self.n_cells) // math.prod(self.shape[:axis]) % self.shape[axis]

    def centres(self, axis: int) -> Floats:
        """Each cell's coordinate, between 0 and 1."""
        return (self._positions(axis) + 0.5) / self.shape[axis]

    def walls(self, axis: int) -> Floats:
        """How many walls across the axis each cell touches."""
        positions = self._positions(axis)
        return np.asarray(1.0 * (positions == 0) + (positions == self.shape[axis] - 1))

    def balanced(self, upper: Floats, lower: Floats, row_sums: ArrayLike) -> System:
        diag = np.subtract(row_sums, np.bincount(self.owner, upper, self.n_cells))
        return self.system(diag - np.bincount(self.neighbour, lower, self.n_cells), upper, lower)

    def system(self, diag: Floats, *faces: Floats) -> System:
        source = np.random.default_rng(0).random(self.n_cells)
        matrix = LduMatrix(self.owner, self.neighbour, diag, *faces)
        return System(matrix, source, np.zeros(self.n_cells))
