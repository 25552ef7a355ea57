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


class Coupling(NamedTuple):
    """The entries of all blocks but `F`."""

    G: Floats
    D: Floats
    C: LduMatrix
    diagonal: Floats  # of `−D diag(F)⁻¹ G`
    row_sizes: Floats  # of `S`, if its columns were scaled as its rows are

    @classmethod
    def of(cls, snapshot: Snapshot, others: Part, own: Part, inverses: Floats) -> "Coupling":
        """`inverses` are those of the diagonal of `F`. It is collective."""
        G, C, rows = pick(snapshot, others.sides), own.diagonal_block(snapshot), own.coupling
        D, sums = np.empty(rows.n_entries), np.empty((3, rows.n_rows))
        snapshot.team.run(
            _take_rows, rows.n_rows, rows.offsets, rows.columns, own.sides,
            *snapshot.coefficients[1:], snapshot.scale, others.halo.extend(inverses), D, *sums,
            rows=len(D) + 1,
        )  # fmt: skip
        ours, mirrors = own.halo.ranks.total(sums[1:].sum(axis=1)).tolist()
        return cls(G, D, C, sums[0], (C.diag + sums[0]) * ((ours or 1) / (mirrors or 1)))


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


def reciprocal(values: Floats) -> Floats:
    """Zero stays zero."""
    return np.divide(1, values, np.zeros(len(values)), where=abs(values) > 1e-300)


def without_faces(A: LduMatrix, cells: Mask) -> LduMatrix:
    """Those of these cells. It is collective."""
    if not A.topology.halo.ranks.any(cells.any()):
        return A
    cells = A.topology.halo.extend(cells)
    keeps = ~(cells[A.owner] | cells[A.neighbour])
    return A.with_coefficients(A.diag, keeps * A.upper, keeps * A.lower)


@Ranged
def _take_rows(
    first: int, last: int, offsets: Indices, columns: Indices, sides: Indices, upper: Floats,
    lower: Floats, scale: float, inverses: Floats, D: Floats, diagonal: Floats, reaches: Floats,
    mirrored_reaches: Floats,
) -> None:  # fmt: skip
    for row in range(first, last):
        total = reach = mirrored_reach = 0.0
        for k in range(offsets[row], offsets[row + 1]):
            above, below = scale * upper[sides[k] >> 1], scale * lower[sides[k] >> 1]
            D[k], mirror = (below, above) if sides[k] & 1 else (above, below)
            total -= D[k] * inverses[columns[k]] * mirror
            reach, mirrored_reach = reach + abs(D[k]), mirrored_reach + abs(mirror)
        diagonal[row], reaches[row], mirrored_reaches[row] = total, reach, mirrored_reach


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
