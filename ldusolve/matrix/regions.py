"""Floating regions: connected cells that no boundary holds, as in a closed box.

There a constant can be added to `x`, and the source must balance.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ..runtime.inputs import NOWHERE, Floats, Indices
from ..runtime.jit import Ranged
from ..runtime.team import Team
from .block_survey import BlockSurvey
from .components import components_of
from .halo import Halo
from .snapshot import Snapshot
from .survey import BALANCED, COLUMN_UNBALANCED, CUT, UNBALANCED
from .topology import Topology


@dataclass(frozen=True, eq=False)
class Regions:
    """Every rank knows all regions. Its methods are collective."""

    labels: Indices  # for each cell, its floating region or NOWHERE
    sizes: Floats  # cells in each region
    halo: Halo
    weights: Floats | None = None  # the left null vector, unless it is constant
    rows: Floats | None = None  # their sizes, if those differ so widely that their roundings do
    least: float = 1.0  # of those sizes
    block_size: int = 1
    has_balance: bool = True  # or else it is not known which sources can be solved
    unknowns: "Regions | None" = None  # that float, if they are not those of the labelled rows

    @property
    def of_x(self) -> "Regions":
        return self.unknowns or self

    def matches(self, other: "Regions | None") -> bool:
        return self.halo.ranks.all(
            other
            and (type(self), len(self.directions)) == (type(other), len(other.directions))
            and (self.is_even, self.has_balance) == (other.is_even, other.has_balance)
            and self._has_labels_of(other)
            and self.of_x._has_labels_of(other.of_x)
        )

    def _has_labels_of(self, other: "Regions") -> bool:
        return other.labels is self.labels or np.array_equal(self.labels, other.labels)

    @property
    def is_even(self) -> bool:
        return self.weights is None and self.rows is None

    @property
    def row_sizes(self) -> Floats | float:
        return self.least if self.rows is None else np.maximum(self.rows, self.least)

    def first_cell(self, region: int) -> str:
        own = self.halo.numbers(np.flatnonzero(self.labels == region)[:1])
        number = np.concatenate(self.halo.ranks.gather(own))[0]
        return self.halo.name(number, self.block_size)

    def sums(self, values: Floats) -> Floats:
        return region_sums(self.labels, values, len(self.sizes), self.halo)

    def means(self, values: Floats) -> Floats:
        return self.sums(values) / self.sizes

    def imbalance(self, source: Floats) -> Floats:
        """The least part of a source that no `x` can remove."""
        if self.weights is None:
            return self.spread(self.means(source))
        shares = self.sums(np.multiply(self.weights, source)) / self.sums(self.weights**2)
        return np.multiply(self.weights, self.spread(shares))

    @property
    def directions(self) -> list[Floats]:
        """The left null vectors."""
        return [np.ones(1) if self.weights is None else self.weights]

    def free_part(self, x: Floats) -> Floats:
        """What the matrix cannot see of `x`."""
        return self.of_x.spread(self.of_x.means(x))

    def describe(self, surplus: Floats, region: int) -> str:
        total, size = self.sums(surplus)[region], self.sizes[region]
        return (
            f"The source has an imbalance of {total:.6g} ({total / size:.6g} a cell) in the"
            f" floating region of {size:,.0f} cells around cell {self.first_cell(region)}."
        )

    def has_unbalanced_columns(self, snapshot: Snapshot) -> bool:
        if not snapshot.any_flags & COLUMN_UNBALANCED:
            return False
        return self.halo.ranks.any(
            np.any(snapshot.flags[self.labels != NOWHERE] & COLUMN_UNBALANCED)
        )

    def spread(self, means: Floats) -> Floats:
        """Each cell's region's value, and 0 outside the regions."""
        return np.append(means, 0)[np.minimum(self.labels, len(means))]


def floating_cells(snapshot: Snapshot, team: Team) -> Regions | None:
    """The regions whose rows all sum to zero, if there are any."""
    topology, halo = snapshot.topology, snapshot.topology.halo
    if not snapshot.any_flags & BALANCED:
        return None
    if snapshot.any_flags & CUT:  # faces of zero may part what the mesh joins
        components, count = components_of(topology, team, snapshot.coefficients)
    else:
        components, count = topology.derived("components", lambda: components_of(topology, team))
    floats = np.ones(count, np.bool_)
    if count == 1:
        assert not isinstance(snapshot.survey, BlockSurvey)
        floats[0] = not int(snapshot.survey.summary.flags) & UNBALANCED
    else:
        team.run(_mark_nonsingular, len(components), components, snapshot.flags, floats)
    if not halo.ranks.any(floats.any()):
        return None
    # Unless faces of zero come and go, the same floating components give the same regions.
    last: list[tuple[bytes, Regions | None]] = topology.derived("regions", list)
    is_cut = snapshot.any_flags & CUT
    if is_cut or not halo.ranks.all(last and last[0][0] == floats.tobytes()):
        labels, count = label_cells(snapshot, components, floats)
        regions = Regions(labels, region_sums(labels, None, count, halo), halo) if count else None
        if is_cut:
            return regions
        last[:] = [(floats.tobytes(), regions)]
    return last[0][1]


@Ranged
def _mark_nonsingular(
    first: int, last: int, components: Indices, flags: NDArray[np.uint8], floats: NDArray[np.bool_]
) -> None:
    for cell in range(np.uint64(first), np.uint64(last)):
        if not flags[cell] & BALANCED and floats[components[cell]]:
            floats[components[cell]] = False


def region_sums(labels: Indices, values: Floats | None, count: int, halo: Halo) -> Floats:
    own = np.bincount(np.minimum(labels, count), values, count)[:count]
    return halo.ranks.total(own.astype(np.float64))


def label_cells(
    snapshot: Snapshot, components: Indices, floats: NDArray[np.bool_]
) -> tuple[Indices, int]:
    """Label the cells, by joining the ranks' components where faces lead from one to another.

    In that small graph, node 0 stands for all components that are held.
    """
    topology, (_, upper, lower) = snapshot.topology, snapshot.coefficients
    halo = topology.halo
    firsts = np.cumsum([0, *halo.ranks.gather(floats.sum())])
    nodes = halo.extend((floats * (firsts[halo.ranks.rank] + np.cumsum(floats)))[components])
    faces = np.flatnonzero(topology.neighbour >= topology.n_cells if halo.links else [])
    joins = (upper[faces] != 0) | (lower[faces] != 0)
    faces = faces[joins.any(axis=tuple(range(1, joins.ndim)))]
    edges = np.unique([nodes[topology.owner[faces]], nodes[topology.neighbour[faces]]], axis=1)
    ours, theirs = np.hstack(halo.ranks.gather(edges))
    joined, count = components_of(Topology(ours, theirs, int(firsts[-1]) + 1), Team())
    numbers = np.where(joined > 0, joined - 1, np.uint32(NOWHERE))
    return numbers[nodes[: topology.n_cells]], count - 1
