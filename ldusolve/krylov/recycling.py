"""Improves a guess from the corrections of the last solves (Fischer, 1998).

Time steps resemble each other, so the next correction lies near the span of the last few, `D`. The
Galerkin step `Dc`, with `DᵀAD c = Dᵀr`, is the best in that span for a definite matrix.
"""

import math
from functools import partial

import numpy as np

from ..matrix.halo import Halo
from ..program.engine import Program
from ..program.operands import Combination, Vector
from ..program.operator import Operator
from ..program.recorder import Recorder
from ..runtime.inputs import Floats

MAX_RECYCLE = 32  # its Gram matrix must fit an engine's registers

_DEPENDENT = 1e-10  # of the largest singular value: a direction below it is rounding
_SAVED = 0.3  # of a solve's iterations, in typical runs
_COST = 1.5, 25_000  # iterations for the step's kernels, and cells whose iteration its Python takes


class Recycler:
    """A solve calls `begin`, perhaps `propose`, and then `remember`."""

    def __init__(
        self, A: Operator, x: Vector, r: Vector, correction: Vector, halo: Halo, count: int,
        *, adaptive: bool,
    ) -> None:  # fmt: skip
        """It follows `x`, and turns `r` into `correction`. If `adaptive`, only where that pays."""
        self._A, self._x, self._r, self._correction, self._halo = A, x, r, correction, halo
        self._engine = engine = A.engine
        self._start, *self._corrections = (engine.vector_like(x) for _ in range(count + 1))
        self._products = engine.variables(count * (count + 1))  # Dᵀr, then DᵀAD by columns
        self._factors = engine.variables(count)
        self._gram = np.zeros((count, count))
        self._outdated: set[int] = set()  # columns of that
        self._remembered, self._symmetric = 0, True
        self._adaptive, self._usual = adaptive, 0.0  # iterations that a solve would take unaided
        self._programs: dict[tuple[object, ...], Program] = {}

    @property
    def is_active(self) -> bool:
        halo = self._halo
        cost = _COST[0] + _COST[1] * halo.ranks.size / max(halo.total, 1)
        return not self._adaptive or _SAVED * self._usual >= cost

    def refresh(self, *, symmetric: bool) -> None:
        """Follow a changed matrix."""
        self._symmetric = symmetric
        self._outdate_all()

    def _outdate_all(self) -> None:
        self._outdated = set(range(min(self._remembered, len(self._corrections))))

    def begin(self) -> None:
        self._run("_begin")

    def propose(self) -> bool:
        """Turn `r` into a `correction`. Returns whether there is one."""
        if not self._remembered:
            return False
        engine, count = self._engine, len(self._corrections)
        for column in sorted(self._outdated):
            self._run("_multiply", column)
        self._run("_project")
        right, *columns = engine.get(self._products).reshape(-1, count)
        for column in sorted(self._outdated):
            self._gram[:, column] = columns[column]
            if self._symmetric:
                self._gram[column] = columns[column]
        self._outdated.clear()
        if not np.isfinite([right, *self._gram]).all():
            return False
        engine.set(self._factors, _least_squares(self._gram, right))
        self._run("_combine")
        return True

    def remember(self) -> None:
        """Keep all that `x` has moved since `begin`, in place of the oldest."""
        column = self._remembered % len(self._corrections)
        self._outdated.add(column)
        self._run("_remember", column)
        self._remembered += 1
        if not self._symmetric:  # then a column does not give its row
            self._outdate_all()

    def observe(self, iterations: int, reduction: float, by_iterating: float) -> None:
        """Hear by what factor a solve reduced the residual: in all, and after any recycling."""
        unaided = iterations * (math.log(max(reduction, 2)) / math.log(max(by_iterating, 2)))
        self._usual += (unaided - self._usual) / 4

    def _run(self, name: str, *arguments: int) -> None:
        engine, key = self._engine, (name, *arguments)
        if key not in self._programs:
            self._programs[key] = engine.record(partial(getattr(self, name), *arguments))
        engine.run(self._programs[key])

    def _begin(self, k: Recorder) -> None:
        k.assign(self._start, self._x)

    def _multiply(self, column: int, k: Recorder) -> None:
        product = self._correction
        self._A.apply(k, product, self._corrections[column])
        self._store_dots(k, product, 1 + column)

    def _project(self, k: Recorder) -> None:
        self._store_dots(k, self._r, 0)

    def _store_dots(self, k: Recorder, vector: Vector, row: int) -> None:
        for place, each in enumerate(self._corrections, row * len(self._corrections)):
            k.store(self._products[place], k.dot(vector, each))

    def _combine(self, k: Recorder) -> None:
        steps = (k.load(self._factors[i]) * each for i, each in enumerate(self._corrections))
        k.assign(self._correction, sum(steps, Combination(())))

    def _remember(self, column: int, k: Recorder) -> None:
        k.assign(self._corrections[column], self._x - self._start)


def _least_squares(gram: Floats, right: Floats) -> Floats:
    """Corrections differ in size, may repeat each other, and are zero until there are enough."""
    sizes = np.sqrt(np.abs(np.diag(gram)))
    sizes[sizes == 0] = np.inf
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = np.nan_to_num(gram / sizes / sizes[:, None])
        return np.asarray(np.linalg.lstsq(scaled, right / sizes, _DEPENDENT)[0] / sizes)
