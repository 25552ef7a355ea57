"""Segmented sums of any length."""

import numpy as np

from ..inputs import Indices
from .engine import Engine
from .operations import Gather, Plan, Precision, Vector
from .recorder import Recorder

_LONGEST = 256  # terms for one thread; a longer segment is summed in stages


class Summation:
    """`out[i] = Σ ±source[indices[offsets[i]:offsets[i + 1]]]`, in a fixed order."""

    def __init__(
        self, engine: Engine, offsets: Indices, indices: Indices, dtype: Precision
    ) -> None:
        self._stages: list[tuple[Plan, Vector]] = []
        while (lengths := np.diff(offsets)).max(initial=0) > _LONGEST:
            parts = -(-lengths.astype(np.int64) // _LONGEST)
            firsts = np.append(0, np.cumsum(parts))
            numbers = np.arange(firsts[-1])
            starts = np.repeat(offsets[:-1] - _LONGEST * firsts[:-1], parts) + _LONGEST * numbers
            cuts = np.append(starts, offsets[-1]).astype(np.uint32)
            plan = Plan(engine.constant(cuts), engine.constant(indices))
            self._stages.append((plan, engine.vector(len(numbers), dtype)))
            offsets, indices = firsts.astype(np.uint32), numbers.astype(np.uint32)
        self._plan = Plan(engine.constant(offsets), engine.constant(indices))

    def apply(
        self,
        k: Recorder,
        out: Vector,
        source: Vector,
        weight: Vector | None = None,
        weighted: Vector | None = None,
    ) -> None:
        """Record the sums, and `weighted = weight * out` if asked for."""
        for plan, parts in self._stages:
            k.emit(Gather(parts, plan, source))
            source = parts
        k.emit(Gather(out, self._plan, source, weight, weighted))
