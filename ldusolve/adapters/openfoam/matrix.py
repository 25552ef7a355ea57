"""One of OpenFOAM's matrices. Its arrays are OpenFOAM's own, valid only during a call."""

import os
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ...matrix.halo import cut
from ...matrix.ldu import LduMatrix, on_topology
from ...matrix.topology import Topology
from ...mpi import DistributedMatrix, Interface
from ...runtime.inputs import Floats
from ...runtime.ranks import ALONE, Ranks
from .sweeps import Couplings, Faces

FaceViews = tuple[memoryview, memoryview, memoryview, memoryview]  # owner, neighbour, upper, lower
BorderViews = tuple[int, int, memoryview, memoryview]  # rank, tag, cells, entries
DonorViews = tuple[memoryview, memoryview, memoryview, memoryview]  # rows, ranks, cells, entries

_topologies: dict[str, Topology] = {}  # for each mesh


class FoamMatrix:
    def __init__(
        self, diag: memoryview, internal: FaceViews, cyclic: list[FaceViews], symmetric: bool,
        n_ranks: int, borders: Sequence[BorderViews], donors: DonorViews | None,
    ) -> None:  # fmt: skip
        """`n_ranks` is 0 unless the run is parallel."""
        self.diag, self.symmetric = np.frombuffer(diag), symmetric
        self.internal, self._cyclic = _faces(*internal), [_faces(*views) for views in cyclic]
        self.ranks = _world(n_ranks) if n_ranks else ALONE
        self._borders = [
            (rank, np.frombuffer(cells, np.uint32), np.frombuffer(entries))
            for rank, _, cells, entries in sorted(borders, key=lambda border: border[:2])
        ]
        if donors:
            self._add_donors(donors)

    def _add_donors(self, donors: DonorViews) -> None:
        """Each entry of an interpolating patch becomes a face whose other side is zero."""
        rows, ranks, cells = (np.frombuffer(view, np.uint32) for view in donors[:3])
        entries, own, self.symmetric = np.frombuffer(donors[3]), self.ranks.rank, False
        links = {int(rank): np.flatnonzero(ranks == rank) for rank in np.unique(ranks)}
        if (here := links.pop(own, None)) is not None:
            self._cyclic.append(Faces(rows[here], cells[here], entries[here], np.zeros(len(here))))

        wanted = self.ranks.gather({rank: cells[each] for rank, each in links.items()})
        sides = [((own, rank), rows[each], entries[each]) for rank, each in links.items()]
        sides += [
            ((rank, own), given[own], np.zeros(len(given[own])))
            for rank, given in enumerate(wanted)
            if own in given
        ]
        # Both ranks list first the faces whose rows the lower of them has.
        for pair, ends, values in sorted(sides, key=lambda side: side[0]):
            self._borders.append((sum(pair) - own, ends, values))
        self._borders.sort(key=lambda border: border[0])

    def local(self, mesh: str) -> LduMatrix:
        """Cyclic faces follow the internal ones. Without any, no coefficient is copied."""
        owner, neighbour, upper, lower = zip(self.internal, *self._cyclic, strict=True)
        ends, topology = (_joined(owner), _joined(neighbour), len(self.diag)), _topologies.get(mesh)
        if topology is None or not topology.has_faces(*ends):
            topology = _topologies[mesh] = Topology(*ends)
        # The two sides of a cyclic face are computed apart, so they may differ by rounding.
        sides = zip(upper[1:], lower[1:], strict=True)
        shared = self.symmetric and all(np.allclose(*pair, rtol=1e-13, atol=0) for pair in sides)
        return on_topology(topology, self.diag, _joined(upper), None if shared else _joined(lower))

    def whole(self, mesh: str) -> LduMatrix | DistributedMatrix:
        if self.ranks is ALONE:
            return self.local(mesh)
        return DistributedMatrix(self.local(mesh), map(Interface._make, self._borders))

    def couplings(self) -> Couplings | None:
        """All entries but those of the internal faces."""
        sides = [(faces.owner, faces.upper, faces.neighbour) for faces in self._cyclic]
        sides += [(faces.neighbour, faces.lower, faces.owner) for faces in self._cyclic]
        sides += [(cells, entries, cells) for _, cells, entries in self._borders]
        if not sides:
            return None
        rows, entries, sources = map(np.concatenate, zip(*sides, strict=True))
        lengths = tuple((rank, len(cells)) for rank, cells, _ in self._borders)
        values, exchange = _exchanger(self.ranks, len(rows), lengths)

        def across(x: Floats) -> Floats:
            x.take(sources, out=values, mode="clip")
            exchange()
            return values

        return Couplings(rows, entries, across)


def _faces(owner: memoryview, neighbour: memoryview, upper: memoryview, lower: memoryview) -> Faces:
    ends = np.frombuffer(owner, np.uint32), np.frombuffer(neighbour, np.uint32)
    return Faces(*ends, np.frombuffer(upper), np.frombuffer(lower))


def _joined(parts: Sequence[NDArray[Any]]) -> NDArray[Any]:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


@lru_cache(maxsize=8)
def _exchanger(
    ranks: Ranks, size: int, borders: tuple[tuple[int, int], ...]
) -> tuple[Floats, Callable[[], None]]:
    """An array, and a call that swaps the borders at its end for those of the other ranks."""
    lengths: dict[int, int] = {}
    for rank, length in borders:
        lengths[rank] = lengths.get(rank, 0) + length
    values, sent = np.empty(size), np.empty(sum(lengths.values()))
    received = values[size - len(sent) :]
    channel = ranks.channel(cut(sent, lengths), cut(received, lengths))

    def exchange() -> None:
        sent[:] = received
        channel()

    return values, exchange


@cache
def _world(n_ranks: int) -> Ranks:
    os.environ.update(MPI4PY_RC_INITIALIZE="0", MPI4PY_RC_FINALIZE="0")  # OpenFOAM does both
    from ...runtime.world import size_of_running_world, world_of

    if size_of_running_world() != n_ranks:
        raise ValueError(
            f"mpi4py does not see OpenFOAM's {n_ranks} ranks. Both must use one MPI library, and"
            " the run must have a single world"
        )
    return world_of(None)
