"""Tells from their values which of a matrix's coefficients have changed."""

from enum import IntFlag

import numpy as np

from ..runtime.arrays import copy_changed
from ..runtime.inputs import Floats, frozen
from ..runtime.team import Team
from .ldu import LduMatrix, has_lower

_SAMPLES = 64
_PATIENCE = 8  # updates for which a copy is kept after the last sign of a repeat


class Changes(IntFlag):
    NONE, DIAGONAL, FACES, ALL = range(4)

    @classmethod
    def of(cls, diag: object, upper: object, lower: object = False) -> "Changes":
        return cls(cls.DIAGONAL * bool(diag) + cls.FACES * bool(upper or lower))


class ChangeDetector:
    """For the matrices on one topology. It may report a change where there was none."""

    def __init__(self, team: Team) -> None:
        self._team, self._is_mirrored = team, False
        self._watches = [_Watch(team) for _ in range(3)]

    def since_last(self, A: LduMatrix) -> Changes:
        arrays = [frozen(each) for each in (A.diag, A.upper, A.lower)[: 2 + has_lower(A)]]
        own = list(map(_Watch.has_changed, self._watches, map(np.ravel, arrays)))
        is_mirrored, self._is_mirrored = self._is_mirrored, not has_lower(A)
        own[1] |= is_mirrored != self._is_mirrored
        self._watches[2:] = [_Watch(self._team)] if self._is_mirrored else self._watches[2:]
        return Changes.of(*A.topology.halo.ranks.largest(*own))


class _Watch:
    """Only a whole copy proves a repeat, and it is kept only while a sample hints at some."""

    def __init__(self, team: Team) -> None:
        self._team, self._patience = team, 0
        self._sample: bytes | None = None
        self._copy: Floats | None = None

    def has_changed(self, array: Floats) -> bool:
        last, self._sample = self._sample, array[:: len(array) // _SAMPLES + 1].tobytes()
        self._patience = _PATIENCE if self._sample == last else self._patience - 1
        copy, self._copy = self._copy, None  # Ctrl-C must not leave half of one
        if self._patience <= 0:
            return True
        changed = copy is None or copy_changed(self._team, copy, array)
        self._copy = array.copy() if copy is None else copy
        return changed
