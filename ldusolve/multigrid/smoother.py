"""The smoothers, each with as many sweeps after the coarse correction as before."""

from ..matrix.skew import Transport
from ..program.operands import Vector
from ..program.operations import Pivot, Sweep, Weigh
from ..program.recorder import Recorder
from .level import Iterate, Level, Smoother, Transfer

_DAMPING = 0.6  # makes Jacobi's weight 5/6 in a balanced row


class DampedJacobi(Smoother):
    def __init__(self, level: Level, transport: Transport, weight: Vector | None = None) -> None:
        """`weight` is another smoother's, which refreshes it."""
        self._level, self._transport = level, transport
        self._sweeps = 1 if transport is Transport.DIFFUSION else 2
        self._weight, self._owns_weight = weight or level.vector(), weight is None

    def refresh(self, k: Recorder) -> None:
        if self._owns_weight:
            k.emit(Weigh(self._weight, self._level.matrix, _DAMPING))

    def transposed(self, level: Level) -> Smoother:
        return DampedJacobi(level, self._transport, self._weight)

    def start(self, k: Recorder, b: Vector) -> None:
        k.assign(self._level.x, b, weight=self._weight)

    def restrict(self, k: Recorder, transfer: Transfer, b: Vector, residual: Vector) -> None:
        transfer.restrict(k, b, residual, self._weight, self._level.x)

    def before(self, k: Recorder, b: Vector) -> Iterate:
        return self._sweep(k, (self._level.x, self._level.spare), b, self._sweeps - 1)

    def between(self, k: Recorder, iterate: Iterate, b: Vector) -> Iterate:
        return self._sweep(k, iterate, b, 2 * self._sweeps)

    def after(self, k: Recorder, out: Vector, iterate: Iterate, b: Vector) -> None:
        x, _ = self._sweep(k, iterate, b, self._sweeps - 1)
        self._sweep(k, (x, out), b, 1)

    def _sweep(self, k: Recorder, iterate: Iterate, b: Vector, times: int) -> Iterate:
        x, spare = iterate
        for _ in range(times):
            k.relax(spare, self._level.matrix, x, b, self._weight)
            x, spare = spare, x
        return x, spare


class BlockSweep(Smoother):
    """Block DILU, as Jacobi and Gauss-Seidel both diverge on coupled flows. See `Pivot`."""

    def __init__(self, level: Level, *, eliminates: bool = True, inflation: float = 1.0) -> None:
        self._level, matrix = level, level.matrix
        self._inverses = level.engine.vector(matrix.size * matrix.block_size, matrix.dtype)
        self._pivot = Pivot(self._inverses, matrix, eliminates, inflation=inflation)

    def refresh(self, k: Recorder) -> None:
        k.emit(self._pivot)

    def transposed(self, level: Level) -> Smoother:
        return BlockSweep(level, eliminates=self._pivot.eliminates, inflation=self._pivot.inflation)

    def start(self, k: Recorder, b: Vector) -> None:
        level = self._level
        k.emit(Sweep(level.x, level.matrix, self._inverses, b, level.spare))

    def restrict(self, k: Recorder, transfer: Transfer, b: Vector, residual: Vector) -> None:
        transfer.restrict(k, b, residual)
        self.start(k, b)

    def before(self, k: Recorder, b: Vector) -> Iterate:
        return self._level.x, self._level.spare

    def between(self, k: Recorder, iterate: Iterate, b: Vector) -> Iterate:
        for _ in range(2):
            self.after(k, iterate[0], iterate, b)
        return iterate

    def after(self, k: Recorder, out: Vector, iterate: Iterate, b: Vector) -> None:
        (x, spare), A = iterate, self._level.matrix
        k.residual(spare, A, x, b)
        k.emit(Sweep(out, A, self._inverses, spare, spare, x))
