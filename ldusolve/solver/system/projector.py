"""Takes from vectors on an engine what floating regions cannot use."""

from dataclasses import replace

import numpy as np

from ...matrix.modes import Modes
from ...matrix.pattern import group
from ...matrix.regions import Regions
from ...program.engine import Engine
from ...program.operands import Vector
from ...program.recorder import Recorder
from ...storage.summation import Prolongation, Segments, Summation


class Projector:
    def __init__(self, engine: Engine, regions: Regions) -> None:
        labels, count, shared = regions.labels, len(regions.sizes), regions.halo.is_split
        members = Segments.of(*group(labels, count))
        self._sum = Summation(engine, members, len(labels), engine.dtype, shared=shared)
        self._engine, self._spread = engine, Prolongation(engine, labels, len(labels), count)
        self._sums, self._means, self._shares = (engine.vector(count) for _ in range(3))
        engine.write(self._shares, 1 / regions.sizes)
        self._of_x = Projector(engine, regions.unknowns) if regions.unknowns else None
        sizes = () if regions.is_even else (*[len(labels)] * 3, count)
        self._weighted = [engine.vector(size) for size in sizes]

    def follow(self, regions: Regions) -> None:
        """Take the present weights of matching regions.

        What is left of a residual's imbalance is rounding, so it goes to the rows that made it.
        """
        if regions.is_even:
            return
        weights = np.ones(len(regions.labels)) if regions.weights is None else regions.weights
        direction = weights if regions.rows is None else np.copysign(regions.rows, weights)
        shares = 1 / regions.sums(np.multiply(weights, direction))
        for vector, values in zip(self._weighted[1:], (weights, direction, shares), strict=True):
            self._engine.write(vector, values)

    def remove_means(self, k: Recorder, vector: Vector) -> None:
        (self._of_x or self)._centre(k, vector)

    def _centre(self, k: Recorder, vector: Vector) -> None:
        self._sum.apply(k, self._sums, vector, self._shares, self._means)
        self._spread.apply(k, vector, -1.0 * self._means)

    def remove_imbalance(self, k: Recorder, residual: Vector) -> None:
        if not self._weighted:
            self._centre(k, residual)
            return
        self._remove(k, residual, *self._weighted)

    def _remove(
        self, k: Recorder, vector: Vector, part: Vector, weights: Vector, direction: Vector,
        shares: Vector,
    ) -> None:  # fmt: skip
        """In each region, `vector −= direction (share weights·vector)`."""
        k.assign(part, vector, weight=weights)
        self._sum.apply(k, self._sums, part, shares, self._means)
        k.clear(part)
        self._spread.apply(k, part, 1.0 * self._means)
        k.assign(part, part, weight=direction)
        k.assign(vector, vector - part)


class ModeProjector(Projector):
    def __init__(self, engine: Engine, modes: Regions) -> None:
        super().__init__(engine, replace(modes, rows=None))
        engine.write(self._shares, np.ones(len(modes.sizes)))
        self._part, *self._basis = (
            engine.vector(len(modes.labels)) for _ in range(1 + len(modes.directions))
        )

    def follow(self, regions: Regions) -> None:
        for vector, values in zip(self._basis, regions.directions, strict=True):
            self._engine.write(vector, values)

    def remove_means(self, k: Recorder, vector: Vector) -> None:
        for each in self._basis:
            self._remove(k, vector, self._part, each, each, self._shares)

    def remove_imbalance(self, k: Recorder, residual: Vector) -> None:
        self.remove_means(k, residual)


def projector_for(engine: Engine, regions: Regions) -> Projector:
    return (ModeProjector if isinstance(regions, Modes) else Projector)(engine, regions)
