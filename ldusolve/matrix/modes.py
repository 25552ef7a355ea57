"""Bodies that float along several vectors at once, as a solid does that nothing holds."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from ..runtime.inputs import EPSILON, NOWHERE, Floats, Indices
from .block_survey import BlockSurvey
from .components import components_of
from .ldu import epsilon_of
from .near_null import near_null_vectors, products
from .regions import Regions, label_cells, region_sums
from .snapshot import Snapshot
from .survey import BALANCED

_WITNESSES = 2000  # cells that are asked first
_HELD = 1e-12  # of a vector's squared terms: a squared product above this is far from rounding
_DEPENDENT = 1e-8  # of its length, that a vector must keep in a body beside the earlier ones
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
            f"The source has a part of norm {size:.6g} along the null vectors of the floating region"
            f" around cell {self.first_cell(region)}, such as a net force, moment or inflow."
        )


def floating_modes(snapshot: Snapshot) -> Modes | None:
    """Those among the near-null vectors. It is collective."""
    B, size, halo = near_null_vectors(snapshot), snapshot.coefficients.block_size, snapshot.halo
    bodies, count = snapshot.topology.derived("bodies", lambda: _bodies(snapshot))
    if not (may_float := ~_are_held(snapshot, B, bodies, count)).any():
        return None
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
        gram[:, i, j] = np.bincount(np.minimum(labels, count), vectors[i] * vectors[j], count)[
            :count
        ]
    return snapshot.halo.ranks.total(gram)


def _by_vector(blocks: Floats) -> Floats:
    return blocks.swapaxes(0, 1).reshape(blocks.shape[1], -1)


def _are_held(snapshot: Snapshot, B: Floats, bodies: Indices, count: int) -> NDArray[np.bool_]:
    """Where some of the rows that do not sum to zero already rule out all vectors."""
    survey, size = snapshot.survey, B.shape[2]
    is_blocks = isinstance(survey, BlockSurvey)
    is_balanced = survey.balanced == 2 ** (size + 1) - 1 if is_blocks else survey.flags & BALANCED
    cells = np.flatnonzero(is_balanced == 0).astype(np.uint32)
    cells = np.sort(np.random.default_rng(0).permutation(cells)[:_WITNESSES])
    sums, terms = products(snapshot, B, cells)
    largest = terms.max(axis=1, keepdims=True).clip(1e-300)
    labels = np.repeat(bodies[cells], size)
    gram = _gram(labels, count, _by_vector(sums / largest), snapshot)
    rows = region_sums(labels, None, count, snapshot.halo)
    return np.asarray(np.linalg.eigvalsh(gram)[:, 0] > _HELD * rows)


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
    """Of the mixtures that `A` shrinks most, those that it leaves only rounding of, in every row."""
    size, count, labels = regions.block_size, len(regions.sizes), regions.labels
    B = np.ascontiguousarray(Q.reshape(len(Q), len(labels) // size, size).swapaxes(0, 1))
    cells, shares = np.arange(len(B), dtype=np.uint32), []
    for transposed in (False, True)[: 1 + bool(snapshot.asymmetry)]:
        sums, terms = products(snapshot, B, cells, transposed=transposed)
        shares.append(_by_vector(sums / terms.max(axis=1, keepdims=True).clip(1e-300)))
    gram = sum(_gram(labels, count, each, snapshot) for each in shares)
    is_absent = np.array([regions.sums(each**2) == 0 for each in Q]).T
    mixtures = np.linalg.eigh(
        gram + regions.sizes[:, None, None] * is_absent[:, None] * np.eye(len(Q))
    )[1]

    def mixed(vectors: Floats, weights: Floats) -> Floats:
        return sum(map(np.multiply, vectors, map(regions.spread, weights.T)), np.zeros(len(labels)))

    basis, rounding = [], max(_ASSEMBLY, 16 * epsilon_of(snapshot.matrix))
    for weights in mixtures.transpose(2, 0, 1):
        misses = sum(regions.sums(1.0 * (abs(mixed(each, weights)) > rounding)) for each in shares)
        is_null = (misses == 0) & (np.sum(weights**2 * is_absent, axis=1) < 0.5)
        if is_null.any():
            basis.append(mixed(Q, weights * is_null[:, None]))
    return basis
