"""A mesh as a directed graph."""

from typing import NamedTuple

import numpy as np

from ..matrix.pattern import group
from ..matrix.topology import Topology
from ..runtime.inputs import Indices, frozen
from .kernels import Values


class Edges(NamedTuple):
    """Each face in both directions, and a loop of length 0 at each cell."""

    source: Indices  # for each edge
    offsets: Indices  # each cell's row in the next three
    numbers: Indices
    columns: Indices
    lengths: Values


def edges_of(topology: Topology, lengths: Values) -> Edges:
    cells = np.arange(topology.n_cells, dtype=np.uint32)
    source = np.concatenate([topology.owner, topology.neighbour, cells])
    offsets, numbers = group(source, len(cells))
    columns = np.concatenate([topology.neighbour, topology.owner, cells])[numbers]
    steps = np.concatenate([lengths, lengths, np.zeros(len(cells), lengths.dtype)])[numbers]
    return Edges(*map(frozen, (source, offsets, numbers, columns, steps)))
