"""Model problems with one unknown in each cell."""

from collections.abc import Sequence

import numpy as np

from ..matrix.ldu import System
from ..runtime import inputs
from .box import Box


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
    box = Box(shape)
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
    box = Box(shape)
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
    box = Box(shape)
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
    box = Box(shape)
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
