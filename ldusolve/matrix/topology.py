"""The connectivity of a mesh, built once and shared by its matrices."""

from collections.abc import Callable, Hashable
from typing import Any, NamedTuple, TypeVar, cast

import numpy as np
from numpy.typing import ArrayLike

from ..runtime import inputs
from ..runtime.inputs import Floats, Indices, frozen
from ..runtime.jit import kernel
from ..runtime.team import Team
from .halo import Halo
from .rows import Rows, rows_of

T = TypeVar("T")


class Coefficients(NamedTuple):
    """A matrix's values, with loops and repeated faces folded into what `Rows` holds."""

    diag: Floats
    upper: Floats
    lower: Floats

    @property
    def shares_lower(self) -> bool:
        return self.lower is self.upper

    @property
    def block_size(self) -> int:
        return int(self.diag.shape[1]) if self.diag.ndim == 3 else 1

    @property
    def diagonal(self) -> Any:
        """A view with each unknown's own entry, in a flat iterator if there are blocks."""
        return np.einsum("cii->ci", self.diag).flat if self.diag.ndim == 3 else self.diag

    def transposed(self) -> "Coefficients":
        diag, upper, lower = self
        if diag.ndim == 1:
            return Coefficients(diag, lower, upper)
        return Coefficients(*(frozen(each.swapaxes(1, 2).copy()) for each in (diag, lower, upper)))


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

    def unknowns(self, size: int) -> Halo:
        """The halo of vectors with that many values in each cell. The first call is collective."""
        return self.derived(("halo", size), lambda: self.halo.widened(size))

    @property
    def rows(self) -> Rows:
        return self.rows_by(Team())

    def rows_by(self, team: Team) -> Rows:
        """The rows, which the team builds if nobody has yet."""
        return self.derived("rows", lambda: rows_of(self.owner, self.neighbour, self.n_cells, team))

    def fold(self, diag: Floats, upper: Floats, lower: Floats) -> Coefficients:
        """The coefficients for `rows`. They are copied only where there is something to fold."""
        _, _, repeats, loops = self.rows
        if len(loops):
            diag = diag.copy()
            with np.errstate(invalid="ignore", over="ignore"):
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
