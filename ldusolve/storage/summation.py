"""Segmented sums of any length, and their transpose."""

import numpy as np
from numpy.typing import NDArray

from ..program.engine import Engine
from ..program.layout import padded
from ..program.operations import Combination, Gather, Plan, Precision, Share, Vector
from ..program.recorder import Recorder
from ..runtime.inputs import Indices, require_size
from ..runtime.jit import Ranged

_LONGEST = 64  # terms for one thread; a longer segment is summed in stages


class Summation:
    """`out[i] = Σ ±source[indices[offsets[i]:offsets[i + 1]]]`, in a fixed order.

    If `shared`, every rank holds all of `out`, and their sums add up.
    """

    def __init__(
        self,
        engine: Engine,
        offsets: Indices,
        indices: Indices,
        n_sources: int,
        dtype: Precision,
        *,
        shared: bool = False,
    ) -> None:
        self._shared = shared
        self._stages: list[tuple[Plan, Vector]] = []
        while (lengths := np.diff(offsets)).max(initial=0) > _LONGEST:
            parts = -(-lengths.astype(np.int64) // _LONGEST)
            firsts = np.append(0, np.cumsum(parts))
            numbers = np.arange(firsts[-1])
            starts = np.repeat(offsets[:-1] - _LONGEST * firsts[:-1], parts) + _LONGEST * numbers
            cuts = np.append(starts, offsets[-1]).astype(np.uint32)
            plan = _sliced(engine, cuts, indices, n_sources)
            n_sources = len(numbers)
            self._stages.append((plan, engine.vector(n_sources, dtype)))
            offsets, indices = firsts.astype(np.uint32), numbers.astype(np.uint32)
        self._plan = _sliced(engine, offsets, indices, n_sources)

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
        if not self._shared:
            k.emit(Gather(out, self._plan, source, weight, weighted))
            return
        k.emit(Gather(out, self._plan, source))
        k.emit(Share(out))
        if weighted:
            k.assign(weighted, out, weight)


class Prolongation:
    """`out[i] += value[parents[i]]`, unless the parent is NOWHERE."""

    def __init__(self, engine: Engine, parents: Indices, n_sources: int) -> None:
        zero = padded(n_sources, engine.height)
        indices = np.full(padded(len(parents), engine.height), zero, np.uint32)
        np.minimum(parents, zero, out=indices[: len(parents)])
        self._parents = engine.constant(indices)

    def apply(self, k: Recorder, out: Vector, value: Combination) -> None:
        k.prolong(out, self._parents, value)


def _sliced(engine: Engine, offsets: Indices, indices: Indices, n_sources: int) -> Plan:
    height, count = engine.height, len(offsets) - 1
    starts = np.zeros(padded(count, height) // height + 1, np.int64)
    engine.team.run(_measure, len(starts) - 1, offsets, height, starts[1:], rows=count)
    require_size(np.cumsum(starts, out=starts)[-1])
    sliced = np.empty(starts[-1], np.uint32)
    arguments = offsets, indices, height, padded(n_sources, height), starts, sliced
    engine.team.run(_interleave, len(starts) - 1, *arguments, rows=count)
    return Plan(engine.constant(starts.astype(np.uint32)), engine.constant(sliced))


@Ranged
def _measure(
    first: int, last: int, offsets: Indices, height: int, sizes: NDArray[np.int64]
) -> None:
    for index in range(first, last):
        width = 0
        for i in range(index * height, min((index + 1) * height, len(offsets) - 1)):
            width = max(width, int(offsets[i + 1]) - int(offsets[i]))
        sizes[index] = width * height


@Ranged
def _interleave(
    first: int,
    last: int,
    offsets: Indices,
    indices: Indices,
    height: int,
    zero: int,
    starts: NDArray[np.int64],
    sliced: Indices,
) -> None:
    for place in range(starts[first], starts[last]):
        sliced[np.uint64(place)] = zero
    for index in range(first, last):
        for i in range(index * height, min((index + 1) * height, len(offsets) - 1)):
            place = starts[index] + i - index * height
            for k in range(offsets[i], offsets[i + 1]):
                sliced[np.uint64(place)] = indices[k]
                place += height
