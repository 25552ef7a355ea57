"""How unsymmetric a matrix is: hardly at all, or so that convection rules.

A row's skew is `Σ|aᵢⱼ − aⱼᵢ|` over the size of those entries. A sliding interface gives a thin
layer of rows a few percent. Convection gives it to whole regions, and it adds up along the flow:
the mean skew times the cells across the mesh is about the Péclet number.
"""

from enum import Enum, auto

import numpy as np

from ..runtime.inputs import Floats, Indices
from ..runtime.jit import Ranged
from ..runtime.team import Team
from .topology import Coefficients, Topology

_PECLET = 0.3  # flexible CG then takes the iterations of a symmetric matrix
_LITTLE = 0.1  # the mean skew of the rows that have any; an overset's have far more
_BLOCK = 1024  # rows
_NOISE = 1e-9
_SAMPLED = 1000  # rows, which are enough to tell clear convection
_ONE_SIDED = 0.95  # of a face's larger coefficient: upwind's skew at a cell Péclet number of 19
_MANY = 0.05  # of the faces


class Transport(Enum):
    """What rules the coupling of cells."""

    DIFFUSION = auto()  # the matrix is symmetric, or nearly
    MIXED = auto()
    CONVECTION = auto()


def has_little_skew(topology: Topology, coefficients: Coefficients, team: Team) -> bool:
    pattern, sides, _, _ = topology.rows
    for stride, margin in (pattern.n_rows // _SAMPLED + 1, 10), (1, 1):
        own = np.zeros((-(-pattern.n_rows // (stride * _BLOCK)), 4))
        arrays = pattern.offsets, sides, coefficients.upper, coefficients.lower, own
        team.run(_add_skews, len(own), stride, *arrays, rows=_BLOCK * len(own))
        rows, entries, skewed, skews = topology.halo.ranks.total(own.sum(axis=0)).tolist()
        dimensions = min(max(round(entries / rows / 2), 1), 3)
        if skews / rows * topology.halo.total ** (1 / dimensions) > margin * _PECLET:
            return False
    return bool(skews <= _LITTLE * skewed)


def is_convective(topology: Topology, coefficients: Coefficients) -> bool:
    """Whether many faces have next to no diffusion, by a sample of them."""
    faces = np.linspace(0, n := len(coefficients.upper), min(n, _SAMPLED), False, dtype=int)
    upper, lower = coefficients.upper[faces], coefficients.lower[faces]
    one_sided = abs(upper - lower) > _ONE_SIDED * np.maximum(abs(upper), abs(lower))
    count, sampled = topology.halo.ranks.total(np.array([one_sided.sum(), len(faces)], float))
    return bool(count > _MANY * sampled)


@Ranged
def _add_skews(
    first: int, last: int, stride: int, offsets: Indices, sides: Indices, upper: Floats,
    lower: Floats, sums: Floats,
) -> None:  # fmt: skip
    """Adds up each block's rows, their entries, the skewed rows, and their skews."""
    for block in range(first, last):
        rows = entries = skewed = skews = 0.0
        top = block * stride * _BLOCK
        for row in range(top, min(top + stride * _BLOCK, len(offsets) - 1), stride):
            difference = reach = 0.0
            for k in range(offsets[row], offsets[row + 1]):
                face = np.uint32(sides[k] >> 1)
                difference += abs(upper[face] - lower[face])
                reach += (abs(upper[face]) + abs(lower[face])) / 2
            rows, entries = rows + 1, entries + offsets[row + 1] - offsets[row]
            if difference > _NOISE * reach:
                skewed, skews = skewed + 1, skews + difference / reach
        sums[block, 0], sums[block, 1], sums[block, 2], sums[block, 3] = (
            rows,
            entries,
            skewed,
            skews,
        )
