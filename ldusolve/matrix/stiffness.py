"""Stiff faces tie cells into a cluster, which only its weak faces hold in place.

A residual there moves `x` by its ratio to the weak faces, and not to the diagonal.
"""

import numpy as np

from ..runtime.inputs import EPSILON, frozen
from ..runtime.team import Team
from .components import components_of
from .ldu import LduMatrix, values_of
from .topology import Coefficients

STIFF = 1e4  # the contrast from which strong faces can hide weak ones

_STRONG = 10 / STIFF  # the strength that joins a cluster. A weak face's other share may exceed 1


def stiffness(A: LduMatrix, unit_ratio: float) -> float:
    """The most by which the faces inside a cluster outweigh those that leave it.

    Clusters are joined by the strength `aᵢⱼaⱼᵢ / aᵢᵢaⱼⱼ` (Vaněk, Mandel and Brezina, 1996), which
    no scaling of rows or columns changes. How that divides between a face's two rows depends on
    the units, so it is taken at its worst within `unit_ratio`.
    """
    topology, halo, n = A.topology, A.topology.halo, A.n_cells
    diag, upper, lower = topology.fold(*values_of(A))
    ends, sizes = (topology.owner, topology.neighbour), halo.extend(np.abs(diag))
    with np.errstate(all="ignore"):
        shares = np.abs(upper) / sizes[ends[0]], np.abs(lower) / sizes[ends[1]]
        strength = np.nan_to_num(shares[0] * shares[1], posinf=0)
    joins = frozen(1.0 * (strength >= _STRONG))
    labels, count = components_of(topology, Team(), Coefficients(diag, joins, joins))
    labels = np.append(labels, np.full(halo.n_ghosts, count))
    # What is lost in the rounding of the diagonals holds nothing.
    leaves = (labels[ends[0]] != labels[ends[1]]) & (strength > EPSILON / 100)
    inner, outer = np.zeros((2, count + 1))  # the largest shares of a cluster's leaving faces
    for ours, theirs in (0, 1), (1, 0):
        share = np.minimum(shares[theirs][leaves] * unit_ratio, 1)
        np.maximum.at(outer, labels[ends[ours][leaves]], share)
        np.maximum.at(inner, labels[ends[ours][leaves]], strength[leaves] / share)
    cells = np.bincount(labels[:n], minlength=count + 1)
    is_cluster = (cells > 1) & (inner > 0)
    # A cluster of two is singular as its face's strength nears 1, whatever lies around it.
    pairs = np.abs(1 - strength[cells[labels[ends[0]]] == 2])
    contrasts = outer[is_cluster] / inner[is_cluster], 1 / pairs[pairs > 4 * EPSILON]
    return float(halo.ranks.largest(np.concatenate(contrasts).max(initial=1))[0])
