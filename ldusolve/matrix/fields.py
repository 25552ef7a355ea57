"""Which field each unknown belongs to."""

import numpy as np

from ..runtime.inputs import Indices
from .snapshot import Snapshot

MOST_FIELDS = 12


def fields_of(snapshot: Snapshot) -> tuple[Indices, int]:
    """Each unknown's, counted from 0 on all ranks, and their count. It is collective."""
    n, size = snapshot.halo.n_cells, snapshot.coefficients.block_size
    if size == 1 and (given := snapshot.unknowns.fields) is not None:
        names = np.unique(
            np.concatenate(snapshot.halo.ranks.gather(np.unique(given)[: MOST_FIELDS + 1]))
        )
        if len(names) <= MOST_FIELDS:
            return np.searchsorted(names, given).astype(np.uint32), len(names)
    return np.tile(np.arange(size, dtype=np.uint32), n // size), size
