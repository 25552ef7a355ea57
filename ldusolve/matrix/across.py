"""Compressed rows that lie on several ranks, or on one: their ghosts' rows, and their faces."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..runtime.inputs import Floats, Words
from .compressed import Compressed
from .halo import Halo, Link
from .ldu import LduMatrix, on_topology
from .pattern import group
from .topology import Topology


class GhostRows:
    """Puts the ghosts' rows after this rank's. Making one is collective, as is `extend`."""

    def __init__(self, halo: Halo, rows: Compressed) -> None:
        self._halo, lengths = halo, halo.extend(np.diff(rows.offsets))
        self.offsets = np.append(0, np.cumsum(lengths, dtype=np.int64))
        self._borders = {
            rank: np.flatnonzero(np.isin(rows.row_of_entries, link.ours))
            for rank, link in halo.links.items()
        }

    def extend(self, entries: NDArray[Any]) -> NDArray[Any]:
        theirs = self._halo.swap({rank: entries[at] for rank, at in self._borders.items()})
        return np.concatenate([entries, *theirs.values()]) if theirs else entries


def halo_of_entries(numbering: Halo, rows: NDArray[np.integer], numbers: Words) -> Halo:
    """For a symmetric pattern, in this rank's `rows` and the columns with those `numbers`."""
    ranks, homes, links = numbering.ranks, numbering.rank_of(numbers), {}
    for rank in set(np.flatnonzero(np.bincount(homes)).tolist()) - {ranks.rank}:
        sides = rows[homes == rank], numbers[homes == rank] - numbering.firsts[rank]
        links[rank] = Link(*(np.unique(each).astype(np.uint32) for each in sides))
    return Halo(numbering.n_cells, ranks, links)


class Faces:
    """Turns a symmetric pattern with a whole diagonal into faces. All of it is collective."""

    def __init__(self, pattern: Compressed, numbering: Halo) -> None:
        """Its columns ascend, and are cells' numbers on all ranks."""
        rows, columns, halo, n = pattern.row_of_entries, pattern.columns, numbering, pattern.n_rows
        if numbering.is_split:
            halo = halo_of_entries(numbering, rows, numbers := columns.astype(np.int64))
            columns = halo.locate(numbers).astype(np.uint32)
        self._diagonal = np.flatnonzero(rows == columns)
        below, outer = np.flatnonzero(columns < rows), np.flatnonzero(columns >= n)
        self._upper = np.append(np.flatnonzero((rows < columns) & (columns < n)), outer)
        self._lower = below[group(columns[below], n)[1]]
        homes = halo.rank_of(pattern.columns[outer])
        self._slots = {rank: np.flatnonzero(homes == rank) for rank in halo.links}
        sent = {rank: outer[slots] for rank, slots in self._slots.items()}
        self._sent = {rank: at[np.argsort(columns[at], kind="stable")] for rank, at in sent.items()}
        self.topology = Topology(rows[self._upper], columns[self._upper], halo)

    def matrix(self, values: Floats) -> LduMatrix:
        upper, inner = values[self._upper], len(self._lower)
        lower = np.empty_like(upper)
        lower[:inner] = values[self._lower]
        ours = {rank: values[at] for rank, at in self._sent.items()}
        for rank, theirs in self.topology.halo.swap(ours).items():
            lower[inner + self._slots[rank]] = theirs
        return on_topology(self.topology, values[self._diagonal], upper, lower)
