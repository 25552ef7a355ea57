"""Takes the four blocks out of a matrix's faces."""

from typing import NamedTuple

import numpy as np

from ...matrix.compressed import Compressed
from ...matrix.halo import Halo
from ...matrix.ldu import LduMatrix, epsilon_of, on_topology
from ...matrix.pattern import group
from ...matrix.saddle import Mask
from ...matrix.snapshot import Snapshot
from ...matrix.topology import Topology
from ...runtime.inputs import NOWHERE, Floats, Indices
from ...runtime.jit import Ranged


class Part(NamedTuple):
    """Some of the unknowns, and the entries in their rows."""

    members: Indices
    numbers: Indices  # for each unknown and ghost, among these, or NOWHERE
    topology: Topology  # of its diagonal block
    faces: Indices  # the sides in those faces' owners' rows
    coupling: Compressed  # its other block
    sides: Indices  # of that block's entries

    @property
    def halo(self) -> Halo:
        return self.topology.halo

    def diagonal_block(self, snapshot: Snapshot) -> LduMatrix:
        """At the snapshot's scale, like the next."""
        upper = pick(snapshot, self.faces)
        lower = pick(snapshot, self.faces, mirrored=True) if snapshot.asymmetry else None
        diag = snapshot.scale * snapshot.coefficients.diag[self.members]
        return on_topology(self.topology, diag, upper, lower, epsilon_of(snapshot.matrix))


def partition(topology: Topology, constraints: Mask) -> tuple[Part, Part]:
    """The other unknowns, and the constraints. It is collective."""
    rows, whole, masks = topology.rows, topology.halo, (~constraints, constraints)
    numbered = [
        whole.coarsened(
            np.where(mask, np.cumsum(mask) - 1, NOWHERE).astype(np.uint32), int(mask.sum())
        )
        for mask in masks
    ]
    kinds = whole.extend(constraints).view(np.uint8)
    kinds = kinds[topology.owner] + 2 * kinds[topology.neighbour]
    kinds[rows.loops] = kinds[rows.repeats[:, 0] // 2] = 4  # which have been added to others
    offsets, faces = group(kinds.astype(np.uint32), 4)
    by_kind, parts = np.split(faces, offsets[1:-1]), []
    for own, mask in enumerate(masks):
        (halo, numbers), (other, theirs) = numbered[own], numbered[1 - own]
        inner, owned, reached = by_kind[3 * own], by_kind[2 - own], by_kind[1 + own]
        ends = numbers[topology.owner[inner]], numbers[topology.neighbour[inner]]
        cells = np.append(topology.owner[owned], topology.neighbour[reached])
        starts, order = group(numbers[cells], halo.n_cells)
        columns = theirs[np.append(topology.neighbour[owned], topology.owner[reached])[order]]
        coupling = Compressed.of(starts, columns, other.n_cells + other.n_ghosts)
        members, sides = (
            np.flatnonzero(mask).astype(np.uint32),
            np.append(2 * owned, 2 * reached + 1)[order],
        )
        parts.append(Part(members, numbers, Topology(*ends, halo), 2 * inner, coupling, sides))
    return parts[0], parts[1]


def pick(snapshot: Snapshot, sides: Indices, *, mirrored: bool = False) -> Floats:
    """The entries on those sides of their faces, or those that face them."""
    _, upper, lower = snapshot.coefficients
    arrays = (lower, upper) if mirrored else (upper, lower)
    snapshot.team.run(
        _pick, len(sides), sides, *arrays, snapshot.scale, values := np.empty(len(sides))
    )
    return values


@Ranged
def _pick(
    first: int, last: int, sides: Indices, upper: Floats, lower: Floats, scale: float, out: Floats
) -> None:
    for k in range(np.uint64(first), np.uint64(last)):
        face = sides[k] >> np.uint32(1)
        out[k] = scale * (lower[face] if sides[k] & np.uint32(1) else upper[face])
