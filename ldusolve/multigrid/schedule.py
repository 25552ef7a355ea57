"""Which levels of aggregates a cycle visits twice."""

_LEAST_COARSENING = 3.15  # between levels that are visited twice, which bounds the work
_SLOW_COARSENING = 4.5  # less is the mark of two dimensions, stretched cells or convection
_LARGE, _SMALL = 5000, 400  # cells
_SHARE = 0.1  # of the fine cells, which the visits of a large level may add up to
_HIDING = 200_000  # fine cells whose streaming hides a GPU's waits in one visit of the small levels
_DOUBLED_IN_SPACE = 3  # levels, which suffice for convection in three dimensions


def doubled_depths(sizes: list[tuple[int, int]], *, symmetric: bool, queues: bool) -> list[int]:
    """The levels that get two visits: the first, large ones, and hard ones of some size.

    `sizes` are their cells and entries. Each doubles the visits below it, which on a GPU cost by
    the dispatch and not by the cell.
    """
    depths: list[int] = []
    above = finest = sizes[0][0]
    # A planar graph has fewer than six links for each cell, and quadrilaterals have four.
    is_flat = sizes[0][1] < 5.5 * finest and all(entries < 7 * n for n, entries in sizes[1:2])
    for depth, (size, _) in enumerate(sizes):
        visits = 2 ** (len(depths) + 1)
        is_cheap = visits * max(size / _SHARE, _HIDING * queues) <= finest
        is_large = size >= _LARGE and is_cheap
        is_slow = depth > 0 and len(depths) < 2 and finest < _SLOW_COARSENING * sizes[1][0]
        is_affordable = (
            is_flat or len(depths) < _DOUBLED_IN_SPACE or visits * _HIDING * queues <= finest
        )
        is_hard = size >= _SMALL and (is_slow or (not symmetric and is_affordable))
        if above >= _LEAST_COARSENING * size and (not depths or is_large or is_hard):
            depths.append(depth)
            above = size
    return depths
