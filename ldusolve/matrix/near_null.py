"""The vectors that a matrix nearly annihilates: a constant in each field, and the caller's."""

import numpy as np

from ..runtime.inputs import Floats, Indices
from ..runtime.jit import Ranged
from .fields import fields_of
from .snapshot import Snapshot

MOST_VECTORS = 12  # coarse blocks grow with their square

_SAMPLES, _STRIDE = 500, 1_000_003  # cells, and a prime step between them
_SMOOTH, _MANY = (
    0.02,
    0.25,
)  # a vector is of use if its terms cancel that far, in such a share of rows
_DEPENDENT = (
    1e-6  # of its length: what a vector keeps beside the earlier ones may be float32's rounding
)


def near_null_vectors(snapshot: Snapshot) -> Floats:
    """Orthogonal ones, with the shape (cells, vectors, block size). It is collective."""
    unknowns, size = snapshot.unknowns, snapshot.coefficients.block_size
    if unknowns.near_null is None:
        return _by_cell(_constants(snapshot), size)
    if size not in unknowns.bases:
        largest = abs(unknowns.near_null).max(axis=1, initial=1e-300)
        given = unknowns.near_null / np.max(snapshot.halo.ranks.gather(largest), axis=0)[:, None]
        constants, useful = _constants(snapshot), given[_are_smooth(snapshot, given)]
        if len(useful) >= len(constants):  # as where the unknowns have been scaled
            constants = constants[_are_smooth(snapshot, constants)]
        unknowns.bases[size] = _by_cell(_orthogonal(snapshot, [*constants, *useful]), size)
    return unknowns.bases[size]


def products(snapshot: Snapshot, B: Floats, cells: Indices, *, transposed: bool = False) -> Floats:
    """For those cells, `AB` and `|A||B|` at the snapshot's scale. It is collective."""
    (pattern, sides, _, _), (_, m, k) = snapshot.topology.rows, B.shape
    diag, upper, lower = (each.reshape(-1, k, k) for each in snapshot.coefficients)
    out, rows = np.zeros((2, len(cells), m, k)), (pattern.offsets, pattern.columns, sides)
    snapshot.team.run(
        _multiply, len(cells), cells, *rows, diag, upper, lower, snapshot.scale, transposed,
        snapshot.topology.halo.extend(B), *out, rows=len(cells) * m * k + 1,
    )  # fmt: skip
    return out


def _constants(snapshot: Snapshot) -> Floats:
    labels, count = fields_of(snapshot)
    return np.asarray(labels == np.arange(count)[:, None], np.float64)


def _by_cell(vectors: Floats, size: int) -> Floats:
    cells = vectors.reshape(len(vectors), vectors.shape[1] // size, size)
    return np.ascontiguousarray(cells.swapaxes(0, 1))


def _are_smooth(snapshot: Snapshot, vectors: Floats) -> np.ndarray:
    n, size = snapshot.topology.n_cells, snapshot.coefficients.block_size
    cells = (np.arange(min(n, _SAMPLES)) * _STRIDE % max(n, 1)).astype(np.uint32)
    sums, terms = products(snapshot, _by_cell(vectors, size), cells)
    counts = np.sum([abs(sums) < _SMOOTH * terms, terms > 0], axis=(1, 3), dtype=np.float64)
    smooth, rows = snapshot.halo.ranks.total(counts)
    return np.asarray(smooth > _MANY * rows)


def _orthogonal(snapshot: Snapshot, vectors: list[Floats]) -> Floats:
    """By Gram-Schmidt, without dependent ones. Each gets a mean square of 1."""
    halo, kept = snapshot.halo, list[Floats]()

    def mean(u: Floats, v: Floats) -> float:
        return float(halo.ranks.total(np.array([np.einsum("i,i", u, v)]))[0]) / halo.total

    for vector in vectors:
        square = mean(vector, vector)
        for other in kept:
            vector = vector - mean(other, vector) * other
        if (rest := mean(vector, vector)) > _DEPENDENT**2 * square:
            kept.append(vector / np.sqrt(rest))
        if len(kept) >= max(MOST_VECTORS, snapshot.coefficients.block_size):
            break
    return np.array(kept)


@Ranged
def _multiply(
    first: int, last: int, cells: Indices, offsets: Indices, columns: Indices, sides: Indices,
    diag: Floats, upper: Floats, lower: Floats, scale: float, transposed: bool, B: Floats,
    sums: Floats, terms: Floats,
) -> None:  # fmt: skip
    _, m, k = B.shape
    for place in range(first, last):
        cell = cells[place]
        for entry in range(np.int64(offsets[cell]) - 1, offsets[cell + 1]):
            if entry < offsets[cell]:
                other, block = cell, diag[cell]
            else:
                other, side = columns[entry], sides[entry]
                block = (lower if (side & 1) != transposed else upper)[side >> 1]
            for i in range(k):
                for j in range(k):
                    value = scale * (block[j, i] if transposed else block[i, j])
                    for q in range(m):
                        sums[place, q, i] += value * B[other, q, j]
                        terms[place, q, i] += abs(value * B[other, q, j])
