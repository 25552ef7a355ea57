"""Kernels for compressed rows. Each is compiled for the shapes of its blocks. One item is a row."""

import numpy as np

from ...runtime.inputs import Floats, Indices
from ...runtime.jit import Ranged, inline
from ...runtime.lanes import AHEAD, Size, beside, count_of, load_cell, plus_times, prefetch, store


@Ranged
def multiply(
    first: int, last: int, height: Size, width: Size, offsets: Indices, columns: Indices,
    values: Floats, x: Floats, n_own: int, gap: int, adds: int, out: Floats,
) -> None:  # fmt: skip
    """The ghosts of `x` lie a `gap` after its `n_own` values."""
    h, w = count_of(height), count_of(width)
    for row in range(np.uint32(first), np.uint32(last)):
        own = load_cell(height, out, h * row)
        sums = beside(own, 0)
        for k in range(offsets[row], offsets[row + 1]):
            if h * w > 1:
                prefetch(values, h * w * k + 2 * AHEAD)
            at = w * columns[k]
            sums = plus_times(
                sums, values, h * w * k, load_cell(width, x, at + gap * (at >= n_own))
            )
        store(out, h * row, own + sums if adds else sums)


@inline
def _parts(words: Indices, n_rows: int) -> tuple[int, int]:
    """Where the columns and the places begin. The offsets come first."""
    return n_rows + 1, n_rows + 1 + words[n_rows]


@Ranged
def compose(
    first: int, last: int, start: int, height: Size, inner: Size, width: Size, n_columns: int,
    left_first: int, n_left: int, left_words: Indices, left: Floats, n_right: int,
    right_words: Indices, right: Floats, out_first: int, n_out: int, words: Indices, out: Floats,
) -> None:  # fmt: skip
    """Row by row (Gustavson, 1978)."""
    left_offsets, left_columns = left_words, left_words[n_left + 1 :]
    middle, end = _parts(right_words, n_right)
    right_offsets, right_columns = right_words, right_words[middle:]
    right_places = right_words[end:]
    middle, end = _parts(words, n_out)
    offsets, columns, places = words, words[middle:], words[end:]
    h, m, w = count_of(height), count_of(inner), count_of(width)
    place_of, zero = np.empty(n_columns, np.uint32), beside(load_cell(height, out, 0), 0)
    for row in range(np.uint32(start + first), np.uint32(start + last)):
        for k in range(offsets[row], offsets[row + 1]):
            place = place_of[columns[k]] = places[k] if len(places) else np.uint32(k - out_first)
            for j in range(w):
                store(out, h * (w * place + j), zero)
        for k in range(left_offsets[row], left_offsets[row + 1]):
            factor, via = h * m * (k - left_first), left_columns[k]
            for entry in range(right_offsets[via], right_offsets[via + 1]):
                source = m * w * (right_places[entry] if len(right_places) else entry)
                target = h * w * place_of[right_columns[entry]]
                for j in range(w):
                    sums, column = (
                        load_cell(height, out, target + h * j),
                        load_cell(inner, right, source + m * j),
                    )
                    store(out, target + h * j, plus_times(sums, left, factor, column))
