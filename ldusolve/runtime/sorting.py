"""A sort of one row, for kernels.

Numba's own sorts take longer to compile than ten of our kernels.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .inputs import Indices
from .jit import inline

_SHORT = 32  # entries, up to which insertion is the quickest sort


@inline
def sort_row(columns: Indices, values: NDArray[Any], start: np.int64, end: np.int64) -> None:
    """By column and then by value. It is Shell's sort, with Knuth's gaps."""
    gap = 1
    while end - start > _SHORT and 9 * gap < end - start:
        gap = 3 * gap + 1
    while gap:
        for k in range(start + gap, end):
            column, value, place = columns[k], values[k], k
            while place - gap >= start:
                before = columns[place - gap]
                if before < column or (before == column and values[place - gap] <= value):
                    break
                columns[place], values[place] = before, values[place - gap]
                place -= gap
            columns[place], values[place] = column, value
        gap //= 3
