"""Segmented sums of any length, and their transpose."""

from typing import NamedTuple

import numpy as np

from ..program.builder import Array
from ..program.engine import Engine
from ..program.layout import padded
from ..program.operands import Combination, Plan, Precision, Vector
from ..program.operations import Gather, Share
from ..program.recorder import Recorder
from ..runtime.inputs import Indices
from ..runtime.jit import Ranged

_LONGEST = 64  # terms for one thread; a longer segment is summed in stages


class Segments(NamedTuple):
    """Segment i is `indices[offsets[i]:offsets[i + 1]]`."""

    offsets: Array
    indices: Array
    longest: int

    @classmethod
    def of(cls, offsets: Indices, indices: Indices) -> "Segments":
        return cls(offsets, indices, int(np.diff(offsets).max(initial=0)))

    @property
    def size(self) -> int:
        return len(self.offsets) - 1


class Summation:
    """`out[i] = Σ ±source[segment i]`, in a fixed order.

    If `shared`, every rank holds all of `out`, and their sums add up. Each index stands for
    `width` values.
    """

    def __init__(
        self,
        engine: Engine,
        segments: Segments,
        n_sources: int,
        dtype: Precision,
        *,
        shared: bool = False,
        width: int = 1,
    ) -> None:
        self._shared, self._width = shared, width
        self._stages: list[tuple[Plan, Vector]] = []
        while segments.longest > _LONGEST:
            parts, segments = _cut(engine, segments)
            self._stages.append(
                (_sliced(engine, parts, n_sources), engine.vector(width * parts.size, dtype))
            )
            n_sources = parts.size
        self._plan = _sliced(engine, segments, n_sources)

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
            k.emit(Gather(parts, plan, source, width=self._width))
            source = parts
        if not self._shared:
            k.emit(Gather(out, self._plan, source, weight, weighted, self._width))
            return
        k.emit(Gather(out, self._plan, source, width=self._width))
        k.emit(Share(out))
        if weighted:
            k.assign(weighted, out, weight)


class Prolongation:
    """`out[i] += value[parents[i]]`, unless the parent is NOWHERE. Ghosts may follow the `size`."""

    def __init__(
        self, engine: Engine, parents: Array, size: int, n_sources: int, width: int = 1
    ) -> None:
        self._width = width
        builder, zero = engine.builder(size, size, 0), padded(n_sources, engine.height)
        indices = builder.empty(count := padded(size, engine.height))
        builder.run(_pad_parents, count, size, zero, parents, indices, rows=count // 8 + 1)
        self._parents = engine.constant(indices)

    def apply(self, k: Recorder, out: Vector, value: Combination) -> None:
        k.prolong(out, self._parents, value, self._width)


def _cut(engine: Engine, segments: Segments) -> tuple[Segments, Segments]:
    """Short parts of the segments, and the segments of those parts."""
    count, (offsets, indices, longest) = segments.size, segments
    builder = engine.builder(len(indices), len(indices), longest // _LONGEST)
    offsets, counts = builder.hold(offsets), builder.empty(count)
    builder.run(_count_parts, count, _LONGEST, offsets, counts)
    (parts,) = builder.scan(counts)
    cuts, numbers = builder.full(parts.total + 1, len(indices)), builder.empty(parts.total)
    builder.run(_cut_parts, count, _LONGEST, offsets, parts.offsets, cuts, numbers)
    return Segments(cuts, indices, _LONGEST), Segments(parts.offsets, numbers, parts.longest)


def _sliced(engine: Engine, segments: Segments, n_sources: int) -> Plan:
    height, count, terms = engine.height, segments.size, len(segments.indices)
    builder = engine.builder(terms, terms, height + segments.longest)
    offsets, sizes = builder.hold(segments.offsets), builder.empty(-(-count // height))
    builder.run(_measure_segments, len(sizes), count, height, offsets, sizes, rows=count)
    (slices,) = builder.scan(sizes)
    sliced, zero = builder.empty(slices.total), padded(n_sources, height)
    arrays = offsets, segments.indices, slices.offsets, sliced
    builder.run(_interleave, height * len(sizes), count, height, zero, *arrays, rows=terms // 4 + 1)
    return Plan(engine.constant(slices.offsets), engine.constant(sliced))


@Ranged
def _pad_parents(
    first: int, last: int, size: int, zero: int, parents: Indices, indices: Indices
) -> None:
    for cell in range(np.uint64(first), np.uint64(last)):
        indices[cell] = min(parents[cell], zero) if cell < size else zero


@Ranged
def _count_parts(first: int, last: int, longest: int, offsets: Indices, counts: Indices) -> None:
    for i in range(first, last):
        counts[i] = (offsets[i + 1] + longest - 1 - offsets[i]) // longest


@Ranged
def _cut_parts(
    first: int, last: int, longest: int, offsets: Indices, firsts: Indices, cuts: Indices,
    numbers: Indices,
) -> None:  # fmt: skip
    for i in range(first, last):
        for part in range(firsts[i], firsts[i + 1]):
            cuts[part], numbers[part] = offsets[i] + longest * np.int64(part - firsts[i]), part


@Ranged
def _measure_segments(
    first: int, last: int, size: int, height: int, offsets: Indices, sizes: Indices
) -> None:
    for index in range(first, last):
        width = np.uint32(0)
        for i in range(np.uint64(index * height), np.uint64(min((index + 1) * height, size))):
            width = max(width, np.uint32(offsets[i + np.uint64(1)] - offsets[i]))
        sizes[index] = width * height


@Ranged
def _interleave(
    first: int, last: int, size: int, height: int, zero: int, offsets: Indices, indices: Indices,
    starts: Indices, sliced: Indices,
) -> None:  # fmt: skip
    index, lane = divmod(first, height)
    for i in range(first, last):
        k, end = np.int64(offsets[min(i, size)]), np.int64(offsets[min(i + 1, size)])
        place = starts[index] + lane
        while place < starts[index + 1]:  # as many turns as the last lane had, which a CPU foresees
            term = indices[np.uint64(k if k < end else 0)]
            sliced[np.uint64(place)] = term if k < end else zero
            place, k = place + height, k + 1
        index, lane = (index + 1, 0) if lane + 1 == height else (index, lane + 1)
