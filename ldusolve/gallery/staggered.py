"""A model saddle point, on a staggered grid (Harlow and Welch, 1965)."""

from collections.abc import Sequence
from functools import reduce
from typing import Any

import numpy as np

from ..matrix.ldu import LduMatrix, System
from ..runtime import inputs
from .box import Box


def stokes(
    shape: int | Sequence[int], *, closed: bool = True, time_step: float | None = None
) -> System:
    """Flow with a viscosity of 1 in a box of square or cubic cells, 1 high.

    The unknowns are each velocity component on its faces in turn, and then the cells' pressures.
    Within each, x runs fastest.

    Args:
        shape: The cells along each of two or three axes. A number means a cube.
        closed: Whether the lid drives a cavity, whose pressure floats. If not, both ends in x are
            open, and a pressure that falls by 1 drives a channel.
        time_step: That of an implicit step from rest. By default, the flow is steady.

    Returns:
        A `System`.

    Raises:
        ValueError: An argument is out of range.

    >>> import ldusolve as ldu
    >>> ldu.solve(*ldu.gallery.stokes((64, 64))).preconditioner
    'schur'
    """
    from scipy import sparse

    lengths = Box(shape).shape
    if len(lengths) == 1 or min(lengths) < 2:
        raise ValueError("this flow needs a shape with two or three lengths of at least 2")
    if time_step is not None:
        inputs.require_positive("time_step", time_step)
    h, axes, rate = 1 / lengths[-1], range(len(lengths)), 1 / (time_step or np.inf)

    def lattice(factors: list[Any]) -> Any:
        return reduce(sparse.kron, factors[::-1]).tocsr()

    # Along each axis: differences from all faces to the cells, and the faces' shares of a cell.
    steps = [
        sparse.diags_array([-1.0, 1.0], offsets=[0, 1], shape=(n, n + 1)).tocsc() for n in lengths
    ]
    shares = [np.r_[0.5, np.ones(n - 1), 0.5] for n in lengths]
    is_open = [not closed and axis == 0 for axis in axes]
    free = [slice(None) if each else slice(1, -1) for each in is_open]
    viscous, gradients, sources = [], [], []
    for own in axes:
        step, ones = steps[own][:, free[own]], [sparse.eye_array(n) for n in lengths]
        masses = [sparse.diags_array(shares[a][free[a]]) if a == own else ones[a] for a in axes]
        F = rate * h**2 * lattice(masses)
        for axis in axes:  # a wall lies half a cell away, and an open end has no shear
            links = sparse.diags_array(
                np.where((shares[axis] < 1) & is_open[axis], 0, 1 / shares[axis])
            )
            line = step.T @ step if axis == own else steps[axis] @ links @ steps[axis].T
            F = F + lattice([line if a == axis else masses[a] for a in axes])
        viscous.append(F)
        gradients.append(-h * lattice([step.T if a == own else ones[a] for a in axes]))
        source = np.zeros([each.shape[0] for each in masses[::-1]])
        source[np.s_[-1] if closed else np.s_[..., 0]] = (2 if closed else h) * (own == 0)
        sources.append(source.ravel())
    G = sparse.vstack(gradients)
    A = sparse.block_array([[sparse.block_diag(viscous), G], [G.T, None]], format="csr")
    A.eliminate_zeros()
    b = np.concatenate([*sources, np.zeros(G.shape[1])])
    return System(LduMatrix.from_scipy(A), b, np.zeros(len(b)))
