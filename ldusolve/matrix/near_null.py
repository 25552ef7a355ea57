"""The vectors that a matrix nearly annihilates: a constant in each field, and the caller's."""

import numpy as np

from ..runtime.inputs import Floats, Indices
from ..runtime.jit import Ranged
from ..runtime.lanes import (
    Size,
    beside,
    count_of,
    flipped,
    load_block,
    load_cell,
    magnitude,
    size_of,
    store,
    times,
)
from .fields import fields_of
from .pattern import sample_of
from .saddle import Mask, saddle_fields
from .snapshot import Snapshot

MOST_VECTORS = 12  # coarse blocks grow with their square

_SAMPLES = 500  # cells
_SMOOTH, _MANY = 0.02, 0.25  # a vector is of use if its terms cancel so far, in that share of rows
_DEPENDENT = 1e-6  # of its length: what is left beside the earlier ones may be float32's rounding


def near_null_vectors(snapshot: Snapshot, constraints: Mask | None = None) -> Floats:
    """Orthogonal ones, with the shape (cells, vectors, block size). It is collective."""
    unknowns, size = snapshot.unknowns, snapshot.coefficients.block_size

    def search() -> Floats:
        labels, count = (
            fields_of(snapshot) if constraints is None else saddle_fields(snapshot, constraints)
        )
        constants = np.asarray(labels == np.arange(count)[:, None], np.float64)
        if unknowns.near_null is None:
            return by_cell(constants, size)
        largest = abs(unknowns.near_null).max(axis=1, initial=1e-300)
        given = unknowns.near_null / np.max(snapshot.halo.ranks.gather(largest), axis=0)[:, None]
        if len(useful := given[_are_smooth(snapshot, given)]) >= count and constraints is None:
            constants = constants[_are_smooth(snapshot, constants)]  # not if unknowns are scaled
        return by_cell(_orthogonal(snapshot, [*constants, *useful]), size)

    return unknowns.kept(("near null", snapshot.topology, constraints is None), search)


def products(snapshot: Snapshot, B: Floats, cells: Indices, *, transposed: bool = False) -> Floats:
    """For those cells, `AB` and `|A||B|` at the snapshot's scale. It is collective."""
    (pattern, sides, _, _), (_, m, k) = snapshot.topology.rows, B.shape
    out, rows = np.zeros((2, len(cells), m, k)), (pattern.offsets, pattern.columns, sides)
    arrays = map(np.ravel, (*snapshot.coefficients, snapshot.topology.halo.extend(B), *out))
    snapshot.team.run(
        _multiply, len(cells), size_of(k), m, cells, *rows, snapshot.scale, transposed, *arrays,
        rows=len(cells) * m * k + 1,
    )  # fmt: skip
    return out


def spread_of_rows(snapshot: Snapshot, constraints: Mask) -> float:
    """The ratio between the usual sizes of the constraints' rows and of the others."""
    cells = sample_of(n := snapshot.topology.n_cells, _SAMPLES)
    sizes = products(snapshot, np.ones((n, 1, 1)), cells)[1].ravel()
    parts = (snapshot.halo.ranks.gather(sizes[constraints[cells] == kind]) for kind in (0, 1))
    usual = [np.median(each) for each in map(np.concatenate, parts) if len(each)]
    return float(max(usual) / min(usual))


def by_cell(vectors: Floats, size: int) -> Floats:
    cells = vectors.reshape(len(vectors), vectors.shape[1] // size, size)
    return np.ascontiguousarray(cells.swapaxes(0, 1))


def _are_smooth(snapshot: Snapshot, vectors: Floats) -> Mask:
    n, size = snapshot.topology.n_cells, snapshot.coefficients.block_size
    sums, terms = products(snapshot, by_cell(vectors, size), sample_of(n, _SAMPLES))
    counts = np.sum([abs(sums) < _SMOOTH * terms, terms > 0], axis=(1, 3), dtype=np.float64)
    smooth, rows = snapshot.halo.ranks.total(np.asarray(counts))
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
    first: int, last: int, size: Size, m: int, cells: Indices, offsets: Indices, columns: Indices,
    sides: Indices, scale: float, transposed: bool, diag: Floats, upper: Floats, lower: Floats,
    B: Floats, sums: Floats, terms: Floats,
) -> None:  # fmt: skip
    k, block = count_of(size), np.empty(2 * count_of(size) ** 2)
    for place in range(first, last):
        cell = cells[place]
        for entry in range(np.int64(offsets[cell]) - 1, offsets[cell + 1]):
            if entry < offsets[cell]:
                other, values = cell, load_block(size, diag, k * k * cell)
            elif (sides[entry] & 1) != transposed:
                other, values = columns[entry], load_block(size, lower, k * k * (sides[entry] >> 1))
            else:
                other, values = columns[entry], load_block(size, upper, k * k * (sides[entry] >> 1))
            values = beside(values, scale) * (values if transposed else flipped(values))
            store(block, 0, values)
            store(block, k * k, magnitude(values))
            for q in range(m):
                at, x = k * (m * place + q), load_cell(size, B, k * (m * other + q))
                store(sums, at, load_cell(size, sums, at) + times(block, 0, x))
                store(terms, at, load_cell(size, terms, at) + times(block, k * k, magnitude(x)))
