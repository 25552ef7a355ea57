"""Floating regions: connected cells that no boundary holds, as in a closed box.

There a constant can be added to `x`, and the source must balance.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..runtime.inputs import NOWHERE, Floats, Indices
from ..runtime.jit import Ranged, kernel
from ..runtime.ranks import Ranks
from ..runtime.team import Team
from .block_survey import BlockSurvey, survey_blocks
from .components import components_of
from .halo import Halo
from .ldu import epsilon_of
from .null_vector import SLACK
from .snapshot import Snapshot
from .survey import BALANCED, COLUMN_UNBALANCED, CUT, UNBALANCED
from .topology import Coefficients, Topology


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
        is_alike = other is not None and (self.is_even, self.has_balance) == (
            other.is_even,
            other.has_balance,
        )
        return self.halo.ranks.all(
            other
            and is_alike
            and (other.labels is self.labels or np.array_equal(self.labels, other.labels))
            and (
                other.of_x.labels is self.of_x.labels
                or np.array_equal(self.of_x.labels, other.of_x.labels)
            )
        )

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
        return _sums(self.labels, values, len(self.sizes), self.halo)

    def means(self, values: Floats) -> Floats:
        return self.sums(values) / self.sizes

    def imbalance(self, source: Floats) -> Floats:
        """The least part of a source that no `x` can remove."""
        if self.weights is None:
            return self.spread(self.means(source))
        shares = self.sums(np.multiply(self.weights, source)) / self.sums(self.weights**2)
        return np.multiply(self.weights, self.spread(shares))

    def has_unbalanced_columns(self, snapshot: Snapshot) -> bool:
        if not snapshot.any_flags & COLUMN_UNBALANCED:
            return False
        return self.halo.ranks.any(
            np.any(snapshot.flags[self.labels != NOWHERE] & COLUMN_UNBALANCED)
        )

    def spread(self, means: Floats) -> Floats:
        """Each cell's region's value, and 0 outside the regions."""
        return np.append(means, 0)[np.minimum(self.labels, len(means))]


def floating_regions(snapshot: Snapshot, team: Team) -> Regions | None:
    """The regions whose rows all sum to zero, if there are any."""
    topology, halo = snapshot.topology, snapshot.topology.halo
    if isinstance(snapshot.survey, BlockSurvey):
        return _floating_fields(snapshot, snapshot.survey, team)
    if not snapshot.any_flags & BALANCED:
        return None
    if snapshot.any_flags & CUT:  # faces of zero may part what the mesh joins
        components, count = components_of(topology, team, snapshot.coefficients)
    else:
        components, count = topology.derived("components", lambda: components_of(topology, team))
    floats = np.ones(count, np.bool_)
    if count == 1:
        floats[0] = not int(snapshot.survey.summary.flags) & UNBALANCED
    else:
        team.run(_mark_nonsingular, len(components), components, snapshot.flags, floats)
    if not halo.ranks.any(floats.any()):
        return None
    # Unless faces of zero come and go, the same floating components give the same regions.
    last: list[tuple[bytes, Regions | None]] = topology.derived("regions", list)
    is_cut = snapshot.any_flags & CUT
    if is_cut or not halo.ranks.all(last and last[0][0] == floats.tobytes()):
        labels, count = _join(snapshot, components, floats)
        regions = Regions(labels, _sums(labels, None, count, halo), halo) if count else None
        if is_cut:
            return regions
        last[:] = [(floats.tobytes(), regions)]
    return last[0][1]


def _floating_fields(snapshot: Snapshot, survey: BlockSurvey, team: Team) -> Regions | None:
    """A region is one field of connected cells, such as a closed flow's pressure, or else all.

    Its rows are those of an equation that sums to zero over these cells, or of a fixed mixture.
    """
    topology, (diag, upper, lower), size = (
        snapshot.topology,
        snapshot.coefficients,
        len(survey.most),
    )
    components, count = topology.derived("components", lambda: components_of(topology, team))
    balanced = np.full(count, 2 ** (size + 1) - 1, np.uint32)
    _intersect(components, survey.balanced, balanced)
    bits = np.bitwise_or.reduce(topology.halo.ranks.gather(np.bitwise_or.reduce(balanced)))
    modes: dict[int, tuple[Indices, int]] = {}
    for field in range(size + 1):
        if bits >> field & 1 and not (modes and field == size):
            cells, count = _join(snapshot, components, (balanced >> field & 1).astype(np.bool_))
            modes |= {field: (cells, count)} if count else {}
    if not modes:
        return None

    mirrored, ranks = Coefficients(diag, lower, upper), topology.halo.ranks
    column_sums = survey_blocks(topology, mirrored, epsilon_of(snapshot.matrix), team).row_sums
    rows, unknowns = np.full((2, topology.n_cells, size), NOWHERE, np.uint32)
    weights, total = None, 0
    for field, (cells, count) in modes.items():
        floats = cells != NOWHERE
        is_taken = column_sums[floats].any(axis=(0, 2)) | (rows[floats] != NOWHERE).any(axis=0)
        free: Any = np.flatnonzero(~np.any(ranks.gather(is_taken), axis=0))
        if len(free):
            free = [field if field in free else free[0]]
        elif len(modes) == 1 and (mixture := _mixture(column_sums[floats], survey, floats, ranks)):
            free, weights = slice(None), np.tile(mixture, topology.n_cells)
        else:
            continue
        rows[:, free] = np.where(floats[:, None], total + cells[:, None], rows[:, free])
        unknowns[floats, slice(None) if field == size else slice(field, field + 1)] = (
            total + cells[floats, None]
        )
        total += count
    if not total:
        field, (cells, total) = next(iter(modes.items()))
        unknowns[:, slice(None) if field == size else slice(field, field + 1)] = cells[:, None]
        sizes = _sums(unknowns.ravel(), None, total, snapshot.halo)
        return Regions(unknowns.ravel(), sizes, snapshot.halo, block_size=size, has_balance=False)
    halo, rows, unknowns = snapshot.halo, rows.ravel(), unknowns.ravel()
    of_x = Regions(unknowns, _sums(unknowns, None, total, halo), halo)
    return Regions(
        rows, _sums(rows, None, total, halo), halo, weights, block_size=size, unknowns=of_x
    )


def _mixture(
    column_sums: Floats, survey: BlockSurvey, cells: NDArray[np.bool_], ranks: Ranks
) -> list[float] | None:
    """The weights with which a cell's equations add up to one that these cells conserve."""
    columns, units = column_sums.swapaxes(1, 2), np.max(ranks.gather(survey.most), axis=0)
    units = np.where(units > 0, units, 1)
    scaled = columns.reshape(-1, len(units)) / units
    weights = np.linalg.eigh(ranks.total(scaled.T @ scaled))[1][:, 0] / units
    terms = survey.sizes[cells] @ abs(weights)
    conserves = ranks.all(np.all(abs(columns @ weights) <= SLACK * terms[:, None]))
    return list(weights / weights[np.argmax(abs(weights))]) if conserves else None


@kernel
def _intersect(components: Indices, bits: Indices, common: Indices) -> None:
    for cell in range(len(components)):
        common[components[cell]] &= bits[cell]


@Ranged
def _mark_nonsingular(
    first: int, last: int, components: Indices, flags: NDArray[np.uint8], floats: NDArray[np.bool_]
) -> None:
    for cell in range(np.uint64(first), np.uint64(last)):
        if not flags[cell] & BALANCED and floats[components[cell]]:
            floats[components[cell]] = False


def _sums(labels: Indices, values: Floats | None, count: int, halo: Halo) -> Floats:
    own = np.bincount(np.minimum(labels, count), values, count)[:count]
    return halo.ranks.total(own.astype(np.float64))


def _join(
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
