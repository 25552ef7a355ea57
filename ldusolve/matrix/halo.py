"""How one rank's cells meet those of the others.

Another rank's cell that a face here reaches is a ghost. Ghosts are numbered after the rank's own
cells, in the order of their ranks and then of their numbers there. An undivided mesh has none.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..runtime.inputs import NOWHERE, Indices
from ..runtime.ranks import ALONE, Parcels, Ranks


class Link(NamedTuple):
    """The cells on either side of the border with one other rank, each in ascending order."""

    ours: Indices
    theirs: Indices


class Halo:
    """Making one is collective, as are `extend`, `coarsened` and `swap`."""

    def __init__(
        self, n_cells: int, ranks: Ranks = ALONE, links: Mapping[int, Link] | None = None
    ) -> None:
        self.n_cells, self.ranks = n_cells, ranks
        self.links = dict(sorted((links or {}).items()))
        self.border = _joined([link.ours for link in self.links.values()])  # the cells to send
        self.n_ghosts = sum(len(link.theirs) for link in self.links.values())
        self.firsts = np.cumsum([0, *ranks.gather(n_cells)])
        self.total = int(self.firsts[-1])  # cells on all ranks

    @property
    def is_split(self) -> bool:
        return self.ranks is not ALONE

    def matches(self, other: "Halo") -> bool:
        return (
            self.ranks is other.ranks
            and np.array_equal(self.firsts, other.firsts)
            and self.links.keys() == other.links.keys()
            and all(
                np.array_equal(*pair)
                for rank, link in self.links.items()
                for pair in zip(link, other.links[rank], strict=True)
            )
        )

    def outgoing(self, values: NDArray[Any]) -> Parcels:
        """Views of the border's values, one for each neighbour."""
        return cut(values, {rank: len(link.ours) for rank, link in self.links.items()})

    def incoming(self, values: NDArray[Any]) -> Parcels:
        """Views of the ghosts' values, one for each neighbour."""
        return cut(values, {rank: len(link.theirs) for rank, link in self.links.items()})

    def extend(self, values: NDArray[Any]) -> NDArray[Any]:
        """A value for each own cell, followed by those of the ghosts."""
        if not self.is_split:
            return values
        ghosts = np.empty((self.n_ghosts, *values.shape[1:]), values.dtype)
        self.ranks.exchange(self.outgoing(values[self.border]), self.incoming(ghosts))
        return np.concatenate([values, ghosts])

    def coarsened(self, parents: Indices, count: int) -> tuple["Halo", Indices]:
        """The halo of `count` groups of own cells, and each cell's and each ghost's group."""
        if not self.is_split:
            return Halo(count), parents
        parents = self.extend(parents)
        ours, theirs = self.outgoing(parents[self.border]), self.incoming(parents[self.n_cells :])
        return Halo(count, self.ranks, number_ghosts(ours, theirs, count)), parents

    def widened(self, size: int) -> "Halo":
        """That of the unknowns, if each cell has `size` of them."""
        if size == 1:
            return self
        own = np.arange(size, dtype=np.uint32)
        links = {
            rank: Link(*((size * cells[:, None] + own).ravel() for cells in link))
            for rank, link in self.links.items()
        }
        return Halo(size * self.n_cells, self.ranks, links)

    def numbers(self, cells: NDArray[np.integer]) -> NDArray[np.int64]:
        """The numbers of cells and ghosts among all ranks' cells, which count rank by rank."""
        numbers = cells.astype(np.int64) + int(self.firsts[self.ranks.rank])
        if self.links:
            remote = [self.firsts[rank] + link.theirs for rank, link in self.links.items()]
            ghostly = cells >= self.n_cells
            numbers[ghostly] = np.concatenate(remote)[cells[ghostly] - self.n_cells]
        return numbers

    def locate(self, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        """The cells or ghosts that have those `numbers`."""
        cells = numbers - int(self.firsts[self.ranks.rank])
        ghosts = self.numbers(self.n_cells + np.arange(self.n_ghosts))
        is_own = (cells >= 0) & (cells < self.n_cells)
        return np.where(is_own, cells, self.n_cells + np.searchsorted(ghosts, numbers))

    def rank_of(self, numbers: Any) -> Any:
        return np.searchsorted(self.firsts, numbers, side="right") - 1

    def swap(self, ours: Parcels) -> dict[int, NDArray[Any]]:
        """For an array of any length for each neighbour, that neighbour's for this rank."""
        lengths = {rank: np.empty(1, np.int64) for rank in ours}
        self.ranks.exchange({rank: np.array([len(each)]) for rank, each in ours.items()}, lengths)
        theirs = {
            rank: np.empty((lengths[rank][0], *each.shape[1:]), each.dtype)
            for rank, each in ours.items()
        }
        self.ranks.exchange(ours, theirs)
        return theirs

    def name(self, number: int, size: int = 1) -> str:
        """How to tell a user of the cell with that number, or of its group of that size."""
        rank = self.rank_of(number)
        return str((number - self.firsts[rank]) // size) + f" on rank {rank}" * self.is_split


def number_ghosts(ours: Parcels, theirs: Parcels, n_cells: int) -> dict[int, Link]:
    """The links that these cells make, on our side and on each neighbour's, in ascending ranks.

    Both may repeat a cell, or hold NOWHERE. `theirs` is overwritten with the ghosts' numbers.
    """
    links, first = {}, n_cells
    for rank, ghosts in theirs.items():
        own, placed = np.unique(ours[rank]), ghosts != NOWHERE
        remote, places = np.unique(ghosts[placed], return_inverse=True)
        ghosts[placed] = first + places
        links[rank], first = Link(own[own != NOWHERE], remote), first + len(remote)
    return links


def cut(values: NDArray[Any], lengths: Mapping[int, int]) -> Parcels:
    """Consecutive views of these lengths."""
    ends = np.cumsum(list(lengths.values()))
    return {
        rank: values[end - length : end]
        for (rank, length), end in zip(lengths.items(), ends, strict=True)
    }


def _joined(parts: list[Indices]) -> Indices:
    return np.concatenate([np.empty(0, np.uint32), *parts])
