"""Takes the four blocks out of a matrix's faces."""

from typing import NamedTuple

import numpy as np

from ...matrix.compressed import Compressed
from ...matrix.halo import Halo
from ...matrix.ldu import LduMatrix, epsilon_of, on_topology
from ...matrix.saddle import Mask
from ...matrix.snapshot import Snapshot
from ...matrix.topology import Topology
from ...runtime.arrays import running_totals
from ...runtime.inputs import NOWHERE, Floats, Indices
from ...runtime.jit import Ranged
from ...runtime.team import Team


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


def partition(topology: Topology, constraints: Mask, team: Team) -> tuple[Part, Part]:
    """The other unknowns, and the constraints. It is collective."""
    rows, whole, masks = topology.rows, topology.halo, (~constraints, constraints)
    numbered = [
        whole.coarsened(
            np.where(mask, np.cumsum(mask) - 1, NOWHERE).astype(np.uint32), int(mask.sum())
        )
        for mask in masks
    ]
    is_constraint, parts = whole.extend(constraints), []
    arrays = rows.pattern.offsets, rows.pattern.columns, rows.sides, is_constraint
    for own, mask in enumerate(masks):
        (halo, numbers), (other, theirs) = numbered[own], numbered[1 - own]
        members = np.flatnonzero(mask).astype(np.uint32)
        n, counts = len(members), np.empty((2, len(members)), np.uint32)
        team.run(_count, n, members, *arrays, *counts)
        starts, count, _ = running_totals(team, counts[0])
        coupling = Compressed.with_lengths(counts[1], other.n_cells + other.n_ghosts)
        faces, sides = np.empty((3, count), np.uint32), np.empty(coupling.n_entries, np.uint32)
        team.run(
            _list, n, members, *arrays, numbers, theirs, starts, *faces, coupling.offsets,
            coupling.columns, sides,
        )  # fmt: skip
        parts.append(
            Part(
                members,
                numbers,
                Topology(faces[0], faces[1], halo),
                faces[2].copy(),
                coupling,
                sides,
            )
        )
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
def _count(
    first: int, last: int, members: Indices, offsets: Indices, columns: Indices, sides: Indices,
    is_constraint: Mask, faces: Indices, entries: Indices,
) -> None:  # fmt: skip
    """For each member, its faces to later members, and its entries in the other block."""
    for member in range(first, last):
        row, own, others = members[member], 0, 0
        for k in range(offsets[row], offsets[row + 1]):
            is_alike = is_constraint[columns[k]] == is_constraint[row]
            own, others = own + (is_alike & (columns[k] > row)), others + (not is_alike)
        faces[member], entries[member] = own, others


@Ranged
def _list(
    first: int, last: int, members: Indices, offsets: Indices, columns: Indices, sides: Indices,
    is_constraint: Mask, numbers: Indices, theirs: Indices, starts: Indices, owner: Indices,
    neighbour: Indices, faces: Indices, new_offsets: Indices, new_columns: Indices,
    new_sides: Indices,
) -> None:  # fmt: skip
    for member in range(first, last):
        row, face, entry = members[member], starts[member], new_offsets[member]
        for k in range(offsets[row], offsets[row + 1]):
            if is_constraint[columns[k]] != is_constraint[row]:
                new_columns[entry], new_sides[entry] = theirs[columns[k]], sides[k]
                entry = np.uint32(entry + 1)
            elif columns[k] > row:
                owner[face], neighbour[face], faces[face] = member, numbers[columns[k]], sides[k]
                face = np.uint32(face + 1)


@Ranged
def _pick(
    first: int, last: int, sides: Indices, upper: Floats, lower: Floats, scale: float, out: Floats
) -> None:
    for k in range(np.uint64(first), np.uint64(last)):
        face = sides[k] >> np.uint32(1)
        out[k] = scale * (lower[face] if sides[k] & np.uint32(1) else upper[face])
