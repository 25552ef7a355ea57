"""Floating regions: connected cells that no boundary holds, as in a closed box.

There a constant can be added to `x`, and the source must sum to zero.
"""

from dataclasses import dataclass

import numpy as np

from .backends.engine import Engine
from .backends.operations import NOWHERE, Vector
from .backends.recorder import Recorder
from .backends.summation import Prolongation, Summation
from .inputs import Floats, Indices
from .jit import inline, kernel
from .pattern import group
from .snapshot import BALANCED, CUT, Snapshot


@dataclass(frozen=True, eq=False)
class Regions:
    labels: Indices  # for each cell, its floating region or NOWHERE
    sizes: Floats  # cells in each region

    def matches(self, other: "Regions | None") -> bool:
        return other is not None and np.array_equal(self.labels, other.labels)

    def first_cell(self, region: int) -> int:
        return int(np.argmax(self.labels == region))

    def means(self, values: Floats) -> Floats:
        count = len(self.sizes)
        return np.bincount(np.minimum(self.labels, count), values, count)[:count] / self.sizes

    def spread(self, means: Floats) -> Floats:
        """Each cell's region's value, and 0 outside the regions."""
        return np.append(means, 0)[np.minimum(self.labels, len(means))]


def floating_regions(snapshot: Snapshot) -> Regions | None:
    """The regions whose rows and columns all sum to zero, if there are any."""
    if not snapshot.any_flags & BALANCED:
        return None
    if snapshot.any_flags & CUT:  # faces of zero may part what the mesh joins
        components, count = _components(snapshot)
    else:
        components, count = snapshot.topology.derived("components", lambda: _components(snapshot))
    if count == 1 and not np.bitwise_and.reduce(snapshot.flags) & BALANCED:
        return None
    floats = np.ones(count, np.bool_)
    floats[components[(snapshot.flags & BALANCED) == 0]] = False
    if not floats.any():
        return None
    numbers = np.where(floats, np.cumsum(floats) - 1, NOWHERE).astype(np.uint32)
    return Regions(numbers[components], np.bincount(components)[floats].astype(np.float64))


class MeanRemover:
    """Subtracts from a vector on an engine its mean in each region."""

    def __init__(self, engine: Engine, regions: Regions) -> None:
        count = len(regions.sizes)
        self._sum = Summation(
            engine, *group(regions.labels, count), len(regions.labels), engine.dtype
        )
        self._spread = Prolongation(engine, regions.labels, count)
        self._sums, self._means, self._shares = (engine.vector(count) for _ in range(3))
        engine.write(self._shares, 1 / regions.sizes)

    def apply(self, k: Recorder, vector: Vector) -> None:
        self._sum.apply(k, self._sums, vector, self._shares, self._means)
        self._spread.apply(k, vector, -1.0 * self._means)


def _components(snapshot: Snapshot) -> tuple[Indices, int]:
    pattern, sides, _, _ = snapshot.topology.rows
    _, upper, lower = snapshot.coefficients
    labels = np.arange(pattern.n_rows, dtype=np.uint32)
    cut = bool(snapshot.any_flags & CUT)
    return labels, _label(pattern.offsets, pattern.columns, sides, upper, lower, cut, labels)


@inline
def _root(parents: Indices, cell: int) -> int:
    while parents[cell] != cell:
        parents[cell] = parents[parents[cell]]
        cell = parents[cell]
    return cell


@kernel
def _label(
    offsets: Indices,
    columns: Indices,
    sides: Indices,
    upper: Floats,
    lower: Floats,
    cut: bool,
    parents: Indices,
) -> int:
    """Union-find, in which a parent precedes its children. `parents` ends as the labels."""
    for row in range(len(parents)):
        for k in range(offsets[row], offsets[row + 1]):
            if columns[k] > row:
                break
            if not cut or upper[sides[k] >> 1] != 0 or lower[sides[k] >> 1] != 0:
                ours, theirs = _root(parents, parents[row]), _root(parents, columns[k])
                parents[max(ours, theirs)] = min(ours, theirs)
    count = 0
    for cell in range(len(parents)):
        if parents[cell] == cell:
            parents[cell], count = count, count + 1
        else:
            parents[cell] = parents[parents[cell]]
    return count
