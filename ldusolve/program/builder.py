"""Runs the kernels of a set-up, which turn one array of indices into the next.

A set-up is written once, as calls of `Ranged` kernels. This builder runs them on the host.
A GPU's runs their namesakes in kernels/set_up. Each takes its inputs from wherever they lie, and
writes only to arrays of its own. `np.asarray` brings a finished array to the host.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..runtime.arrays import running_totals
from ..runtime.inputs import Indices, require_size
from ..runtime.jit import Ranged
from ..runtime.team import Team

Array: TypeAlias = Any  # NumPy's, or a device's with a length and a dtype


class Scan(NamedTuple):
    """Where each item starts, if items of given lengths lie end to end."""

    offsets: Array  # and the total after them
    total: int
    longest: int


class Builder:
    is_host = True

    def __init__(self, team: Team) -> None:
        self.team = team

    def empty(self, size: int, dtype: type[np.number] = np.uint32) -> Array:
        return np.empty(size, dtype)

    def full(self, size: int, value: int) -> Array:
        self.run(_fill, size, value, array := self.empty(size), rows=size // 8 + 1)
        return array

    def hold(self, array: Array) -> Array:
        """The array, where this builder's kernels read it."""
        return np.asarray(array)

    def run(self, kernel: Ranged, count: int, *args: Any, rows: int = 0) -> None:
        """Call the kernel on `count` items, which cover `rows` rows. Arguments keep their order."""
        held = (np.asarray(each) if hasattr(each, "__len__") else each for each in args)
        self.team.run(kernel, count, *held, rows=rows)

    def scan(self, *lengths: Array) -> list[Scan]:
        """Up to three arrays of one length. It waits for their totals, which must fit an index."""
        scans = [Scan(*running_totals(self.team, np.asarray(each))) for each in lengths]
        require_size(max(scan.total for scan in scans))
        return scans


@Ranged
def _fill(first: int, last: int, value: int, out: Indices) -> None:
    part = out[first:last]
    for i in range(len(part)):
        part[i] = value
