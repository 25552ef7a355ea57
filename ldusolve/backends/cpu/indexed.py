"""Kernels that follow indices one at a time."""

import numpy as np

from ...inputs import Floats, Indices
from ...jit import Ranged, kernel
from ..operations import NEGATED, NOWHERE


@Ranged
def pick(first: int, last: int, indices: Indices, source: Floats, out: Floats) -> None:
    indices, out = indices[first:last], out[first:last]
    for i in range(len(out)):
        out[i] = source[indices[i]]


@Ranged
def gather(
    first: int,
    last: int,
    offsets: Indices,
    indices: Indices,
    source: Floats,
    out: Floats,
    weight: Floats,
    weighted: Floats,
) -> None:
    for i in range(first, last):
        total = out.dtype.type(0)
        for k in range(offsets[i], offsets[i + 1]):
            value = source[np.uint32(indices[k] & (NEGATED - 1))]
            total += value if indices[k] < NEGATED else -value
        out[i] = total
        if len(weighted):
            weighted[i] = weight[i] * total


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
    alpha = out.dtype.type(factors[0] * registers[int(factors[1])])
    beta = out.dtype.type(factors[2] * registers[int(factors[3])])
    parents, out = parents[first:last], out[first:last]
    for i in range(len(out)):
        parent = parents[i]
        if parent != NOWHERE:
            out[i] += alpha * x[parent] + beta * y[parent] if len(y) else alpha * x[parent]


@kernel
def substitute(
    b: Floats,
    pivots: Floats,
    lower_offsets: Indices,
    lower_columns: Indices,
    lower: Floats,
    upper_offsets: Indices,
    upper_columns: Indices,
    upper: Floats,
    out: Floats,
) -> None:
    # Each row waits for the one before it, so the nearest neighbour is taken last.
    n = len(lower_offsets) - 1
    for row in range(n):
        value = pivots[row] * b[row]
        for k in range(lower_offsets[row], lower_offsets[row + 1]):
            value -= lower[k] * out[lower_columns[k]]
        out[row] = value
    for row in range(n - 1, -1, -1):
        value = out[row]
        for k in range(np.int64(upper_offsets[row + 1]) - 1, np.int64(upper_offsets[row]) - 1, -1):
            value -= upper[np.uint32(k)] * out[upper_columns[np.uint32(k)]]
        out[row] = value
