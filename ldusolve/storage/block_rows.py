"""Lays a pattern of blocks out in the order of its sweeps, as `program.layout` describes it.

DILU is far stronger in the mesh's own order than in tiles or in two colours. So a CPU keeps that
order, and its threads share wavefronts of runs of cells, which changes no bit. A GPU cannot afford
a dispatch for each wavefront, and takes every eighth at once.
"""

from dataclasses import replace

import numpy as np

from ..matrix.halo import Halo
from ..matrix.pattern import Pattern, group
from ..program.engine import Engine
from ..program.layout import CELL, EARLIER, HEADER, LATER, OUTER, Layout, Stages, first_ghost
from ..program.operands import Vector
from ..runtime.inputs import Floats, Indices, require_size
from ..runtime.jit import Ranged, inline, kernel
from ..runtime.lanes import Size, beside, count_of, flipped, load_block, size_of, store
from ..runtime.team import MIN_SHARE
from .slices import Placed

COLOURS = 8

_MOST_COLOURS = 62  # beyond which neighbours share the last, and a sweep leaves their face out
_RUN = 64  # cells, so that a mesh in two dimensions has wavefronts too


def lay_out_blocks(
    pattern: Pattern, halo: Halo, size: int, engine: Engine, colours: int | None = None
) -> Placed:
    """`halo` is that of the unknowns. With no `colours`, the cells keep their order."""
    n, n_entries = pattern.n_rows, pattern.n_entries
    require_size(size**2 * (n + n_entries))
    offsets, columns = np.asarray(pattern.offsets), np.asarray(pattern.columns)
    order = ranks = np.arange(n, dtype=np.uint32)
    if colours := COLOURS * engine.queues if colours is None else colours:
        _colour(offsets, columns, colours, ranks := np.empty(n, np.uint32))
        starts, order = group(ranks, int(ranks.max(initial=0)) + 1)

    counts = np.zeros((3, n + 1), np.uint32)
    engine.team.run(_count_blocks, n, offsets, columns, order, ranks, counts)
    firsts = n + np.cumsum(counts, dtype=np.uint32).reshape(3, -1)
    words = np.empty(HEADER * (n + 1) + n_entries + int(firsts[0, -1]) - n, np.uint32)
    headers, places = words[: HEADER * (n + 1)].reshape(-1, HEADER), np.empty(n_entries, np.uint32)
    headers[:, CELL], headers[:, EARLIER:] = np.append(order, 0), firsts.T
    layout = Layout(n, n_entries, 1, n + n_entries, pattern.longest, words, halo, 0, size)
    rows, gap = (offsets, columns, words, places), first_ghost(size * n, engine.height) - size * n
    engine.team.run(_place_blocks, n, *rows, ranks, size, gap, layout.columns_at)
    engine.team.run(_find_mirrors, n, *rows, layout.mirrors_at)

    stages = (
        Stages(starts.tolist(), None, np.diff(starts).tolist())
        if colours
        else Stages([0, n], None, [0])
    )
    if not colours and engine.team.divide(size * n // 16).threads > 1:
        stages = _wavefronts(layout)
    return Placed(
        Pattern(offsets, columns, pattern.longest), replace(layout, stages=stages), places
    )


def write_blocks(
    engine: Engine, values: Vector, picks: Indices, arrays: tuple[Floats, Floats, Floats],
    scale: float,
) -> None:  # fmt: skip
    """Each pick is a cell of the first array, or that many more than a side of the other two."""
    size, flat = arrays[0].shape[1], [each.ravel() for each in arrays]

    def produce(piece: Floats, first: int) -> None:
        count = len(piece) // size**2
        arguments = size_of(size), picks[first:], *flat, scale, piece
        engine.team.run(_arrange, count, *arguments, rows=len(piece) // 8 + 1)

    engine.fill(values, len(picks), size**2, produce)


def ends_of_blocks(layout: Layout) -> tuple[Indices, Indices]:
    """The cells of each block's rows and of its columns, in a matrix without ghosts."""
    words, n = np.asarray(layout.pattern), layout.n_rows
    headers, cells = words[: HEADER * (n + 1)].reshape(-1, HEADER), np.arange(n, dtype=np.uint32)
    rows = np.repeat(np.tile(headers[:n, CELL], 3), np.diff(headers[:, EARLIER:], axis=0).T.ravel())
    columns = words[layout.columns_at :][n : layout.n_values] // layout.block_size
    return np.append(cells, rows), np.append(cells, columns)


def _wavefronts(layout: Layout) -> Stages:
    """Runs of cells that each wait for the one before, by the longest chain that leads to them."""
    n = layout.n_rows
    starts, levels = np.empty(n + 1, np.uint32), np.empty(n, np.uint32)
    count = _find_runs(layout.pattern, layout.columns_at, layout.block_size, starts, levels)
    offsets, order = group(levels[:count], int(levels[:count].max()) + 1)
    runs = np.column_stack([starts[order], starts[order + 1]])
    cells = np.add.reduceat(runs[:, 1] - runs[:, 0], offsets[:-1].astype(np.intp))
    is_wide = (cells * layout.block_size >= MIN_SHARE) & (np.diff(offsets) > 1)
    if 2 * cells[is_wide].sum() < n:
        return Stages([0, n], None, [0])
    # Narrow stages in a row are one, for one thread.
    begins = np.append(True, is_wide[1:] | is_wide[:-1])
    return Stages(
        [*offsets[:-1][begins].tolist(), count], runs.ravel(), (cells * is_wide)[begins].tolist()
    )


@kernel
def _find_runs(words: Indices, columns_at: int, size: int, starts: Indices, levels: Indices) -> int:
    count, runs = 0, np.empty(len(levels), np.uint32)
    for cell in range(len(levels)):
        first, end = words[HEADER * cell + EARLIER], words[HEADER * (cell + 1) + EARLIER]
        follows = end > first and words[columns_at + end - 1] == size * (cell - 1)
        if not follows or cell - starts[count - 1] >= _RUN:
            starts[count], levels[count], count = cell, 0, count + 1
        runs[cell] = count - 1
        for block in range(first, end):
            run = runs[words[columns_at + block] // size]
            if run != count - 1:
                levels[count - 1] = max(levels[count - 1], levels[run] + 1)
    starts[count] = len(levels)
    return count


@kernel
def _colour(offsets: Indices, columns: Indices, period: int, colours: Indices) -> None:
    """A cell takes its wavefront's number modulo the period, or the next that no neighbour has."""
    fronts = np.empty(len(colours), np.int64)
    for cell in range(len(colours)):
        front = taken = 0
        for k in range(offsets[cell], offsets[cell + 1]):
            if columns[k] < cell:
                front, taken = max(front, fronts[columns[k]] + 1), taken | 1 << colours[columns[k]]
        step = 0
        while step < period and taken >> (front + step) % period & 1:
            step += 1
        colour = (front + step) % period if step < period else period
        while colour < _MOST_COLOURS and taken >> colour & 1:
            colour += 1
        fronts[cell], colours[cell] = front + step % period, colour


@inline
def _side(cell: int, other: int, ranks: Indices) -> int:
    """0 for an earlier cell, 1 for a later one, and 2 for one that a sweep cannot follow."""
    if other >= len(ranks) or ranks[other] == ranks[cell]:
        return 2
    return int(ranks[other] > ranks[cell])


@Ranged
def _count_blocks(
    first: int, last: int, offsets: Indices, columns: Indices, order: Indices, ranks: Indices,
    counts: Indices,
) -> None:  # fmt: skip
    for place in range(first, last):
        cell = order[place]
        for k in range(offsets[cell], offsets[cell + 1]):
            counts[_side(cell, columns[k], ranks), place + 1] += 1


@Ranged
def _place_blocks(
    first: int, last: int, offsets: Indices, columns: Indices, words: Indices, places: Indices,
    ranks: Indices, size: int, gap: int, columns_at: int,
) -> None:  # fmt: skip
    for at in range(HEADER * first, HEADER * last, HEADER):
        cell, earlier, later, outer = (
            words[at],
            words[at + EARLIER],
            words[at + LATER],
            words[at + OUTER],
        )
        for k in range(offsets[cell], offsets[cell + 1]):
            side = _side(cell, columns[k], ranks)
            places[k] = block = earlier if side == 0 else later if side == 1 else outer
            words[columns_at + block] = size * columns[k] + gap * (columns[k] >= len(ranks))
            earlier, later, outer = earlier + (side == 0), later + (side == 1), outer + (side == 2)


@Ranged
def _find_mirrors(
    first: int, last: int, offsets: Indices, columns: Indices, words: Indices, places: Indices,
    mirrors_at: int,
) -> None:  # fmt: skip
    for cell in range(first, last):
        for k in range(offsets[cell], offsets[cell + 1]):
            if places[k] < words[LATER]:
                low, high = np.int64(offsets[columns[k]]), np.int64(offsets[columns[k] + 1])
                while high - low > 1:
                    middle = (low + high) >> 1
                    low, high = (middle, high) if columns[middle] <= cell else (low, middle)
                words[mirrors_at + places[k]] = places[low]


@Ranged
def _arrange(
    first: int, last: int, size: Size, picks: Indices, diag: Floats, upper: Floats, lower: Floats,
    scale: float, out: Floats,
) -> None:  # fmt: skip
    k = count_of(size)
    n = len(diag) // (k * k)
    for block in range(first, last):
        side = np.int64(picks[block]) - n
        if side < 0:
            values = load_block(size, diag, k * k * (side + n))
        elif side & 1:
            values = load_block(size, lower, k * k * (side >> 1))
        else:
            values = load_block(size, upper, k * k * (side >> 1))
        store(out, k * k * block, beside(values, scale) * flipped(values))
