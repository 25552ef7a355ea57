"""The choice of cycle: which levels get a K-cycle, and which a V-cycle."""

_LEAST_COARSENING = 3.3  # between levels that are visited twice, which bounds the work
_SLOW_COARSENING = 4.5  # less is the mark of two dimensions, stretched cells or convection
_LARGE, _SMALL = 5000, 400  # cells
_SHARE = 0.1  # of the fine cells, which the visits of a large level may add up to
_HIDING = 200_000  # fine cells whose streaming hides a GPU's waits in one visit of the small levels


def krylov_depths(sizes: list[int], *, symmetric: bool, queues: bool) -> list[int]:
    """The levels that get two Krylov steps: the first, large ones, and hard ones of some size.

    Each doubles the visits below it, which on a GPU cost by the dispatch and not by the cell.
    """
    depths: list[int] = []
    above = sizes[0]
    for depth, size in enumerate(sizes):
        visits = 2 ** (len(depths) + 1)
        is_cheap = visits * max(size / _SHARE, _HIDING * queues) <= sizes[0]
        is_large = size >= _LARGE and is_cheap
        is_slow = depth > 0 and len(depths) < 2 and sizes[0] < _SLOW_COARSENING * sizes[1]
        is_hard = size >= _SMALL and (is_slow or not symmetric)
        if above >= _LEAST_COARSENING * size and (not depths or is_large or is_hard):
            depths.append(depth)
            above = size
    return depths


def overcorrection(*, symmetric: bool) -> float:
    """The factor of a V-cycle's coarse correction.

    A constant on each aggregate has too much energy, so in a symmetric matrix its step falls short.
    """
    return 1.5 if symmetric else 1.0
