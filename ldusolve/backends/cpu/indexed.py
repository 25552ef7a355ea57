"""Kernels that follow indices. `dense` and `substitute` are a single item."""

import numpy as np

from ...runtime.inputs import Floats, Indices
from ...runtime.jit import Ranged
from ...runtime.lanes import AHEAD, LANES, gather, gather_signed, like, load, prefetch, store


@Ranged
def pick(first: int, last: int, indices: Indices, source: Floats, out: Floats) -> None:
    indices, out = indices[first:last], out[first:last]
    for i in range(len(out)):
        out[i] = source[indices[i]]


@Ranged
def sum_segments(
    first: int,
    last: int,
    offsets: Indices,
    indices: Indices,
    source: Floats,
    out: Floats,
    weight: Floats,
    weighted: Floats,
) -> None:
    """One item is a slice."""
    for index in range(first, last):
        total = like(out, 0)
        for k in range(offsets[index], offsets[index + 1], LANES):
            prefetch(indices, k + AHEAD)
            total += gather_signed(source, indices, k)
        store(out, LANES * index, total)
        if len(weighted):
            store(weighted, LANES * index, load(weight, LANES * index) * total)


@Ranged
def prolong(
    first: int,
    last: int,
    registers: Floats,
    factors: Floats,
    parents: Indices,
    x: Floats,
    y: Floats,
    out: Floats,
) -> None:
    """One item is a slice."""
    alpha = like(out, factors[0] * registers[int(factors[1])])
    beta = like(out, factors[2] * registers[int(factors[3])])
    for row in range(LANES * first, LANES * last, LANES):
        prefetch(parents, row + AHEAD)
        prefetch(out, row + AHEAD)
        step = alpha * gather(x, parents, row)
        if len(y):
            step += beta * gather(y, parents, row)
        store(out, row, load(out, row) + step)


@Ranged
def dense(first: int, last: int, matrix: Floats, b: Floats, sums: Floats, out: Floats) -> None:
    n = len(sums)
    for row in range(n):
        sums[row] = 0
    for column in range(n):
        entries, factor = matrix[column * n :], b[column]
        for row in range(n):
            sums[row] += entries[row] * factor
    for row in range(n):
        out[row] = sums[row]


@Ranged
def substitute(
    first: int,
    last: int,
    b: Floats,
    pivots: Floats,
    rows: Indices,
    columns: Indices,
    lower: Floats,
    upper: Floats,
    out: Floats,
) -> None:
    for cell in range(len(pivots)):  # `out` may go on with ghosts
        out[cell] = b[cell]
    for face in range(len(rows)):
        out[columns[face]] -= lower[face] * out[rows[face]]
    for cell in range(len(pivots)):
        out[cell] *= pivots[cell]
    for done in range(len(rows)):
        entry = np.uint32(len(rows) - 1 - done)
        out[rows[entry]] -= upper[entry] * out[columns[entry]]
