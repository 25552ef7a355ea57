"""The signs of finite elements in a matrix, from a sample of its faces."""

from typing import NamedTuple

import numpy as np

from ..runtime.inputs import Indices
from .pattern import sample_of
from .topology import Coefficients, Topology

_SAMPLES = 2000  # faces


class ElementSigns(NamedTuple):
    """Shares of the equilibrated off-diagonals' magnitudes."""

    positive: float = 0.0  # within a field, with the sign of their diagonal
    crossing: float = 0.0  # between two fields
    skew: float = 0.0  # by which the two sides of a face differ, where both have a value
    one_sided: float = 0.0  # as beside a row that fixes its value, or in upwind convection


def some_faces(topology: Topology) -> Indices:
    """A sample of those within this rank."""
    faces = sample_of(topology.n_faces, _SAMPLES)
    return faces[topology.neighbour[faces] < topology.n_cells]


def sample_faces(topology: Topology, coefficients: Coefficients) -> ElementSigns:
    faces, k = some_faces(topology), coefficients.block_size
    diag, upper, lower = (each.reshape(-1, k, k) for each in coefficients)
    ours, theirs = (
        np.einsum("fii->fi", diag[each[faces]]) for each in (topology.owner, topology.neighbour)
    )
    with np.errstate(all="ignore"):
        scales = (
            np.sign(ours)[:, :, None]
            / np.sqrt(abs(ours))[:, :, None]
            / np.sqrt(abs(theirs))[:, None]
        )
        sides = np.nan_to_num(
            scales * [upper[faces], lower[faces].swapaxes(1, 2)], posinf=0, neginf=0
        )
    has_both = sides.any(axis=(2, 3)).all(axis=0)
    both, own = sides[:, has_both], np.einsum("sfii->sfi", sides[:, has_both])
    positive, crossing = own.clip(0).sum(), abs(both).sum() - abs(own).sum()
    sums = [abs(both).sum(), positive, crossing, abs(both[0] - both[1]).sum()]
    counts = [np.sum(sides.any(axis=(0, 2, 3)) & ~has_both), len(faces)]
    totals = topology.halo.ranks.total(np.array([*sums, *counts], float))
    return ElementSigns._make(
        [*(totals[1:4] / (totals[0] or 1)).tolist(), totals[4] / max(totals[5], 1)]
    )
