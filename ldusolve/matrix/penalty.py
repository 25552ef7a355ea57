"""Penalty rows: those that fix a value with a diagonal that dwarfs the rest of the matrix.

Their residuals are huge even at round-off, so they are solved by relaxation and left out
of the reported norms.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..runtime.inputs import Floats
from .topology import Coefficients, Topology

PENALTY_RATIO = 1e4  # by which such a diagonal exceeds its row, its column and the usual diagonal
RELAXATIONS = 4  # each gains a factor of PENALTY_RATIO

_CAP = 1e18  # times what else the row meets: infinite to float64, yet within float32


@dataclass(frozen=True, eq=False)
class Penalty:
    rows: NDArray[np.intp]
    diag: Floats  # of those rows, as given
    factors: Floats  # that bring their diagonal and source down to the cap
    is_capped: bool  # some factor is below 1, on any rank

    def cap(self, b: Floats) -> Floats:
        capped = b.copy()
        capped[self.rows] *= self.factors
        return capped

    def uncap(self, x: Floats, sources: Floats) -> None:
        """Turn the capped system's answer into the given one's. `sources` is `b[rows]`."""
        fixed = sources / self.diag
        pulled = fixed + self.factors * (x[self.rows] - fixed)
        x[self.rows] = np.where(self.factors < 1, pulled, x[self.rows])


def find_penalty(
    topology: Topology, coefficients: Coefficients, dominant: NDArray[np.bool_], largest: float
) -> Penalty | None:
    """`dominant` rows dwarf their own off-diagonals. `largest` is the largest other diagonal.

    A penalty also dwarfs its column, which an unknown in small units does not. And it dwarfs the
    median of the other diagonals, or an ordinary neighbour's.
    """
    diag, upper, lower = coefficients
    halo, owner, neighbour = topology.halo, topology.owner, topology.neighbour
    ordinary = np.abs(diag[~dominant])
    medians = [m for m in halo.ranks.gather(np.median(ordinary) if len(ordinary) else 0) if m]
    size, dominant = halo.extend(np.abs(diag)), halo.extend(dominant)
    usual = np.full(len(size), np.median(medians or largest))
    reach, column = np.zeros((2, len(size)))
    for ours, theirs, entries, mirrors in (
        (owner, neighbour, upper, lower),
        (neighbour, owner, lower, upper),
    ):
        faces = np.flatnonzero(dominant[ours])
        np.maximum.at(column, ours[faces], np.abs(mirrors[faces]))
        # What the cap changes in this row comes back through the other row's entry.
        with np.errstate(all="ignore"):
            echoes = np.fmax(1, np.abs(mirrors[faces]) / size[theirs[faces]])
            np.add.at(reach, ours[faces], np.nan_to_num(np.abs(entries[faces]) * echoes))
        faces = faces[~dominant[theirs[faces]]]
        np.minimum.at(usual, ours[faces], size[theirs[faces]])
    rows = np.flatnonzero(
        (dominant & (size / PENALTY_RATIO > np.maximum(usual, column)))[: len(diag)]
    )
    with np.errstate(over="ignore"):
        factors = np.minimum(1, _CAP * (np.maximum(largest, reach[rows]) / size[rows]))
    if not halo.ranks.any(len(rows)):
        return None
    return Penalty(rows, diag[rows], factors, halo.ranks.any(np.any(factors < 1)))
