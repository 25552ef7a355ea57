"""Joins the parts of a group's ranks into one matrix, in their shared memory.

Cells and faces follow each other rank by rank. A face between two members becomes an ordinary one,
and a face to another group leads to a ghost among the leaders.
"""

import math
from collections.abc import Mapping
from copy import copy
from typing import Any

import numpy as np

from ..runtime.arrays import copy_changed
from ..runtime.group import Group
from ..runtime.inputs import Floats, Words
from ..runtime.team import Team
from .changes import Changes
from .distributed import Unjoined
from .halo import Halo, Link, number_ghosts
from .ldu import LduMatrix, on_topology, real_form
from .topology import Topology
from .unknowns import Unknowns


class MergedMatrix:
    """Making one is collective, as is `share`."""

    def __init__(self, first: Unjoined, group: Group) -> None:
        self._group, self._part = group, (part := first.topology)
        halo, rank = part.halo, group.world.rank
        order = [member for members in group.groups for member in members]
        counts = np.array(group.world.gather(part.n_cells))
        homes, offsets = np.empty((2, len(order)), np.int64)  # each rank's group, and place there
        for home, members in enumerate(map(list, group.groups)):
            homes[members], offsets[members] = home, np.cumsum(counts[members]) - counts[members]
        self.n_cells = int(counts[list(group.members)].sum())
        self._cells = slice(offsets[rank], offsets[rank] + part.n_cells)
        size = self.block_size = first.local.block_size
        self.unknowns = slice(size * self._cells.start, size * self._cells.stop)

        # Faces to ghosts come last. Of a face between two members, the first keeps its copy.
        self._n_inner = first.local.n_faces
        ghosts = part.neighbour[self._n_inner :] - part.n_cells
        links = halo.links.items()
        across = np.repeat(np.array(list(halo.links), int), [len(link.theirs) for _, link in links])
        theirs = np.concatenate([np.empty(0, int), *(link.theirs for _, link in links)])
        is_kept = (homes[across] != homes[rank]) | (across > rank)
        self._outer = np.flatnonzero(is_kept[ghosts])
        ghosts = ghosts[is_kept[ghosts]]

        lengths = np.array(group.world.gather(self._n_inner + len(ghosts)))[list(group.members)]
        self._first, n_faces = int(lengths[: group.members.index(rank)].sum()), int(lengths.sum())
        owner, neighbour, leads_to = group.array(3 * n_faces, np.uint32).reshape(3, n_faces)
        inner, outer = self._places()
        owner[inner] = offsets[rank] + part.owner[: self._n_inner]
        owner[outer] = offsets[rank] + part.owner[self._n_inner + self._outer]
        neighbour[inner] = offsets[rank] + part.neighbour[: self._n_inner]
        neighbour[outer] = (offsets[across] + theirs)[ghosts]
        leads_to[inner], leads_to[outer] = homes[rank], homes[across][ghosts]

        self._diag, *self._sides = (
            group.array(count * size**2).reshape(count, *first.local.diag.shape[1:])
            for count in (self.n_cells, *[n_faces] * len(first.outer))
        )
        self._faces, self._home = (owner, neighbour, leads_to), homes[rank]
        self._names = order, np.cumsum([0, *counts[order]])
        self._topology: Topology | None = None

    def _places(self) -> tuple[slice, slice]:
        """Where this rank's inner faces lie, and those that it keeps of the others."""
        middle = self._first + self._n_inner
        return slice(self._first, middle), slice(middle, middle + len(self._outer))

    def fits(self, part: Unjoined) -> bool:
        is_alike = len(part.outer) == len(self._sides) and part.local.block_size == self.block_size
        return is_alike and self._part.matches(part.topology)

    def share(self, part: Unjoined) -> Changes:
        """Copy this rank's coefficients. Returns what has changed on any rank."""
        inner, outer = self._places()
        changed = [_copy(self._diag[self._cells], part.local.diag)]
        sides = self._sides, (part.local.upper, part.local.lower), part.outer
        for shared, own, across in zip(*sides, strict=False):
            in_inner = _copy(shared[inner], own)
            changed.append(_copy(shared[outer], across[self._outer]) or in_inner)
        return Changes.of(*self._group.world.largest(*changed))

    def join(self, own: Unknowns) -> Unknowns:
        """The hints for the group's matrix."""

        def joined(part: Any) -> Any:
            if part is None:
                return None
            shape = *part.shape[:-1], self.block_size * self.n_cells
            whole = self._group.array(math.prod(shape), part.dtype).reshape(shape)
            whole[..., self.unknowns] = part
            return whole

        unknowns = Unknowns(joined(own.fields), joined(own.near_null))
        self._group.world.largest()
        return unknowns

    def whole(self, epsilon: float) -> LduMatrix:
        """The group's matrix, for its leader. The first call is collective among the leaders."""
        self._topology = self._topology or self._join()
        sides: list[Floats] = self._sides
        return real_form(on_topology(self._topology, self._diag, sides[0], sides[-1], epsilon))

    def _join(self) -> Topology:
        owner, neighbour, leads_to = self._faces
        foreign = np.flatnonzero(leads_to != self._home)
        faces = {
            int(home): foreign[leads_to[foreign] == home] for home in np.unique(leads_to[foreign])
        }
        ours = {home: owner[each] for home, each in faces.items()}
        theirs = {home: neighbour[each] for home, each in faces.items()}
        links = number_ghosts(ours, theirs, self.n_cells)
        for home, each in faces.items():
            neighbour[each] = theirs[home]
        return Topology(
            owner, neighbour, _MergedHalo(self.n_cells, self._group, links, *self._names)
        )

    def forget_faces(self) -> None:
        """Once the leader has its topology."""
        del self._faces


def _copy(target: Floats, source: Floats) -> bool:
    return copy_changed(Team(), target.reshape(-1), source.ravel())


class _MergedHalo(Halo):
    """It names a cell as its user knows it. `starts` are those of the ranks in `order`."""

    def __init__(
        self, n_cells: int, group: Group, links: Mapping[int, Link], order: list[int], starts: Words
    ) -> None:
        super().__init__(n_cells, group.leaders, links)
        self._order, self._starts = order, starts

    def widened(self, size: int) -> Halo:
        wide = copy(self)
        vars(wide).update(vars(super().widened(size)), _starts=size * self._starts)
        return wide

    def name(self, number: int, size: int = 1) -> str:
        place = np.searchsorted(self._starts, number, side="right") - 1
        return f"{(number - self._starts[place]) // size} on rank {self._order[place]}"
