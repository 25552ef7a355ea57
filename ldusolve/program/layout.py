"""A matrix lies in slices of rows, so that neighbouring lanes read neighbouring memory.

This is sliced ELLPACK (Monakov, Lokhmotov and Avetisyan, 2010). A slice holds `height`
rows, padded with zeros to its longest. Where all rows of a slice lie on the diagonals of
that longest row, as in a block of hexahedra, the slice is banded: it stores one column for
each diagonal, and reads `x` contiguously.
"""

from dataclasses import dataclass

import numpy as np

from ..matrix.halo import Halo
from ..runtime.inputs import Indices
from .builder import Array

HEADER = 4  # words for each slice: first row, first value, first column, 2 * width + banded


def padded(size: int, height: int) -> int:
    return -(-size // height) * height


def first_ghost(size: int, height: int) -> int:
    """Where a vector's ghosts lie: after its padding, and one slice of zeros."""
    return padded(size, height) + height


@dataclass(frozen=True, eq=False)
class Layout:
    n_rows: int
    n_entries: int  # off-diagonal, without padding
    height: int
    n_values: int  # with the diagonal and the padding
    widest: int  # of the slices
    pattern: Array  # the slices' headers, then their columns
    halo: Halo
    n_interior: int  # slices, first among the headers, that may run before the ghosts arrive

    @property
    def n_slices(self) -> int:
        return -(-self.n_rows // self.height)

    @property
    def widths(self) -> Indices:
        words: Indices = np.asarray(self.pattern)
        return words[3 : HEADER * self.n_slices : HEADER] >> np.uint32(1)
