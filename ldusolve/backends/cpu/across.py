"""The kernels of `streams` and `indexed` for eight columns, which lie side by side in the lanes.

Their arguments are those of their namesakes. Each rounds as its namesake does: a sum is kept apart
for each row of a slice, and those are added last.
"""

from typing import Any

import numpy as np

from ...program.layout import HEADER
from ...program.operations import NEGATED
from ...runtime.inputs import Floats, Indices
from ...runtime.jit import Ranged, inline
from ...runtime.lanes import AHEAD, LANES, like, load, magnitude, prefetch, scratch, store, where

_SUMS = 4 * LANES  # floats in a partial
_SCRATCH = LANES * _SUMS
_LATER = 128  # indices


@inline
def _row(array: Floats, row: int) -> Any:
    return load(array, LANES * row)


@inline
def _fetch(array: Floats, row: int) -> Any:
    prefetch(array, LANES * row + AHEAD)
    return load(array, LANES * row)


@inline
def _add_sums(sums: Floats, row: int, result: Any, u: Floats, v: Floats) -> None:
    at = row % LANES * _SUMS
    if len(u):
        store(sums, at, load(sums, at) + result * _fetch(u, row))
    if len(v):
        store(sums, at + LANES, load(sums, at + LANES) + result * _fetch(v, row))
    store(sums, at + 2 * LANES, load(sums, at + 2 * LANES) + result * result)
    store(sums, at + 3 * LANES, load(sums, at + 3 * LANES) + magnitude(result))


@inline
def _save(partials: Floats, block: int, sums: Floats) -> None:
    for at in range(0, _SUMS, LANES):
        total = load(sums, at)
        for lane in range(1, LANES):
            total += load(sums, lane * _SUMS + at)
        store(partials, block * _SUMS + at, total)
    for at in range(0, _SCRATCH, LANES):
        store(sums, at, like(sums, 0))


@inline
def _factor(array: Floats, registers: Floats, factors: Floats, at: int) -> Any:
    return like(array, like(registers, factors[at]) * _row(registers, int(factors[at + 1])))


@inline
def _index(indices: Indices, k: int) -> Any:
    return np.int64(indices[np.uint64(k)])


@inline
def _foresee(x: Floats, indices: Indices, k: int) -> None:
    """Eight columns' vectors outgrow the caches, so ask early for the row that an index names."""
    prefetch(x, LANES * (_index(indices, min(k + _LATER, len(indices) - 1)) & (NEGATED - 1)))


@inline
def _own(values: Floats, x: Floats, row: int) -> tuple[Any, Any]:
    """A row's first term, and what a float32 matrix subtracts from the other rows' values."""
    centre = _fetch(x, row)
    return like(x, values[np.uint64(row)]) * centre, centre if values.itemsize == 4 else like(x, 0)


@inline
def _term(values: Floats, value: int, x: Floats, other: int, shift: Any) -> Any:
    return like(x, values[np.uint64(value)]) * (_row(x, other) - shift)


@inline
def _finish(
    row: int, product: Any, x: Floats, out: Floats, subtracts: int, b: Floats, weight: Floats
) -> Any:
    result = like(b, product)
    if subtracts:
        result = _fetch(b, row) - result
    if len(weight):
        result = _row(x, row) + like(x, weight[np.uint64(row)]) * result
    prefetch(out, LANES * row + AHEAD)
    store(out, LANES * row, result)
    return result


@Ranged
def apply(
    first: int, last: int, span: int, start: int, stop: int, pattern: Indices, values: Floats,
    x: Floats, out: Floats, subtracts: int, b: Floats, weight: Floats, partner: Floats,
    partials: Floats,
) -> None:  # fmt: skip
    """Four rows at a time, so that their loads overlap."""
    sums = scratch(b, _SCRATCH)
    for block in range(first, last):
        for index in range(start + block * span, min(start + (block + 1) * span, stop)):
            at = HEADER * index
            top, value, column, shape = (
                pattern[at],
                pattern[at + 1],
                pattern[at + 2],
                pattern[at + 3],
            )
            for lane in range(0, LANES, 4):
                row = top + lane
                (p0, s0), (p1, s1) = _own(values, x, row), _own(values, x, row + 1)
                (p2, s2), (p3, s3) = _own(values, x, row + 2), _own(values, x, row + 3)
                for step in range(shape >> 1):
                    v, k = value + LANES * step + lane, column + LANES * step + lane
                    prefetch(values, v + AHEAD)
                    if shape & 1:
                        j0 = _index(pattern, column + step) + lane
                        j1, j2, j3 = j0 + 1, j0 + 2, j0 + 3
                    else:
                        prefetch(pattern, k + 2 * AHEAD)
                        for each in range(4):
                            _foresee(x, pattern, k + each)
                        j0, j1 = _index(pattern, k), _index(pattern, k + 1)
                        j2, j3 = _index(pattern, k + 2), _index(pattern, k + 3)
                    p0, p1 = p0 + _term(values, v, x, j0, s0), p1 + _term(values, v + 1, x, j1, s1)
                    p2, p3 = (
                        p2 + _term(values, v + 2, x, j2, s2),
                        p3 + _term(values, v + 3, x, j3, s3),
                    )
                for each, product in enumerate((p0, p1, p2, p3)):
                    result = _finish(row + each, product, x, out, subtracts, b, weight)
                    if len(partials):
                        _add_sums(sums, row + each, result, b, partner)
        if len(partials):
            _save(partials, block, sums)


@Ranged
def combine(
    first: int, last: int, span: int, n_rows: int, registers: Floats, factors: Floats, out: Floats,
    x: Floats, y: Floats, weight: Floats, u: Floats, v: Floats, partials: Floats, halted: Floats,
) -> None:  # fmt: skip
    keeps, spares, frozen = factors[0] != 0, halted.any(), load(halted, 0)
    own = _factor(out, registers, factors, 0)
    alpha, beta = _factor(x, registers, factors, 2), _factor(x, registers, factors, 4)
    sums = scratch(out, _SCRATCH)
    for block in range(first, last):
        for row in range(block * span, min((block + 1) * span, n_rows)):
            result = own * _fetch(out, row) if keeps else like(out, 0)
            if len(x):
                result += like(out, alpha * _fetch(x, row))
            if len(y):
                result += like(out, beta * _fetch(y, row))
            if len(weight):
                result *= like(out, weight[np.uint64(row)])
            if len(out):
                prefetch(out, LANES * row + AHEAD)
                store(out, LANES * row, where(frozen, _row(out, row), result) if spares else result)
            if len(partials):
                _add_sums(sums, row, result, u, v)
        if len(partials):
            _save(partials, block, sums)


@Ranged
def sum_segments(
    first: int, last: int, offsets: Indices, indices: Indices, source: Floats, out: Floats,
    weight: Floats, weighted: Floats,
) -> None:  # fmt: skip
    for index in range(first, last):
        for lane in range(LANES):
            row, total = LANES * index + lane, like(out, 0)
            for k in range(offsets[index] + lane, offsets[index + 1], LANES):
                marked = _index(indices, k)
                _foresee(source, indices, k)
                term = _row(source, marked & (NEGATED - 1))
                total = total - term if marked & NEGATED else total + term
            store(out, LANES * row, total)
            if len(weighted):
                store(weighted, LANES * row, like(out, weight[row]) * total)


@Ranged
def prolong(
    first: int, last: int, registers: Floats, factors: Floats, parents: Indices, x: Floats,
    y: Floats, out: Floats,
) -> None:  # fmt: skip
    alpha, beta = _factor(out, registers, factors, 0), _factor(out, registers, factors, 2)
    for row in range(LANES * first, LANES * last):
        parent = parents[np.uint64(row)]
        step = alpha * _row(x, parent)
        if len(y):
            step += beta * _row(y, parent)
        store(out, LANES * row, _fetch(out, row) + step)


@Ranged
def dense(first: int, last: int, matrix: Floats, b: Floats, sums: Floats, out: Floats) -> None:
    n = len(sums)
    for row in range(n):
        total = like(sums, 0)
        for column in range(n):
            total += like(sums, matrix[column * n + row]) * _row(b, column)
        store(out, LANES * row, total)


@Ranged
def substitute(
    first: int, last: int, b: Floats, pivots: Floats, rows: Indices, columns: Indices,
    lower: Floats, upper: Floats, out: Floats,
) -> None:  # fmt: skip
    for cell in range(len(pivots)):
        store(out, LANES * cell, _row(b, cell))
    for face in range(len(rows)):
        term = like(out, lower[face]) * _row(out, rows[face])
        store(out, LANES * columns[face], _row(out, columns[face]) - term)
    for cell in range(len(pivots)):
        store(out, LANES * cell, _row(out, cell) * like(out, pivots[cell]))
    for face in range(len(rows) - 1, -1, -1):
        term = like(out, upper[face]) * _row(out, columns[face])
        store(out, LANES * rows[face], _row(out, rows[face]) - term)
