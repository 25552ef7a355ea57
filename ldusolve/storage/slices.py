"""Lays a pattern out in slices of rows, as `program.layout` describes them."""

from typing import NamedTuple

import numpy as np

from ..matrix.halo import Halo
from ..matrix.pattern import Pattern
from ..program.builder import Array
from ..program.engine import Engine
from ..program.layout import HEADER, Layout, padded
from ..runtime.inputs import NOWHERE, Indices, require_size
from ..runtime.jit import Ranged


class Placed(NamedTuple):
    """A pattern, its layout, and where each of its entries lies among the values."""

    pattern: Pattern
    layout: Layout
    places: Array


def lay_out(pattern: Pattern, halo: Halo, engine: Engine) -> Placed:
    n, height, n_entries = pattern.n_rows, engine.height, pattern.n_entries
    builder = engine.builder(n, n_entries, 3 * height * pattern.longest)
    rows, n_slices = (builder.hold(pattern.offsets), builder.hold(pattern.columns)), -(-n // height)
    widths, sizes, templates = (builder.empty(n_slices) for _ in range(3))
    builder.run(_measure_slices, n_slices, n, height, *rows, widths, sizes, templates, rows=n)
    steps, columns = builder.scan(widths, sizes)

    n_values, n_words = padded(n, height) + height * steps.total, HEADER * n_slices + columns.total
    require_size(max(n_values, n_words))
    words, places = builder.empty(n_words), builder.empty(n_entries)
    starts = steps.offsets, columns.offsets
    builder.run(
        _fill_slices, height * n_slices, n, height, *rows, *starts, templates, words, places
    )
    # On a CPU, slices out of order cost more than the messages that they would hide.
    n_interior = _interior_first(pattern, height, words) if halo.n_ghosts and engine.queues else 0
    layout = Layout(n, n_entries, height, n_values, steps.longest, words, halo, n_interior)
    return Placed(Pattern(*rows, pattern.longest), layout, places)


def _interior_first(pattern: Pattern, height: int, words: Indices) -> int:
    """Sort the headers, so that those slices can run while the ghosts are under way."""
    headers = words[: HEADER * -(-pattern.n_rows // height)].reshape(-1, HEADER)
    entries = np.flatnonzero(pattern.columns >= pattern.n_rows)
    at_border = np.zeros(len(headers), np.bool_)
    at_border[(np.searchsorted(pattern.offsets, entries, side="right") - 1) // height] = True
    headers[:] = headers[np.argsort(at_border, kind="stable")]
    return int(np.sum(~at_border))


@Ranged
def _measure_slices(
    first: int, last: int, n: int, height: int, offsets: Indices, columns: Indices,
    widths: Indices, sizes: Indices, templates: Indices,
) -> None:  # fmt: skip
    """Find each slice's width, the columns that it stores, and its longest row if it is banded."""
    for index in range(first, last):
        top = longest = index * height
        width = 0
        for row in range(top, min(top + height, n)):
            length = np.int64(offsets[row + 1]) - offsets[row]
            if length > width:
                longest, width = row, int(length)
        start, end = np.int64(offsets[longest]), np.int64(offsets[longest + 1])
        banded = width > 0 and top + height <= n
        if banded:  # every lane must stay inside x
            lane = longest - top
            banded = columns[start] >= lane and columns[end - 1] - lane + height <= n
        row = top
        while banded and row < top + height:
            k, stop = np.int64(offsets[row]), np.int64(offsets[row + 1])
            for diagonal in range(start, end):
                wanted = columns[np.uint64(diagonal)] + row - longest
                if k < stop and columns[np.uint64(k)] == wanted:
                    k += 1
            banded = k == stop
            row += 1
        widths[index], sizes[index] = width, width if banded else min(width * height, NOWHERE)
        templates[index] = longest if banded else NOWHERE


@Ranged
def _fill_slices(
    first: int, last: int, n: int, height: int, offsets: Indices, columns: Indices,
    steps: Indices, column_starts: Indices, templates: Indices, words: Indices, places: Indices,
) -> None:  # fmt: skip
    """Its items are the rows. Here the first of each slice does the work of all."""
    n_slices, gap = len(templates), height + -n % height  # between the last cell and a ghost
    for index in range(-(-first // height), -(-last // height)):
        top, template = index * height, np.int64(templates[index])
        width, banded = np.int64(steps[index + 1]) - steps[index], template != NOWHERE
        value, column = height * (n_slices + steps[index]), HEADER * n_slices + column_starts[index]
        for word, header in enumerate((top, value, column, 2 * width + banded)):
            words[HEADER * index + word] = header
        for step in range(width):
            if banded:
                words[column + step] = columns[offsets[template] + step] - (template - top)
            else:  # padding reads the lane's own row
                for lane in range(height):
                    words[np.uint64(column + step * height + lane)] = top + lane
        for lane in range(min(height, n - top)):
            start, end, step = offsets[top + lane], offsets[top + lane + 1], 0
            has_gaps = banded and end - start < width
            for k in range(start, end):
                while has_gaps and words[column + step] + lane != columns[k]:
                    step += 1
                if not banded:
                    place = np.uint64(column + step * height + lane)
                    words[place] = columns[k] + gap * (columns[k] >= n)
                places[k] = value + step * height + lane
                step += 1
