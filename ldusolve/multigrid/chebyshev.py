"""Chebyshev smoothing, as Jacobi steps whose weights are the inverses of the polynomial's roots."""

from __future__ import annotations

import math

import numpy as np

from ..program.operands import Vector
from ..program.operations import Pivot, Sweep, Weigh
from ..program.recorder import Recorder, Scalar
from .level import Iterate, Level, Smoother, Transfer

_LANCZOS_STEPS = 8
_LOWEST = 0.3  # over the degree: the share of the largest eigenvalue from which it damps


class Chebyshev(Smoother):
    """With blocks, it inverts those of the diagonal."""

    def __init__(
        self, level: Level, degree: int, probe: Vector, measured: Chebyshev | None = None
    ) -> None:
        """`probe` has a share of every eigenvector. `measured` is another, with this spectrum."""
        self._level, self._probe, self._measured, A = level, probe, measured, level.matrix
        self.weights = [level.engine.vector(A.size * A.block_size, A.dtype) for _ in range(degree)]
        self._vectors = [] if measured else [level.vector() for _ in range(2)]
        low = _LOWEST / degree
        angles = (math.pi * (step + 0.5) / degree for step in range(degree))
        self.factors = [
            float(np.float32(2 / (1 + low + (1 - low) * math.cos(each)))) for each in angles
        ]

    def refresh(self, k: Recorder) -> None:
        self._weigh_all(k)

    def _weigh_all(self, k: Recorder) -> Scalar:
        """Returns the inverse of the largest eigenvalue."""
        A, first, measured = self._level.matrix, self.weights[0], self._measured
        k.emit(Weigh(first, A) if A.block_size == 1 else Pivot(first, A, False, False))
        inverse = measured._weigh_all(k) if measured else k.one / self._largest_eigenvalue(k)
        k.assign(first, inverse * first)
        for weight, factor in reversed(list(zip(self.weights, self.factors, strict=True))):
            k.assign(weight, factor * first)
        return inverse

    def _largest_eigenvalue(self, k: Recorder) -> Scalar:
        """That of `D⁻¹A`, by Gershgorin's bound for the Lanczos matrix of a few steps of CG.

        Unlike a Ritz value, it errs on the high side, which keeps the smoother convergent.
        """
        level, (r, p) = self._level, self._vectors
        bound = carried = above = diagonal = rho = ratio = k.zero
        k.assign(r, self._probe)
        k.clear(p)
        for step in range(_LANCZOS_STEPS + 1):
            self._weigh(k, z := level.x, r, self.weights[0])
            last, rho = rho, k.dot(z, r)
            beta = rho / last
            below, carried = (beta * beta).sqrt().sqrt() * ratio, beta * ratio
            bound, above = _larger(k, bound, above + diagonal + below), below
            if step < _LANCZOS_STEPS:
                k.assign(p, z + beta * p)
                k.apply(q := level.spare, level.matrix, p)
                ratio = k.dot(p, q) / rho
                diagonal = ratio + carried
                k.assign(r, r - (k.one / ratio) * q)
        return bound

    def transposed(self, level: Level) -> Smoother:
        return Chebyshev(level, len(self.weights), self._probe, self)

    def _weigh(self, k: Recorder, out: Vector, b: Vector, weight: Vector) -> None:
        A = self._level.matrix
        if A.block_size == 1:
            k.assign(out, b, weight=weight)
        else:
            k.emit(Sweep(out, A, weight, b, self._level.spare, eliminates=False))

    def start(self, k: Recorder, b: Vector) -> None:
        self._weigh(k, self._level.x, b, self.weights[0])

    def restrict(self, k: Recorder, transfer: Transfer, b: Vector, residual: Vector) -> None:
        transfer.restrict(k, b, residual)
        self.start(k, b)

    def before(self, k: Recorder, b: Vector) -> Iterate:
        return self._steps(k, (self._level.x, self._level.spare), b, self.weights[1:])

    def between(self, k: Recorder, iterate: Iterate, b: Vector) -> Iterate:
        return self._steps(k, iterate, b, 2 * self.weights)

    def after(self, k: Recorder, out: Vector, iterate: Iterate, b: Vector) -> None:
        iterate = self._steps(k, iterate, b, self.weights[:0:-1])
        self._steps(k, iterate, b, self.weights[:1], out)

    def _steps(
        self, k: Recorder, iterate: Iterate, b: Vector, weights: list[Vector],
        out: Vector | None = None,
    ) -> Iterate:  # fmt: skip
        (x, spare), A = iterate, self._level.matrix
        for weight in weights:
            if A.block_size == 1:
                k.relax(out or spare, A, x, b, weight)
                x, spare = spare, x
            else:
                k.residual(spare, A, x, b)
                k.emit(Sweep(out or x, A, weight, spare, spare, x, eliminates=False))
        return x, spare


def _larger(k: Recorder, a: Scalar, b: Scalar) -> Scalar:
    return (a + b + ((a - b) * (a - b)).sqrt()) / (k.one + k.one)
