"""A matrix lies in slices of rows, so that neighbouring lanes read neighbouring memory.

This is sliced ELLPACK (Monakov, Lokhmotov and Avetisyan, 2010). A slice holds `height`
rows, padded with zeros to its longest. Where all rows of a slice lie on the diagonals of
that longest row, as in a block of hexahedra, the slice is banded: it stores one column for
each diagonal, and reads `x` contiguously.

A matrix with blocks lies in the order of its sweeps instead. Each cell has a header, and each block
one column: the place of that cell's first unknown in a vector. The diagonal blocks come first, by
cell. Then come all blocks that lead to an earlier cell, those to a later one, and those to a ghost,
so that each half of a sweep streams only its own. A block lies by columns.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ..matrix.halo import Halo
from ..runtime.inputs import Indices
from .builder import Array

HEADER = 4  # words for each slice: first row, first value, first column, 2 * width + banded
CELL, EARLIER, LATER, OUTER = range(HEADER)  # with blocks: the next header ends those three runs


def padded(size: int, height: int) -> int:
    return -(-size // height) * height


def first_ghost(size: int, height: int) -> int:
    """Where a vector's ghosts lie: after its padding, and one slice of zeros."""
    return padded(size, height) + height


class Stages(NamedTuple):
    """The steps of a sweep, within each of which no run of cells waits for another."""

    offsets: list[int]  # of the runs
    runs: Indices | None  # a first header and an end for each. By default, one header each
    cells: list[int]  # in each stage, or 0 where its runs must follow each other


_NO_STAGES = Stages([0], None, [])


@dataclass(frozen=True, eq=False)
class Layout:
    """With blocks, its rows are cells, its values are blocks, and a slice is one cell."""

    n_rows: int
    n_entries: int  # off-diagonal, without padding
    height: int
    n_values: int  # with the diagonal and the padding
    widest: int  # of the slices
    pattern: Array  # the slices' headers, then their columns
    halo: Halo  # of the unknowns
    n_interior: int  # slices, first among the headers, that may run before the ghosts arrive
    block_size: int = 1
    stages: Stages = _NO_STAGES

    @property
    def columns_at(self) -> int:
        """With blocks, where block 0 would have its column among the words."""
        return HEADER * (self.n_rows + 1) - self.n_rows

    @property
    def mirrors_at(self) -> int:
        """Likewise for the block that faces one which leads to an earlier cell."""
        return self.columns_at + self.n_entries

    @property
    def n_slices(self) -> int:
        return -(-self.n_rows // self.height)

    @property
    def widths(self) -> Indices:
        words: Indices = np.asarray(self.pattern)
        return words[3 : HEADER * self.n_slices : HEADER] >> np.uint32(1)
