"""The dense inverse of a small matrix, as `Invert` defines it. It runs on one thread."""

from ...program.layout import HEADER
from ...program.operations import CANCELLED
from ...runtime.inputs import Floats, Indices
from ...runtime.jit import Ranged, inline
from ...runtime.lanes import LANES


@Ranged
def invert(
    first: int, last: int, pattern: Indices, values: Floats, a: Floats, row_sums: Floats,
    row: Floats, out: Floats,
) -> None:  # fmt: skip
    """It works in the square `a`, and in two vectors. `row` is one that aliases no other row."""
    n = len(a)
    _spread(pattern, values, a, row_sums)
    for k in range(n):
        pivot, terms = row_sums[k], abs(row_sums[k])
        for j in range(k + 1, n):
            pivot -= a[k, j]
            terms += abs(a[k, j])
        inverse = 1 / pivot if abs(pivot) > CANCELLED * terms else 0.0
        a[k, k] = 1
        for j in range(n):
            a[k, j] = row[j] = inverse * a[k, j]
        for i in range(n):
            factor = a[i, k]
            if i != k and factor != 0:
                a[i, k] = 0
                for j in range(n):
                    a[i, j] -= factor * row[j]
                row_sums[i] -= factor * inverse * row_sums[k]
    for j in range(n):
        for i in range(n):
            out[j * n + i] = a[i, j]


@inline
def _spread(pattern: Indices, values: Floats, a: Floats, row_sums: Floats) -> None:
    for i in range(len(a)):
        for j in range(len(a)):
            a[i, j] = 0
        at, lane = HEADER * (i // LANES), i % LANES
        value, column, shape = pattern[at + 1] + lane, pattern[at + 2], pattern[at + 3]
        stride, own, shift = (1, 0, lane) if shape & 1 else (LANES, lane, 0)
        for step in range(shape >> 1):
            a[i, pattern[column + stride * step + own] + shift] += values[value + LANES * step]
        row_sums[i] = values[i]
