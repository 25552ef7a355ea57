"""Bodies that float along several vectors at once, as a solid does that nothing holds."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ..runtime.inputs import EPSILON, NOWHERE, Floats, Indices, Words
from .components import components_of
from .ldu import epsilon_of
from .near_null import by_cell, products
from .pattern import sample_of
from .regions import Regions, label_cells, region_sums
from .snapshot import Snapshot

_WITNESSES = 500  # cells that are asked first
_UNBALANCED = 1e-8  # of its size: a row's sum that no assembly's rounding explains
_HELD = 1e-12  # of a vector's squared terms: a squared product above this is far from rounding
_DEPENDENT = 1e-8  # of its length, that a vector must keep in a body beside the earlier ones
_CANCELLED = 1e-4  # of its own terms: the most that is left of a null vector
_ASSEMBLY = 1e3 * EPSILON  # of a row's terms: what integration over an element leaves of a zero


@dataclass(frozen=True, eq=False)
class Modes(Regions):
    """Both `A` and `Aᵀ` annihilate the `basis`, which is orthonormal or zero in each region."""

    basis: list[Floats] = field(default_factory=list)

    @property
    def directions(self) -> list[Floats]:
        return self.basis

    def imbalance(self, source: Floats) -> Floats:
        return sum(
            (each * self.spread(self.sums(each * source)) for each in self.basis), 0 * source
        )

    def free_part(self, x: Floats) -> Floats:
        return self.imbalance(x)

    def has_unbalanced_columns(self, snapshot: Snapshot) -> bool:
        return False

    def describe(self, surplus: Floats, region: int) -> str:
        size = np.sqrt(self.sums(surplus**2)[region])
        return (
            f"The source has a part of norm {size:.6g} along the null vectors of the floating"
            f" region around cell {self.first_cell(region)}, such as a net force, moment or inflow."
        )


def floating_modes(snapshot: Snapshot, B: Floats) -> Modes | None:
    """Those among the near-null vectors `B`. It is collective."""
    bodies, count = snapshot.topology.derived("bodies", lambda: _bodies(snapshot))
    if not (bounds := _most_modes(snapshot, B, bodies, count)).any():
        return None
    last: list[Modes | None] = snapshot.unknowns.kept(
        ("modes", snapshot.topology), lambda: [None], bounds.tolist()
    )
    if not (last[0] and _still_float(snapshot, last[0], int(bounds.sum()))):
        last[0] = _search(snapshot, B, bodies, bounds > 0)
    return last[0]


def _still_float(snapshot: Snapshot, modes: Modes, count: int) -> bool:
    """And they are that many, in all regions together."""
    shares, _ = _shares(snapshot, np.array(modes.basis))
    holds = all(np.all(abs(each) <= _rounding(snapshot)) for each in shares)
    return snapshot.halo.ranks.all(holds) and count == round(
        sum(modes.sums(each**2).sum() for each in modes.basis)
    )


def _rounding(snapshot: Snapshot) -> float:
    return max(_ASSEMBLY, 16 * epsilon_of(snapshot.matrix))


def _shares(snapshot: Snapshot, vectors: Floats) -> tuple[list[Floats], Floats]:
    """Their products with `A`, and with `Aᵀ` if that differs, over the rows' largest terms.

    And their own terms, over the same.
    """
    size, n, shares = snapshot.coefficients.block_size, snapshot.topology.n_cells, []
    B = by_cell(vectors, size)
    for transposed in (False, True)[: 1 + bool(snapshot.asymmetry)]:
        sums, terms = products(snapshot, B, np.arange(n, dtype=np.uint32), transposed=transposed)
        largest = terms.max(axis=1, keepdims=True).clip(1e-300)
        shares.append(_by_vector(sums / largest))
    return shares, _by_vector(terms / largest)


def _search(
    snapshot: Snapshot, B: Floats, bodies: Indices, may_float: NDArray[np.bool_]
) -> Modes | None:
    size, halo = B.shape[2], snapshot.halo
    labels, count = _renumbered(np.repeat(bodies, size), may_float)
    regions = Regions(labels, region_sums(labels, None, count, halo), halo, block_size=size)
    basis = _null_basis(snapshot, regions, _orthonormal(regions, B))
    floats = regions.sums(sum((each**2 for each in basis), np.zeros(len(labels)))) > 0
    if not floats.any():
        return None
    labels, _ = _renumbered(labels, floats)
    return Modes(labels, regions.sizes[floats], halo, block_size=size, basis=basis)


def _bodies(snapshot: Snapshot) -> tuple[Indices, int]:
    """The connected parts of the mesh on all ranks, without single cells."""
    components, count = components_of(snapshot.topology, snapshot.team)
    has_faces = np.bincount(components, np.diff(snapshot.topology.rows.pattern.offsets), count) > 0
    return label_cells(snapshot, components, has_faces)


def _renumbered(labels: Indices, kept: NDArray[np.bool_]) -> tuple[Indices, int]:
    numbers = np.append(np.where(kept, np.cumsum(kept) - 1, NOWHERE), NOWHERE).astype(np.uint32)
    return numbers[np.minimum(labels, len(kept))], int(kept.sum())


def _gram(labels: Indices, count: int, vectors: Floats, snapshot: Snapshot) -> Floats:
    """The products of all pairs of vectors, in each region."""
    gram = np.zeros((count, len(vectors), len(vectors)))
    for i, j in zip(*np.tril_indices(len(vectors)), strict=True):
        sums = np.bincount(np.minimum(labels, count), vectors[i] * vectors[j], count)
        gram[:, i, j] = sums[:count]
    return snapshot.halo.ranks.total(gram)


def _by_vector(blocks: Floats) -> Floats:
    return blocks.swapaxes(0, 1).reshape(blocks.shape[1], len(blocks) * blocks.shape[2])


def _most_modes(snapshot: Snapshot, B: Floats, bodies: Indices, count: int) -> Words:
    """In each body, those that the rows which do not sum to zero leave. A few may rule out all."""
    n, _, size = B.shape

    def unbalanced() -> Indices:
        sums = abs(snapshot.row_sums.reshape(n * size, size)) @ np.ones(size)
        is_unbalanced = (sums > _UNBALANCED * snapshot.row_sizes).reshape(n, size).any(axis=1)
        return np.flatnonzero(is_unbalanced).astype(np.uint32)

    def few() -> Indices:
        cells = unbalanced()
        return cells[sample_of(len(cells), _WITNESSES)]

    def bounds(cells: Indices) -> Words:
        sums, terms = products(snapshot, B, cells)
        largest = terms.max(axis=1, keepdims=True).clip(1e-300)
        labels = np.repeat(bodies[cells], size)
        gram = _gram(labels, count, _by_vector(sums / largest), snapshot)
        rows = region_sums(labels, None, count, snapshot.halo)
        return np.asarray(np.sum(np.linalg.eigvalsh(gram) <= _HELD * rows[:, None], axis=1))

    found = bounds(snapshot.unknowns.kept(("witnesses", snapshot.topology), few))
    return bounds(unbalanced()) if found.any() else found


def _orthonormal(regions: Regions, B: Floats) -> Floats:
    """In each region, by Gram-Schmidt twice over. A dependent vector becomes zero there."""
    vectors = _by_vector(B).copy()
    for count, vector in enumerate(vectors):
        square = regions.sums(vector**2)
        for other in [*vectors[:count]] * 2:
            vector -= other * regions.spread(regions.sums(other * vector))
        rest = regions.sums(vector**2)
        vector *= regions.spread(np.where(rest > _DEPENDENT**2 * square, rest, np.inf) ** -0.5)
    return vectors


def _null_basis(snapshot: Snapshot, regions: Regions, Q: Floats) -> list[Floats]:
    """Of the mixtures that `A` shrinks most, those of which it leaves only rounding."""
    count, labels, (shares, terms) = len(regions.sizes), regions.labels, _shares(snapshot, Q)
    gram = sum(_gram(labels, count, each, snapshot) for each in shares)
    is_absent = np.array([regions.sums(each**2) == 0 for each in Q]).T
    mixtures = np.linalg.eigh(
        gram + regions.sizes[:, None, None] * is_absent[:, None] * np.eye(len(Q))
    )[1]

    def mixed(vectors: Floats, weights: Floats) -> Floats:
        return sum(map(np.multiply, vectors, map(regions.spread, weights.T)), np.zeros(len(labels)))

    basis, rounding = [], _rounding(snapshot)
    for weights in mixtures.transpose(2, 0, 1):
        misses = sum(regions.sums(1.0 * (abs(mixed(each, weights)) > rounding)) for each in shares)
        left, whole = (
            regions.sums(mixed(*each) ** 2)
            for each in ((shares[-1], weights), (terms, abs(weights)))
        )
        cancels = left <= _CANCELLED**2 * whole  # and is not merely small beside the other fields
        is_null = cancels & (misses == 0) & (np.sum(weights**2 * is_absent, axis=1) < 0.5)
        if is_null.any():
            basis.append(mixed(Q, weights * is_null[:, None]))
    return basis
