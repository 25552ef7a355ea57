"""The smoother: damped Jacobi, with as many sweeps after the coarse correction as before."""

from ..program.operations import Vector, Weigh
from ..program.recorder import Recorder
from .level import Level

_DAMPING = 0.6  # makes Jacobi's weight 5/6 in a balanced row
_SWEEPS = {True: 1, False: 2}  # for a symmetric matrix, and for another


def weigh(k: Recorder, level: Level) -> None:
    """Record the level's weights, from its present matrix."""
    k.emit(Weigh(level.weight, level.matrix, _DAMPING))


class Smoother:
    def __init__(self, *, symmetric: bool) -> None:
        self._sweeps = _SWEEPS[symmetric]

    def start(self, k: Recorder, level: Level, b: Vector) -> None:
        """The first sweep, from zero. On the way down, the restriction makes it instead."""
        k.assign(level.x, b, weight=level.weight)

    def before(self, k: Recorder, level: Level, b: Vector) -> tuple[Vector, Vector]:
        """The sweeps after the first. Returns the iterate, and the vector that is spare."""
        return _sweep(k, level, level.x, level.spare, b, self._sweeps - 1)

    def between(
        self, k: Recorder, level: Level, x: Vector, spare: Vector, b: Vector
    ) -> tuple[Vector, Vector]:
        """The sweeps after one coarse correction, and those before the next."""
        return _sweep(k, level, x, spare, b, 2 * self._sweeps)

    def after(
        self, k: Recorder, level: Level, out: Vector, x: Vector, spare: Vector, b: Vector
    ) -> None:
        x, _ = _sweep(k, level, x, spare, b, self._sweeps - 1)
        k.relax(out, level.matrix, x, b, level.weight)


def _sweep(
    k: Recorder, level: Level, x: Vector, spare: Vector, b: Vector, times: int
) -> tuple[Vector, Vector]:
    for _ in range(times):
        k.relax(spare, level.matrix, x, b, level.weight)
        x, spare = spare, x
    return x, spare
