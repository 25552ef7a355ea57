"""Sparsity patterns in compressed rows."""

from dataclasses import dataclass

import numpy as np

from ..runtime.inputs import Indices
from ..runtime.jit import kernel


@dataclass(frozen=True, eq=False)
class Pattern:
    """The off-diagonal entries of a matrix. Each row's columns ascend and are distinct."""

    offsets: Indices
    columns: Indices
    longest: int  # of the rows

    @property
    def n_rows(self) -> int:
        return len(self.offsets) - 1

    @property
    def n_entries(self) -> int:
        return len(self.columns)


def sample_of(n: int, most: int) -> Indices:
    """Some of `n` items, a prime step apart, so that they follow no period of a mesh."""
    return (np.arange(min(n, most)) * 1_000_003 % max(n, 1)).astype(np.uint32)


def group(labels: Indices, n_groups: int) -> tuple[Indices, Indices]:
    """The offsets and the ascending members of each group. Higher labels are left out."""
    offsets, members = np.zeros(n_groups + 2, np.uint32), np.empty(len(labels), np.uint32)
    _counting_sort(labels, offsets, members)
    return offsets[:-1], members[: offsets[-1]]


@kernel
def _counting_sort(labels: Indices, offsets: Indices, members: Indices) -> None:
    # Counts start two places up, so that filling moves each cursor to its group's end.
    n_groups = len(offsets) - 2
    for label in labels:
        if label < n_groups:
            offsets[label + 2] += 1
    for label in range(n_groups):
        offsets[label + 2] += offsets[label + 1]
    for item in range(len(labels)):
        label = labels[item]
        if label < n_groups:
            members[offsets[label + 1]] = item
            offsets[label + 1] += 1
