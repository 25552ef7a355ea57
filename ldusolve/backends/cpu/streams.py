"""Kernels that stream through rows eight at a time, and sum as they go.

Each works on blocks of `span` rows and writes one partial for each block. The blocks depend
only on the size, so sums are the same at any number of threads. An operand that is not
wanted is an empty array.
"""

from typing import Any

import numpy as np

from ...program.layout import EARLIER, HEADER
from ...program.operations import ROUNDOFF
from ...runtime.inputs import Floats, Indices
from ...runtime.jit import Ranged, inline
from ...runtime.lanes import (
    AHEAD,
    LANES,
    Size,
    beside,
    count_of,
    gather,
    larger,
    like,
    load,
    load_block,
    load_cell,
    magnitude,
    pick,
    prefetch,
    store,
    total,
)


@inline
def _header(pattern: Indices, index: int) -> tuple[int, int, int, int, bool]:
    """A slice's first row, first value, first column, width, and whether it is banded."""
    at = HEADER * index
    shape = pattern[at + 3]
    return pattern[at], pattern[at + 1], pattern[at + 2], shape >> 1, shape & 1 == 1


@inline
def _neighbours(x: Floats, pattern: Indices, column: int, step: int, banded: bool) -> Any:
    if banded:
        return load(x, pattern[column + step])
    prefetch(pattern, column + LANES * step + AHEAD)
    return gather(x, pattern, column + LANES * step)


@inline
def _save(partials: Floats, block: int, first: Any, second: Any, third: Any, fourth: Any) -> None:
    partials[block, 0], partials[block, 1] = total(first), total(second)
    partials[block, 2], partials[block, 3] = total(third), total(fourth)


@Ranged
def apply(
    first: int,
    last: int,
    span: int,
    start: int,
    stop: int,
    pattern: Indices,
    values: Floats,
    x: Floats,
    out: Floats,
    subtracts: int,
    b: Floats,
    weight: Floats,
    partner: Floats,
    partials: Floats,
) -> None:
    """Here `span` counts slices, from `start` to `stop`."""
    for block in range(first, last):
        with_b = with_partner = squares = magnitudes = like(b, 0)
        for index in range(start + block * span, min(start + (block + 1) * span, stop)):
            row, value, column, width, banded = _header(pattern, index)
            prefetch(values, row + AHEAD)
            prefetch(out, row + AHEAD)
            centre = load(x, row)
            shift = centre if values.itemsize == 4 else like(x, 0)
            product = load(values, row) * centre
            for step in range(width):
                prefetch(values, value + LANES * step + AHEAD)
                others = _neighbours(x, pattern, column, step, banded)
                product += load(values, value + LANES * step) * (others - shift)

            result = like(b, product)
            if subtracts:
                prefetch(b, row + AHEAD)
                result = load(b, row) - result
            if len(weight):
                result = centre + load(weight, row) * result
            store(out, row, result)
            if len(partials):
                if len(b):
                    with_b += result * load(b, row)
                if len(partner):
                    prefetch(partner, row + AHEAD)
                    with_partner += result * load(partner, row)
                squares += result * result
                magnitudes += magnitude(result)
        if len(partials):
            _save(partials, block, with_b, with_partner, squares, magnitudes)


@inline
def _fetch(array: Floats, row: int) -> Any:
    prefetch(array, row + AHEAD)
    return load(array, row)


@Ranged
def combine(
    first: int,
    last: int,
    span: int,
    n_rows: int,
    registers: Floats,
    factors: Floats,
    out: Floats,
    x: Floats,
    y: Floats,
    weight: Floats,
    u: Floats,
    v: Floats,
    partials: Floats,
) -> None:
    """`factors` holds a constant and a register for `out`, `x` and `y`."""
    keeps = factors[0] != 0
    own = like(out, factors[0] * registers[int(factors[1])])
    alpha = like(x, factors[2] * registers[int(factors[3])])
    beta = like(x, factors[4] * registers[int(factors[5])])
    for block in range(first, last):
        with_u = with_v = squares = magnitudes = like(out, 0)
        for row in range(block * span, min((block + 1) * span, n_rows), LANES):
            result = own * _fetch(out, row) if keeps else like(out, 0)
            if len(x):
                result += like(out, alpha * _fetch(x, row))
            if len(y):
                result += like(out, beta * _fetch(y, row))
            if len(weight):
                result *= _fetch(weight, row)
            if len(out):
                prefetch(out, row + AHEAD)
                store(out, row, result)
            if len(partials):
                if len(u):
                    with_u += result * _fetch(u, row)
                if len(v):
                    with_v += result * _fetch(v, row)
                squares += result * result
                magnitudes += magnitude(result)
        if len(partials):
            _save(partials, block, with_u, with_v, squares, magnitudes)


@inline
def _add(state: Any, entries: Any, x: Any) -> Any:
    """To rows' products, their lost bits, their terms, their sums and their other magnitudes."""
    product, lost, bound, row_sum, reach = state
    terms = entries * x
    new = product + (terms - lost)
    lost = (new - product) - (terms - lost)
    return new, lost, bound + magnitude(terms), row_sum + entries, reach + magnitude(entries)


@inline
def _judge(
    sums: Any, state: Any, diagonal: Any, right: Any, kept: Any, mean: Floats, weight: Floats,
    out: Floats, row: int,
) -> Any:  # fmt: skip
    """Store these rows' residuals, and add to the eight sums of `TrueResidual`."""
    factor, sizes, squares, magnitudes, error, floor, source, excess = sums
    product, _, bound, row_sum, reach = state
    residual = store(out, row, kept * (right - product))
    level = beside(right, mean[0]) * row_sum
    factor += kept * (magnitude(product - level) + magnitude(right - level))
    squares += residual * residual
    magnitudes += magnitude(residual)

    bound += magnitude(right)
    sizes += (kept * bound) * (kept * bound)
    beyond = larger(magnitude(residual) - beside(right, ROUNDOFF) * bound, beside(right, 0))
    excess += beyond * beyond

    scale = larger(magnitude(diagonal), reach) + beside(right, weight[0]) * bound
    inverse = beside(right, 1) / (scale + beside(right, 1e-300))  # padding is all zeros
    miss, bound = inverse * residual, inverse * bound
    error += miss * miss
    floor += bound * bound
    source += (inverse * right) * (inverse * right)
    return factor, sizes, squares, magnitudes, error, floor, source, excess


@Ranged
def true_residual(
    first: int,
    last: int,
    span: int,
    n_rows: int,
    pattern: Indices,
    values: Floats,
    x: Floats,
    b: Floats,
    keep: Floats,
    mean: Floats,
    weight: Floats,
    out: Floats,
    norms: Floats,
    scaled: Floats,
) -> None:
    zero = like(x, 0)
    for block in range(first, last):
        sums = zero, zero, zero, zero, zero, zero, zero, zero
        for index in range(block * span // LANES, min((block + 1) * span, n_rows) // LANES):
            row, value, column, width, banded = _header(pattern, index)
            diagonal = _fetch(values, row)
            product = diagonal * load(x, row)
            state = product, zero, magnitude(product), diagonal, zero
            for step in range(width):
                entries = _fetch(values, value + LANES * step)
                state = _add(state, entries, _neighbours(x, pattern, column, step, banded))
            kept = load(keep, row) if len(keep) else like(x, 1)
            sums = _judge(sums, state, diagonal, _fetch(b, row), kept, mean, weight, out, row)
        _save(norms, block, sums[0], sums[1], sums[2], sums[3])
        _save(scaled, block, sums[4], sums[5], sums[6], sums[7])


@Ranged
def true_block_residual(
    first: int, last: int, size: Size, columns: int, span: int, n_cells: int, words: Indices,
    values: Floats, x: Floats, b: Floats, keep: Floats, mean: Floats, weight: Floats, out: Floats,
    norms: Floats, scaled: Floats,
) -> None:  # fmt: skip
    """Here `span` counts cells."""
    k, own = count_of(size), np.empty(count_of(size) * (count_of(size) + 1))
    zero = beside(load_cell(size, own, 0), 0)
    for block in range(first, last):
        sums = zero, zero, zero, zero, zero, zero, zero, zero
        for at in range(HEADER * block * span, HEADER * min((block + 1) * span, n_cells), HEADER):
            row = k * words[at]
            store(own, 0, load_block(size, values, k * row))
            for i in range(k):
                own[k * k + i], own[k * i + i] = own[k * i + i], 0
            diagonal = load_cell(size, own, k * k)
            product = diagonal * load_cell(size, x, row)
            state = product, zero, magnitude(product), diagonal, zero
            for j in range(k):
                state = _add(state, load_cell(size, own, k * j), beside(zero, x[row + j]))
            for run in range(at + EARLIER, at + HEADER):
                for other in range(words[run], words[run + HEADER]):
                    column = words[columns + other]
                    for j in range(k):
                        entries = load_cell(size, values, k * (k * other + j))
                        state = _add(state, entries, beside(zero, x[np.uint64(column + j)]))
            kept = load_cell(size, keep, row) if len(keep) else beside(zero, 1)
            right = load_cell(size, b, row)
            sums = _judge(sums, state, diagonal, right, kept, mean, weight, out, row)
        _save(norms, block, sums[0], sums[1], sums[2], sums[3])
        _save(scaled, block, sums[4], sums[5], sums[6], sums[7])


@Ranged
def weigh(
    first: int, last: int, pattern: Indices, values: Floats, factors: Floats, out: Floats
) -> None:
    """One item is a slice. `factors` holds the damping."""
    holds_row_sums, damping = values.itemsize == 4, factors[0]
    for index in range(first, last):
        row, value, _, width, _ = _header(pattern, index)
        diagonals, reaches = load(values, row), like(values, 0)
        for step in range(width if holds_row_sums or damping else 0):
            entries = _fetch(values, value + LANES * step)
            reaches += magnitude(entries)
            if holds_row_sums:
                diagonals -= entries
        for lane in range(LANES):
            diagonal = pick(diagonals, lane)
            size = max(abs(diagonal), damping * (abs(diagonal) + pick(reaches, lane)))
            out[row + lane] = 0 if size == 0 else (1 if diagonal > 0 else -1) / size
