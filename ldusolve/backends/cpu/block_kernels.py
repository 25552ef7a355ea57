"""Kernels for matrices with blocks. Each is compiled for its block size, and keeps a cell in lanes.

A sweep's items are runs of headers, from `start` on. Without `runs`, each header is one.
"""

from typing import Any

import numpy as np

from ...program.layout import EARLIER, HEADER, LATER, OUTER
from ...program.operations import MAX_GROWTH, NEGATED
from ...runtime.inputs import Floats, Indices
from ...runtime.jit import Ranged, inline
from ...runtime.lanes import (
    AHEAD,
    LANES,
    Size,
    beside,
    count_of,
    flipped,
    like,
    load_block,
    load_cell,
    prefetch_block,
    store,
    times,
    total,
)
from ...runtime.small import invert


@inline
def _fetch(size: Size, values: Floats, block: int) -> int:
    """Where a block lies. It asks for the memory further on."""
    area: int = count_of(size) * count_of(size)
    prefetch_block(size, values, area * block + 2 * AHEAD)
    return area * block


@inline
def _add_blocks(
    size: Size, words: Indices, at: int, columns: int, values: Floats, x: Floats, shift: Any,
    product: Any,
) -> Any:  # fmt: skip
    """`product + Σ A (x − shift)`, over the run of blocks that `words[at]` begins."""
    for block in range(words[np.uint64(at)], words[np.uint64(at + HEADER)]):
        other = load_cell(size, x, words[np.uint64(columns + block)])
        product += times(values, _fetch(size, values, block), other - shift)
    return product


@Ranged
def apply(
    first: int, last: int, size: Size, start: int, columns: int, words: Indices, values: Floats,
    x: Floats, b: Floats, weight: Floats, out: Floats,
) -> None:  # fmt: skip
    for at in range(HEADER * (start + first), HEADER * (start + last), HEADER):
        row = count_of(size) * words[np.uint64(at)]
        centre = load_cell(size, x, row)
        shift = centre if values.itemsize == 4 else beside(centre, 0)
        product = times(values, _fetch(size, values, words[np.uint64(at)]), centre)
        product = _add_blocks(size, words, at + EARLIER, columns, values, x, shift, product)
        product = _add_blocks(size, words, at + LATER, columns, values, x, shift, product)
        product = _add_blocks(size, words, at + OUTER, columns, values, x, shift, product)
        result = load_cell(size, b, row) - product if len(b) else like(b, product)
        if len(weight):
            result = centre + load_cell(size, weight, row) * result
        store(out, row, result)


@inline
def _span(runs: Indices, start: int, first: int, last: int, run: int) -> tuple[int, int]:
    """In words. Without runs, the first has all the headers."""
    if len(runs):
        return HEADER * runs[2 * (start + run)], HEADER * runs[2 * (start + run) + 1]
    return HEADER * (start + first), HEADER * (start + last)


@Ranged
def forward(
    first: int, last: int, size: Size, start: int, runs: Indices, columns: int, words: Indices,
    eliminates: int, values: Floats, inverses: Floats, b: Floats, work: Floats,
) -> None:  # fmt: skip
    zero = beside(load_cell(size, work, 0), 0)
    for run in range(first, last if len(runs) else first + 1):
        top, end = _span(runs, start, first, last, run)
        for at in range(top, end, HEADER):
            cell = words[np.uint64(at)]
            rest = zero - like(work, load_cell(size, b, count_of(size) * cell))
            if eliminates:
                rest = _add_blocks(size, words, at + EARLIER, columns, values, work, zero, rest)
            step = times(inverses, _fetch(size, inverses, cell), zero - rest)
            store(work, count_of(size) * cell, step)


@Ranged
def backward(
    first: int, last: int, size: Size, start: int, runs: Indices, columns: int, words: Indices,
    eliminates: int, values: Floats, inverses: Floats, work: Floats, base: Floats,
    out: Floats,
) -> None:  # fmt: skip
    k, zero = count_of(size), beside(load_cell(size, work, 0), 0)
    for run in range(last - 1 if len(runs) else first, first - 1, -1):
        top, end = _span(runs, start, first, last, run)
        for at in range(end - HEADER, top - 1, -HEADER):
            cell = words[np.uint64(at)]
            step, rest = load_cell(size, work, k * cell), zero
            if eliminates:  # the nearest cell, which has only just been done, comes last
                low, high = words[np.uint64(at + LATER)], words[np.uint64(at + HEADER + LATER)]
                for block in range(np.int64(high) - 1, np.int64(low) - 1, -1):
                    prefetch_block(size, values, k * k * block - 2 * AHEAD)
                    other = load_cell(size, work, words[np.uint64(columns + block)])
                    rest += times(values, k * k * block, other)
                prefetch_block(size, inverses, k * k * cell - 2 * AHEAD)
                step = store(work, k * cell, step - times(inverses, k * k * cell, rest))
            store(out, k * cell, load_cell(size, base, k * cell) + step if len(base) else step)


@inline
def _sum_blocks(size: Size, words: Indices, at: int, values: Floats, sums: Any) -> Any:
    for block in range(words[np.uint64(at)], words[np.uint64(at + HEADER)]):
        sums += load_block(size, values, _fetch(size, values, block))
    return sums


@Ranged
def pivot(
    first: int, last: int, size: Size, start: int, runs: Indices, columns: int, words: Indices,
    eliminates: int, values: Floats, mirrors: int, damps: int, inflation: Floats, out: Floats,
) -> None:  # fmt: skip
    k, work = count_of(size), np.empty(count_of(size) * (count_of(size) + 1), values.dtype)
    scales = work[k * k :]
    for run in range(first, last if len(runs) else first + 1):
        top, end = _span(runs, start, first, last, run)
        for at in range(top, end, HEADER):
            own = k * k * words[at]
            diagonal = load_block(size, values, own)
            outer = _sum_blocks(size, words, at + OUTER, values, beside(diagonal, 0))
            if values.itemsize == 4:
                others = _sum_blocks(size, words, at + EARLIER, values, outer)
                diagonal -= _sum_blocks(size, words, at + LATER, values, others)
            diagonal = beside(outer, inflation[0]) * diagonal - beside(outer, damps / 2) * outer
            if eliminates:
                for block in range(words[at + EARLIER], words[at + HEADER + EARLIER]):
                    if damps and k * words[columns + block] > own:
                        diagonal -= beside(outer, 0.5) * load_block(size, values, k * k * block)
                store(work, 0, diagonal)
                for block in range(words[at + EARLIER], words[at + HEADER + EARLIER]):
                    other, mirror = k * words[columns + block], k * k * words[mirrors + block]
                    for c in range(0, k * k, k):
                        column = times(out, other, load_cell(size, values, mirror + c))
                        column = times(values, k * k * block, column)
                        store(work, c, load_cell(size, work, c) - column)
                is_regular = invert(size, work, out, own, scales) > -np.inf
                growth = total(load_block(size, out, own) * flipped(diagonal))
                if is_regular and 0 < growth < k * MAX_GROWTH:
                    continue
            store(work, 0, diagonal)
            invert(size, work, out, own, scales)


@Ranged
def sum_segments(
    first: int, last: int, width: Size, n_sources: int, offsets: Indices, indices: Indices,
    source: Floats, out: Floats,
) -> None:  # fmt: skip
    """One item is a segment."""
    k = count_of(width)
    for segment in range(first, last):
        index, lane = divmod(segment, LANES)
        sums = beside(load_cell(width, out, k * segment), 0)
        for place in range(offsets[index] + lane, offsets[index + 1], LANES):
            marked = indices[np.uint64(place)]
            term = marked & (NEGATED - 1)
            if term >= n_sources:
                break
            values = load_cell(width, source, k * term)
            sums = sums + values if marked == term else sums - values
        store(out, k * segment, sums)


@Ranged
def prolong(
    first: int, last: int, width: Size, n_sources: int, registers: Floats, factors: Floats,
    parents: Indices, x: Floats, y: Floats, out: Floats,
) -> None:  # fmt: skip
    """One item is a cell."""
    k, alpha = count_of(width), factors[0] * registers[int(factors[1])]
    beta = factors[2] * registers[int(factors[3])]
    for cell in range(first, last):
        parent = parents[np.uint64(cell)]
        if parent < n_sources:
            own = load_cell(width, out, k * cell)
            step = beside(own, alpha) * load_cell(width, x, k * parent)
            if len(y):
                step += beside(own, beta) * load_cell(width, y, k * parent)
            store(out, k * cell, own + step)
