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
    builder = engine.builder(n, n_entries, 2 * height * pattern.longest)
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
            diagonal = start
            for k in range(offsets[row], offsets[row + 1]):
                wanted = columns[k] + longest - row
                while diagonal < end - 1 and columns[diagonal] < wanted:
                    diagonal += 1
                banded &= columns[diagonal] == wanted
            row += 1
        widths[index], sizes[index] = width, width if banded else min(width * height, NOWHERE)
        templates[index] = longest if banded else NOWHERE


@Ranged
def _fill_slices(
    first: int, last: int, n: int, height: int, offsets: Indices, columns: Indices,
    steps: Indices, column_starts: Indices, templates: Indices, words: Indices, places: Indices,
) -> None:  # fmt: skip
    """Each row writes its lane. The first of a slice also writes what the lanes share."""
    n_slices, gap = len(templates), height + -n % height  # between the last cell and a ghost
    index, lane = divmod(first, height)
    for row in range(first, last):
        template, width = templates[index], np.int64(steps[index + 1]) - steps[index]
        value, column = height * (n_slices + steps[index]), HEADER * n_slices + column_starts[index]
        if lane == 0:
            header = row, value, column, 2 * width + (template != NOWHERE)
            for word in range(HEADER):
                words[HEADER * index + word] = header[word]
            for step in range(width if template != NOWHERE else 0):
                words[column + step] = columns[offsets[template] + step] - (template - row)
        k, end = np.int64(offsets[min(row, n)]), np.int64(offsets[min(row + 1, n)])
        for step in range(width):
            other = np.int64(columns[np.uint64(k)]) if k < end else row  # padding reads its own row
            if template == NOWHERE:
                words[np.uint64(column + step * height + lane)] = other + gap * (
                    k < end and other >= n
                )
            elif columns[np.uint64(offsets[template] + step)] + row != other + template:
                continue
            if k < end:
                places[np.uint64(k)] = value + step * height + lane
                k += 1
        index, lane = (index + 1, 0) if lane + 1 == height else (index, lane + 1)
