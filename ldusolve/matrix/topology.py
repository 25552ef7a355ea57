"""The connectivity of a mesh, built once and shared by its matrices."""

from collections.abc import Callable, Hashable
from functools import cached_property
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from ..runtime import inputs
from ..runtime.inputs import Floats, Indices, frozen
from ..runtime.jit import kernel
from .halo import Halo
from .pattern import Pattern

T = TypeVar("T")


class Rows(NamedTuple):
    """The faces, seen row by row.

    A side is `2 * face` in the owner's row, where the coefficient is `upper[face]`, and
    `2 * face + 1` in the neighbour's. Of several faces between two cells, the pattern
    holds the first.
    """

    pattern: Pattern
    sides: Indices  # one for each entry of the pattern
    repeats: Indices  # pairs: a side of a later face, and the first face's side in that row
    loops: Indices  # faces that join a cell to itself


class Coefficients(NamedTuple):
    """A matrix's values, with loops and repeated faces folded into what `Rows` holds."""

    diag: Floats
    upper: Floats
    lower: Floats

    @property
    def shares_lower(self) -> bool:
        return self.lower is self.upper


class Topology:
    """Which cells each face joins. Opaque to users.

    In one rank's part of a mesh, which has a halo, a face's neighbour may be a ghost.
    """

    def __init__(self, owner: ArrayLike, neighbour: ArrayLike, cells: int | Halo) -> None:
        self.halo = cells if isinstance(cells, Halo) else Halo(cells)
        n_cells, n_ghosts = self.halo.n_cells, self.halo.n_ghosts
        owner, neighbour = inputs.numeric("owner", owner), inputs.numeric("neighbour", neighbour)
        n_faces = len(neighbour)
        if len(owner) > n_faces:
            raise ValueError(
                f"owner has length {len(owner)}, but neighbour has length {n_faces}. If owner"
                f" still holds OpenFOAM's boundary faces, pass owner[:{n_faces}]"
            )
        inputs.require_size(n_cells + 2 * n_faces)
        self.n_cells, self.n_faces = n_cells, n_faces
        self.owner = frozen(inputs.indices("owner", owner, n_cells, n_faces))
        self.neighbour = frozen(inputs.indices("neighbour", neighbour, n_cells + n_ghosts))
        self._derived: dict[Hashable, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """Its faces alone, without all that solvers have derived from them."""
        cells = self.halo if self.halo.is_split else self.n_cells
        return Topology, (self.owner, self.neighbour, cells)

    def matches(self, other: "Topology") -> bool:
        return self is other or (
            self.halo.matches(other.halo)
            and self.has_faces(other.owner, other.neighbour, other.n_cells)
        )

    def has_faces(self, owner: Indices, neighbour: Indices, n_cells: int) -> bool:
        return (
            self.n_cells == n_cells
            and self.n_faces == len(owner)
            and _are_equal(self.owner, frozen(owner), self.neighbour, frozen(neighbour))
        )

    def derived(self, key: Hashable, build: Callable[[], T]) -> T:
        """Something that depends on the topology alone, built when it is first asked for."""
        if key not in self._derived:
            self._derived[key] = build()
        return cast(T, self._derived[key])

    @cached_property
    def rows(self) -> Rows:
        loops = np.flatnonzero(self.owner == self.neighbour).astype(np.uint32)
        offsets = np.zeros(self.n_cells + self.halo.n_ghosts + 2, np.uint32)
        columns = np.empty(2 * (self.n_faces - len(loops)), np.uint32)
        sides = np.empty_like(columns)
        ascending = _fill_rows(self.owner, self.neighbour, offsets, columns, sides)
        pattern, repeats = Pattern(offsets[:-1], columns), np.empty((0, 2), np.uint32)
        if not ascending:
            pattern, sides, repeats = _sort_and_merge(pattern, sides)
        offsets = pattern.offsets[: self.n_cells + 1]  # ghosts have no rows
        own = slice(offsets[-1])
        return Rows(Pattern(offsets, pattern.columns[own]), sides[own], repeats, loops)

    def fold(self, diag: Floats, upper: Floats, lower: Floats) -> Coefficients:
        """The coefficients for `rows`. They are copied only where there is something to fold."""
        _, _, repeats, loops = self.rows
        if len(loops):
            diag = diag.copy()
            np.add.at(diag, self.owner[loops], upper[loops] + lower[loops])
            diag = frozen(diag)
        if len(repeats):
            folded = upper.copy(), lower.copy()
            _add_repeats(repeats, *folded)
            shared, upper = lower is upper, frozen(folded[0])
            lower = upper if shared else frozen(folded[1])
        return Coefficients(diag, upper, lower)

    def unfold(self, upper: Floats, lower: Floats) -> None:
        """Clear the faces that `fold` has added to others, so that they do not count twice."""
        _, _, repeats, loops = self.rows
        for side in upper, lower:
            side[loops] = side[repeats[:, 0] // 2] = 0


def _sort_and_merge(pattern: Pattern, sides: Indices) -> tuple[Pattern, Indices, Indices]:
    """Sort each row by transposing the symmetric pattern, then keep each column once."""
    columns, sorted_sides = np.empty_like(sides), np.empty_like(sides)
    offsets = pattern.offsets.copy()
    _transpose(pattern.offsets, pattern.columns, sides, offsets.copy(), columns, sorted_sides)
    repeats = np.empty((len(sides), 2), np.uint32)
    kept = _merge(offsets, columns, sorted_sides, repeats)
    return (
        Pattern(offsets, columns[:kept]),
        sorted_sides[:kept],
        repeats[: len(sides) - kept].copy(),
    )


@kernel
def _add_repeats(repeats: Indices, upper: Floats, lower: Floats) -> None:
    for later, first in repeats:
        (lower if first & 1 else upper)[first >> 1] += (lower if later & 1 else upper)[later >> 1]


@kernel
def _are_equal(owner: Indices, other_owner: Indices, neighbour: Indices, other: Indices) -> bool:
    difference = 0
    for face in range(len(owner)):
        difference |= (owner[face] ^ other_owner[face]) | (neighbour[face] ^ other[face])
    return difference == 0


@kernel
def _fill_rows(
    owner: Indices, neighbour: Indices, offsets: Indices, columns: Indices, sides: Indices
) -> bool:
    """Fill the rows in face order. Returns whether they ascend, as OpenFOAM's order gives."""
    for face in range(len(owner)):
        if owner[face] != neighbour[face]:
            offsets[owner[face] + 2] += 1
            offsets[neighbour[face] + 2] += 1
    for row in range(2, len(offsets)):
        offsets[row] += offsets[row - 1]
    for face in range(len(owner)):
        i, j = owner[face], neighbour[face]
        if i != j:
            columns[offsets[i + 1]], sides[offsets[i + 1]] = j, 2 * face
            columns[offsets[j + 1]], sides[offsets[j + 1]] = i, 2 * face + 1
            offsets[i + 1] += 1
            offsets[j + 1] += 1
    for row in range(len(offsets) - 2):
        for k in range(offsets[row] + 1, offsets[row + 1]):
            if columns[k] <= columns[k - 1]:
                return False
    return True


@kernel
def _transpose(
    offsets: Indices,
    columns: Indices,
    sides: Indices,
    cursors: Indices,
    new_columns: Indices,
    new_sides: Indices,
) -> None:
    for row in range(len(offsets) - 1):
        for k in range(offsets[row], offsets[row + 1]):
            place = cursors[columns[k]]
            new_columns[place], new_sides[place] = row, sides[k] ^ 1
            cursors[columns[k]] += 1


@kernel
def _merge(offsets: Indices, columns: Indices, sides: Indices, repeats: Indices) -> int:
    kept = start = 0
    for row in range(len(offsets) - 1):
        end = offsets[row + 1]
        for k in range(start, end):
            if k > start and columns[k] == columns[kept - 1]:
                repeats[k - kept, 0], repeats[k - kept, 1] = sides[k], sides[kept - 1]
            else:
                columns[kept], sides[kept] = columns[k], sides[k]
                kept += 1
        start, offsets[row + 1] = end, kept
    return kept
