"""The tentative prolongator `T`, which holds the near-null vectors `B`, and its smoothing.

Each array has a block for each cell or entry, which lies by columns.
"""

from typing import NamedTuple

import numpy as np

from ...matrix.compressed import Compressed
from ...matrix.halo import Halo
from ...matrix.pattern import group
from ...runtime.inputs import NOWHERE, Floats, Indices
from ...runtime.jit import Ranged, inline
from ...runtime.lanes import Size, count_of, size_of
from ...runtime.team import Team
from .strength import HostLevel, Strength

_DEPENDENT = 1e-9  # of its length: what a vector keeps beside the earlier ones is then rounding
_WILD = 10  # times the terms that were left out: making up for them would spoil the row


class Prolongator(NamedTuple):
    rows: Compressed
    values: Floats
    halo: Halo  # of the aggregates, which number its columns
    vectors: Floats  # `B` on the coarse level


def prolongator(
    A: HostLevel, strength: Strength, parents: Indices, count: int, B: Floats, weights: Floats,
    team: Team,
) -> Prolongator:  # fmt: skip
    """`P = T − W A T`, on the aggregates that strong links reach. It is collective.

    What lies elsewhere is spread over the row, so that `P` still holds `B − W A B`.
    """
    (n, m, k), rows = B.shape, A.rows
    B = B * (strength.is_free & (parents != NOWHERE)[:, None])[:, None, :]
    T, coarse, kept = B.copy(), np.zeros((count, m, m)), np.zeros(count, np.uint32)
    team.run(_fit, count, *group(parents, count), T, coarse, kept, rows=n * m)
    size = int(A.halo.ranks.largest(kept.max(initial=1))[0])
    T, coarse = np.ascontiguousarray(T[:, :size]), np.ascontiguousarray(coarse[:, :, :size])

    halo, parents = A.halo.coarsened(parents, count)
    links = rows.offsets, rows.columns, *strength[:2], parents, rows.longest
    team.run(_reach, n, *links, lengths := np.empty(n, np.uint32), lengths[:0])
    P = Compressed.with_lengths(lengths, count + halo.n_ghosts)
    team.run(_reach, n, *links, P.offsets, P.columns)
    values = np.empty((P.n_entries, size, k), np.float32)
    blocks = weights, A.halo.extend(T), A.halo.extend(B), halo.extend(coarse)
    team.run(
        _smooth, n, *map(size_of, (k, size, m)), rows.offsets, rows.columns, rows.places, A.values,
        *map(np.ravel, blocks), parents, P.n_columns, P.longest, P.offsets, P.columns,
        values.ravel(), rows=n * m * k,
    )  # fmt: skip
    return Prolongator(P, values, halo, coarse)


@Ranged
def _fit(
    first: int, last: int, offsets: Indices, members: Indices, T: Floats, coarse: Floats,
    kept: Indices,
) -> None:  # fmt: skip
    """Gram-Schmidt on each aggregate. Independent vectors come first, with a mean square of 1."""
    _, m, k = T.shape
    for aggregate in range(first, last):
        cells, count = members[offsets[aggregate] : offsets[aggregate + 1]], 0
        for q in range(m):
            length = np.sqrt(_mean_product(T, cells, q, q))
            for p in range(count):
                share = coarse[aggregate, q, p] = _mean_product(T, cells, p, q)
                for cell in cells:
                    for i in range(k):
                        T[cell, q, i] -= share * T[cell, p, i]
            rest = np.sqrt(_mean_product(T, cells, q, q))
            factor = 1 / rest if rest > _DEPENDENT * length else 0.0
            for cell in cells:
                for i in range(k):
                    value, T[cell, q, i] = T[cell, q, i], 0
                    T[cell, count, i] = factor * value
            if factor:
                coarse[aggregate, q, count], count = rest, count + 1
        kept[aggregate] = count


@inline
def _mean_product(T: Floats, cells: Indices, p: int, q: int) -> float:
    total = 0.0
    for cell in cells:
        for i in range(T.shape[2]):
            total += T[cell, p, i] * T[cell, q, i]
    return total / len(cells)


@Ranged
def _reach(
    first: int, last: int, offsets: Indices, columns: Indices, links: Floats, least: Floats,
    parents: Indices, longest: int, new_offsets: Indices, new_columns: Indices,
) -> None:  # fmt: skip
    """Each row's aggregates, ascending. Without `new_columns`, `new_offsets` gets their count."""
    found = np.empty(longest + 1, np.uint32)
    for cell in range(np.uint32(first), np.uint32(last)):
        own = found[0] = parents[cell]
        count = int(own != NOWHERE)
        for k in range(offsets[cell], offsets[cell + count]):
            parent = parents[columns[k]]
            is_new = (links[k] >= least[cell]) & (parent != NOWHERE)
            for i in range(count):
                is_new &= found[i] != parent
            found[count], count = parent, count + is_new
        if not len(new_columns):
            new_offsets[cell] = count
            continue
        for i in range(count):
            rank = 0
            for j in range(count):
                rank += found[j] < found[i]
            new_columns[new_offsets[cell] + rank] = found[i]


@inline
def _add_product(
    k: int, width: int, left: Floats, a: int, right: Floats, b: int, out: Floats, c: int
) -> None:
    """Of a k×k block and one with `width` columns, which begin at those places."""
    for j in range(width):
        for i in range(k):
            total = 0.0
            for g in range(k):
                total += left[np.uint64(a + k * g + i)] * right[np.uint64(b + k * j + g)]
            out[np.uint64(c + k * j + i)] += total


@Ranged
def _smooth(
    first: int, last: int, height: Size, width: Size, vectors: Size, offsets: Indices,
    columns: Indices, places: Indices, A: Floats, weights: Floats, T: Floats, B: Floats,
    coarse: Floats, parents: Indices, n_columns: int, longest: int, new_offsets: Indices,
    new_columns: Indices, P: Floats,
) -> None:  # fmt: skip
    k, c, m = count_of(height), count_of(width), count_of(vectors)
    entries, block = np.full(n_columns, NOWHERE, np.uint32), np.empty(c * k)
    AT, missed, basis = np.empty(longest * c * k), np.empty(m * k), np.empty((m, longest * c))
    for cell in range(np.uint32(first), np.uint32(last)):
        start, count = new_offsets[cell], np.int64(new_offsets[cell + 1]) - new_offsets[cell]
        for slot in range(count):
            entries[new_columns[start + slot]] = start + slot
        for i in range(count * c * k):
            AT[i] = 0
        for i in range(m * k):
            missed[i] = 0
        left_out = 0.0
        for entry in range(offsets[cell], offsets[cell + (count > 0)]):
            other, at = columns[entry], k * k * places[entry]
            if parents[other] == NOWHERE:
                continue
            slot = np.int64(entries[parents[other]]) - start
            if 0 <= slot < count:
                _add_product(k, c, A, at, T, c * k * other, AT, c * k * slot)
                continue
            _add_product(k, m, A, at, B, m * k * other, missed, 0)
            for i in range(k * k):
                left_out += abs(A[np.uint64(at + i)])
        if left_out:
            for q in range(m):
                for slot in range(count):
                    for j in range(c):
                        basis[q, c * slot + j] = coarse[(m * new_columns[start + slot] + q) * c + j]
            _spread(k, m, count * c, basis, missed, _WILD * left_out, AT)
        for slot in range(count):
            is_own = new_columns[start + slot] == parents[cell]
            for i in range(c * k):
                block[i] = -T[np.uint64(c * k * cell + i)] * is_own
            _add_product(k, c, weights, k * k * cell, AT, c * k * slot, block, 0)
            for i in range(c * k):
                P[np.uint64(c * k * (start + slot) + i)] = -block[i]


@inline
def _spread(
    k: int, m: int, n: int, basis: Floats, missed: Floats, most: float, row: Floats
) -> None:
    """Add to a row of `n` columns the least that adds `missed` to its product with the basis."""
    for q in range(m):
        length = rest = size = 0.0
        for j in range(n):
            length += basis[q, j] ** 2
        for p in range(q):
            share = 0.0
            for j in range(n):
                share += basis[p, j] * basis[q, j]
            for j in range(n):
                basis[q, j] -= share * basis[p, j]
            for i in range(k):
                missed[k * q + i] -= share * missed[k * p + i]
        for j in range(n):
            rest += basis[q, j] ** 2
        for i in range(k):
            size += missed[k * q + i] ** 2
        is_sound = rest > _DEPENDENT**2 * length and size <= most**2 * rest
        factor = 1 / np.sqrt(rest) if is_sound else 0.0
        for i in range(k):
            missed[k * q + i] *= factor
        for j in range(n):
            basis[q, j] *= factor
            for i in range(k):
                row[k * j + i] += missed[k * q + i] * basis[q, j]
