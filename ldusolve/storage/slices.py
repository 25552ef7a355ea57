"""Lays a pattern out in slices of rows, as `program.layout` describes them."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..matrix.halo import Halo
from ..matrix.pattern import Pattern
from ..program.engine import Engine
from ..program.layout import HEADER, Layout, padded
from ..runtime.inputs import Indices, require_size
from ..runtime.jit import Ranged


class Placed(NamedTuple):
    """A pattern, its layout, and where each of its entries lies among the values."""

    pattern: Pattern
    layout: Layout
    places: Indices


def lay_out(pattern: Pattern, halo: Halo, engine: Engine) -> Placed:
    n, height, team = pattern.n_rows, engine.height, engine.team
    n_slices = -(-n // height)
    widths, templates = np.empty(n_slices, np.int64), np.empty(n_slices, np.int64)
    rows = pattern.offsets, pattern.columns
    team.run(_measure, n_slices, *rows, height, widths, templates, rows=n)

    banded = templates >= 0
    values = np.cumsum(np.append(padded(n, height), widths * height))
    columns = np.cumsum(np.append(HEADER * n_slices, np.where(banded, widths, widths * height)))
    require_size(max(values[-1], columns[-1]))
    words = np.empty(columns[-1], np.uint32)
    headers = np.arange(n_slices) * height, values[:-1], columns[:-1], 2 * widths + banded
    for word, header in enumerate(headers):
        words[word : HEADER * n_slices : HEADER] = header

    places = np.empty(pattern.n_entries, np.uint32)
    team.run(_fill, n_slices, *rows, height, templates, words, places, rows=n)
    # On a CPU, slices out of order cost more than the messages that they would hide.
    n_interior = _interior_first(pattern, height, words) if halo.n_ghosts and engine.queues else 0
    layout = Layout(n, pattern.n_entries, height, int(values[-1]), words, halo, n_interior)
    return Placed(pattern, layout, places)


def _interior_first(pattern: Pattern, height: int, words: Indices) -> int:
    """Sort the headers, so that those slices can run while the ghosts are under way."""
    headers = words[: HEADER * -(-pattern.n_rows // height)].reshape(-1, HEADER)
    entries = np.flatnonzero(pattern.columns >= pattern.n_rows)
    at_border = np.zeros(len(headers), np.bool_)
    at_border[(np.searchsorted(pattern.offsets, entries, side="right") - 1) // height] = True
    headers[:] = headers[np.argsort(at_border, kind="stable")]
    return int(np.sum(~at_border))


@Ranged
def _measure(
    first: int,
    last: int,
    offsets: Indices,
    columns: Indices,
    height: int,
    widths: NDArray[np.int64],
    templates: NDArray[np.int64],
) -> None:
    """Find each slice's width, and its longest row if the slice is banded, else -1."""
    n = len(offsets) - 1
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
        widths[index], templates[index] = width, longest if banded else -1


@Ranged
def _fill(
    first: int,
    last: int,
    offsets: Indices,
    columns: Indices,
    height: int,
    templates: NDArray[np.int64],
    words: Indices,
    places: Indices,
) -> None:
    n = len(offsets) - 1
    gap = height + -n % height  # between the last cell and the first ghost
    for index in range(first, last):
        top, template = index * height, templates[index]
        value, column = np.int64(words[HEADER * index + 1]), np.int64(words[HEADER * index + 2])
        width = words[HEADER * index + 3] >> 1
        for step in range(width):
            if template >= 0:
                words[column + step] = columns[offsets[template] + step] - (template - top)
            else:  # padding reads the lane's own row
                for lane in range(height):
                    words[column + step * height + lane] = top + lane
        for lane in range(min(height, n - top)):
            step = 0
            for k in range(offsets[top + lane], offsets[top + lane + 1]):
                if template >= 0:
                    while words[column + step] + lane != columns[k]:
                        step += 1
                else:
                    words[column + step * height + lane] = columns[k] + gap * (columns[k] >= n)
                places[k] = value + step * height + lane
                step += 1
