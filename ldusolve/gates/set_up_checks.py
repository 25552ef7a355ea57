"""Checks of the set-up: each kernel against one host thread, and the levels against SciPy."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from ..backends import Backend, open_engine
from ..matrix.ldu import LduMatrix
from ..matrix.snapshot import RowScanner
from ..multigrid.coarsening import coarsen
from ..multigrid.graph import graph_of
from ..multigrid.transfer import PiecewiseConstant
from ..program.builder import Array, Builder, Scan
from ..program.engine import Engine
from ..runtime.inputs import NOWHERE
from ..runtime.jit import Ranged
from ..runtime.team import Team
from ..storage.slices import lay_out
from ..storage.stored import NarrowCopy, store
from .checks import Outcome

_DEVICE_ROWS = 100_000  # for which an engine chooses its own builder
_COARSE = Outcome("set-up: coarse matrices", np.float32, True, [0], [0], 1)


class _Witness(Builder):
    """Runs each kernel on a builder, and from the same inputs on one thread of the host."""

    def __init__(self, builder: Builder, outcomes: list[Outcome]) -> None:
        super().__init__(Team())
        self._builder, self._outcomes = builder, outcomes

    def empty(self, size: int, dtype: type[np.number] = np.uint32) -> Array:
        return np.zeros(size, dtype)

    def run(self, kernel: Ranged, count: int, *args: Any, rows: int = 0) -> None:
        theirs = [
            self._builder.hold(np.array(each)) if hasattr(each, "__len__") else each
            for each in args
        ]
        self._builder.run(kernel, count, *theirs, rows=rows)
        super().run(kernel, count, *args)
        for own, other in zip(args, theirs, strict=True):
            if hasattr(own, "__len__"):
                self._hear(kernel.name, np.asarray(other), np.array(own))

    def scan(self, *lengths: Array) -> list[Scan]:
        for each, (offsets, *sizes) in zip(lengths, self._builder.scan(*lengths), strict=True):
            expected = np.r_[0, np.cumsum(each), each.sum(), each.max(initial=0)]
            self._hear("scan", np.r_[np.asarray(offsets), sizes].astype(np.uint32), expected)
        return super().scan(*lengths)

    def _hear(self, name: str, value: Array, expected: Array) -> None:
        # Floats are sums over a row of the matrix, which is scaled to order one.
        is_float = value.dtype.kind == "f"
        scale = np.maximum(abs(expected), 1) if is_float else 1
        self._outcomes.append(
            Outcome(f"set-up: {name}", value.dtype.type, False, value, expected, scale)
        )


def set_up_check(backend: Backend, A: LduMatrix) -> Iterator[Outcome]:
    engine, outcomes = open_engine(backend), list[Outcome]()
    if backend.name != "serial":
        choose = engine.builder

        def witnessed(rows: int, entries: int, turns: int) -> Builder:
            return _Witness(choose(max(rows, _DEVICE_ROWS), entries, turns), outcomes)

        engine.builder = witnessed  # type: ignore[method-assign]
    # A topology of its own holds no layout yet.
    yield from _galerkin(engine, LduMatrix(A.owner, A.neighbour, A.diag, A.upper, A.lower))
    yield from outcomes
    if not engine.queues:
        return
    # Once more, with arrays that stay on the device. There a wrong index would size the next
    # array, so kernels that are known to be wrong don't get to run.
    if all(np.array_equal(o.value, o.expected) for o in outcomes if o.dtype is np.uint32):
        yield from _galerkin(open_engine(backend), A)
    else:
        yield _COARSE._replace(value=[np.inf])


def _galerkin(engine: Engine, A: LduMatrix) -> Iterator[Outcome]:
    """How far each coarse matrix is from `PᵀAP`, for the aggregates that this engine found."""
    stored, snapshot = store(engine, A), RowScanner(A.topology, engine.team).scan(A)
    stored.load(snapshot, snapshot.scale)
    (narrow := NarrowCopy(stored)).load(snapshot)
    graph, placed = graph_of(stored)
    M: Any = A.to_scipy() * snapshot.scale
    matrix, terms, largest = narrow.matrix, abs(M), 0.0
    for aggregates, pattern, halo in coarsen(graph, engine, symmetric=True):
        fine, placed = placed, lay_out(pattern, halo, engine)
        above, matrix = matrix, engine.matrix(placed.layout, np.float32)
        product = PiecewiseConstant(engine, fine, placed, aggregates).product
        engine.run(engine.record(partial(product.apply, out=matrix.values, source=above.values)))

        parents, n, values = (
            np.asarray(aggregates.parents),
            halo.n_cells,
            engine.read(matrix.values),
        )
        cells = np.flatnonzero(parents != NOWHERE)
        P = csr_array((np.ones(len(cells)), (cells, parents[cells])), (len(parents), n))
        M, terms, x = P.T @ M @ P, P.T @ terms @ P, np.random.default_rng(0).uniform(1, 2, n)
        rows = map(np.asarray, (pattern.columns, pattern.offsets))
        links = csr_array((values[np.asarray(placed.places)], *rows), (n, n))
        y = (values[:n] - links.sum(axis=1)) * x + links @ x
        largest = max(largest, np.max(abs(y - M @ x) / (terms @ x)))
    yield _COARSE._replace(value=[largest])
