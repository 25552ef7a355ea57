"""A model solid, in finite elements."""

from collections.abc import Sequence
from itertools import product
from numbers import Real

import numpy as np

from ..matrix.ldu import LduMatrix, System
from ..runtime import inputs
from ..runtime.inputs import Floats
from .box import Box


class Solid(System):
    """A `System`, with the coordinates of its nodes for `rigid_body_modes`."""

    points: Floats


def cantilever(
    shape: int | Sequence[int], *, poisson_ratio: float = 0.3, clamped: bool = True
) -> Solid:
    """A beam of square or cubic elements, 1 high, with a Young's modulus of 1.

    It is clamped at x = 0, and a force of 1 pulls its far end down the last axis. A plane one has a
    thickness of 1 and plane stress.

    Args:
        shape: The elements along each of two or three axes. A number `m` means `(4m, m, m)`.
        poisson_ratio: From 0 to below 0.5.
        clamped: Whether it is held. If not, it floats, and the forces stretch it from both ends.

    Returns:
        A `System` with a block for each node, whose `points` are the nodes' coordinates.

    Raises:
        ValueError: An argument is out of range.

    >>> import ldusolve as ldu
    >>> beam = ldu.gallery.cantilever((80, 8))
    >>> x = ldu.solve(*beam, near_null=ldu.rigid_body_modes(beam.points)).x
    >>> round(float(x[-1]) / (4 * 10**3), 1)
    -1.0
    """
    if not isinstance(shape, Sequence):
        inputs.require_count("shape", shape, least=1)
    lengths = Box(shape if isinstance(shape, Sequence) else (4 * shape, shape, shape)).shape
    if (d := len(lengths)) == 1:
        raise ValueError("a solid needs a shape with two or three lengths")
    if not isinstance(poisson_ratio, Real) or not 0 <= poisson_ratio < 0.5:
        raise ValueError(f"poisson_ratio must be at least 0 and below 0.5, not {poisson_ratio!r}")
    grid = [length + 1 for length in lengths]
    inputs.require_size(int(np.prod(grid, dtype=float)) * 3**d * d**2)
    stiffness = _element(d, poisson_ratio) / lengths[-1] ** (d - 2)
    numbers = np.arange(np.prod(grid)).reshape(grid)  # x runs slowest, so the clamp comes first
    corners = list(product((0, 1), repeat=d))
    steps = [step for step in product((-1, 0, 1), repeat=d) if step >= (0,) * d]
    blocks, ends = np.zeros((*grid, len(steps), d, d)), np.full((*grid, len(steps)), -1)
    for (a, own), (b, other) in product(enumerate(corners), repeat=2):
        if (step := tuple(np.subtract(other, own).tolist())) in steps:
            ours, theirs = (tuple(map(slice, each, np.add(each, lengths))) for each in (own, other))
            blocks[(*ours, steps.index(step))] += stiffness[a, :, b]
            ends[(*ours, steps.index(step))] = numbers[theirs]

    held = numbers[0].size * clamped
    blocks, ends = blocks.reshape(-1, len(steps), d, d)[held:], ends.reshape(-1, len(steps))[held:]
    owner, step_of = np.nonzero(ends[:, 1:] >= 0)
    A = LduMatrix(owner, ends[owner, step_of + 1] - held, blocks[:, 0], blocks[owner, step_of + 1])
    points = np.indices(grid).reshape(d, -1).T[held:] / lengths[-1]
    force = np.zeros((*grid, d))
    shares = np.prod(
        np.meshgrid(*(np.convolve([0.5 / n] * n, [1, 1]) for n in lengths[1:]), indexing="ij"),
        axis=0,
    )
    if clamped:
        force[-1, ..., -1] = -shares
    else:
        force[0, ..., 0], force[-1, ..., 0] = -shares, shares
    solid = Solid(A, force.ravel()[d * held :], np.zeros(A.shape[0]))
    solid.points = points
    return solid


def _element(d: int, ratio: float) -> Floats:
    """The stiffness of the unit square or cube, by corners and directions, from Gauss's points."""
    shear, corners = 0.5 / (1 + ratio), np.array(list(product((0, 1), repeat=d)))
    lame = 2 * shear * ratio / (1 - (d - 1) * ratio)
    factors = 0.5 + (2 * corners[:, None] - 1) * (corners - 0.5) / np.sqrt(3)  # corner, point, axis
    gradients = (2 * corners[:, None] - 1) * factors.prod(axis=2, keepdims=True) / factors
    products = np.einsum("aqi,bqj->aibj", gradients, gradients) / 2**d
    traces = np.einsum("akbk,ij->aibj", products, np.eye(d))
    stiffness = lame * products + shear * (products.swapaxes(1, 3) + traces)
    return np.asarray((stiffness + stiffness.transpose(2, 3, 0, 1)) / 2)
