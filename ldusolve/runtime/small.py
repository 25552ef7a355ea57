"""The inverse of one block, for kernels."""

import math

import numpy as np

from .inputs import Floats
from .jit import inline
from .lanes import Size, beside, count_of, larger, load_cell, magnitude, store, total


@inline
def invert(size: Size, a: Floats, out: Floats, at: int, scales: Floats) -> float:
    """Put the inverse of `a`, which is used up, into `out[at:]`. Both lie by columns.

    It is Gauss-Jordan elimination of columns, with pivots chosen as if `a` were equilibrated. A
    pivot of zero is left out. Returns log₂ of the determinant's magnitude.
    """
    k = count_of(size)
    rows = beside(load_cell(size, a, 0), 1e-37 if a.itemsize == 4 else 1e-300)
    for c in range(k):
        rows = larger(rows, magnitude(load_cell(size, a, k * c)))
    for c in range(k):
        scales[c] = 1 / total(magnitude(load_cell(size, a, k * c)) / rows)
        store(out, at + k * c, beside(rows, 0))
        out[np.uint64(at + k * c + c)] = 1

    fraction, exponent = 1.0, 0
    for r in range(k):
        best, most = r, 0.0
        for c in range(r, k):
            merit = abs(a[k * c + r]) * scales[c]
            if merit > most:
                best, most = c, merit
        pivot, scales[best] = a[k * best + r], scales[r]
        factor = beside(rows, 1 / pivot if pivot else 0)
        own, inverse = load_cell(size, a, k * best), load_cell(size, out, at + k * best)
        store(a, k * best, load_cell(size, a, k * r))
        store(out, at + k * best, load_cell(size, out, at + k * r))
        own, inverse = factor * own, factor * inverse
        for c in range(k):
            share = beside(rows, a[k * c + r])
            store(a, k * c, load_cell(size, a, k * c) - share * own)
            store(out, at + k * c, load_cell(size, out, at + k * c) - share * inverse)
        store(a, k * r, own)
        store(out, at + k * r, inverse)
        part, power = math.frexp(pivot)
        fraction, exponent = fraction * part, exponent + power
    return float(exponent + np.log2(abs(fraction)))
