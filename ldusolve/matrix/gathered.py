"""A whole matrix in SciPy's form, for the work that one rank does on the host."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from ..runtime.inputs import Floats, Indices
from .snapshot import Snapshot

if TYPE_CHECKING:
    from scipy.sparse import csr_array

MAX_GATHERED = 30_000_000  # entries that rank 0 takes from the others unasked


def count_entries(snapshot: Snapshot) -> int:
    topology, size = snapshot.topology, snapshot.coefficients.block_size
    own = size**2 * (topology.n_cells + topology.rows.pattern.n_entries)
    return sum(topology.halo.ranks.gather(own))


def arrays_of(M: Any) -> tuple[Indices, Indices, Floats]:
    """A compressed matrix's offsets, indices and entries, as kernels take them."""
    offsets, indices = (each.astype(np.int32, copy=False) for each in (M.indptr, M.indices))
    return offsets.view(np.uint32), indices.view(np.uint32), M.data


def gathered(snapshot: Snapshot) -> csr_array[np.float64] | None:
    """The matrix at the snapshot's scale on rank 0, and None on the others.

    Zeros stay as entries, so its pattern is symmetric and has the whole diagonal.
    """
    from scipy.sparse import bsr_array, csr_array

    halo, (pattern, sides, _, _) = snapshot.topology.halo, snapshot.topology.rows
    (diag, upper, lower), starts = snapshot.coefficients, pattern.offsets[:-1].astype(np.intp)
    entries = np.stack([upper, lower], axis=1).reshape(-1, *diag.shape[1:])[sides]
    values = snapshot.scale * np.insert(entries, starts, diag, axis=0)
    columns = halo.numbers(np.insert(pattern.columns, starts, np.arange(len(diag))))
    if not (parts := halo.ranks.collect((values, columns, np.diff(pattern.offsets) + 1))):
        return None
    values, columns, lengths = map(np.concatenate, zip(*parts, strict=True))
    offsets = np.append(0, np.cumsum(lengths)).astype(np.int32)
    arrays, n = (
        (values, columns.astype(np.int32), offsets),
        halo.total * snapshot.coefficients.block_size,
    )
    whole = (csr_array if diag.ndim == 1 else bsr_array)(arrays, shape=(n, n)).tocsr()
    whole.sort_indices()
    return whole
