"""Runs each graph kernel on a backend, beside the same formula in NumPy and SciPy."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra

from .. import graph
from ..backends import Backend
from ..graph.kernels import INFINITY, Fold
from ..matrix.ldu import LduMatrix
from ..runtime.inputs import Floats
from .checks import Outcome
from .samples import LONG_SIZE

_TYPES = np.float64, np.float32, np.uint32
_THRESHOLDS, _HIGH = np.array([-0.5, 0.1, 0.9]), 0.3


def _random(rng: np.random.Generator, size: int | tuple[int, int], dtype: Any) -> NDArray[Any]:
    if dtype is np.uint32:
        return rng.integers(0, 2**32, size, np.uint32)
    return rng.uniform(-1, 1, size).astype(dtype)


def _outcome(
    backend: Backend, name: str, given: Any, value: Any, expected: Any, scale: Any,
    multiplies: bool = False,
) -> Outcome:  # fmt: skip
    """Infinities must match too, so they become a number that nothing else is near."""
    dtype = np.float32 if given is np.float64 and backend.name == "gpu-f32" else given
    value, expected = (np.clip(np.asarray(each, float), -1e99, 1e99) for each in (value, expected))
    return Outcome(f"{name}, of {given.__name__}", dtype, multiplies, value, expected, scale)


def long_reduction_check(backend: Backend) -> Iterator[Outcome]:
    values = np.arange(LONG_SIZE, dtype=np.uint32)
    expected = LONG_SIZE * (LONG_SIZE - 1) // 2 % 2**32
    yield _outcome(
        backend, "reduce", np.uint32, graph.reduce(values, "sum", backend=backend), expected, 1
    )


class GraphBench:
    """The faces of one mesh as edges. A third of them leave node 0, so that it has a long row."""

    def __init__(self, backend: Backend, A: LduMatrix) -> None:
        self.backend, self.A, self.rng = backend, A, np.random.default_rng(0)
        self.source = np.where(np.arange(A.n_faces) % 3, A.owner, 0)
        self.rows = np.sort(self.source)
        self.offsets = np.searchsorted(self.rows, np.arange(A.n_cells + 1))

    def outcomes(self) -> Iterator[Outcome]:
        for dtype in _TYPES:
            yield from self.reduce(dtype)
            yield from self.segmented_reduce(dtype)
        yield from self.edge_softmax()
        yield from self.route()
        yield from self.minplus()
        yield from self.distance()

    def reduce(self, dtype: Any) -> Iterator[Outcome]:
        values = _random(self.rng, self.A.n_faces, dtype)
        for array in values, values[: len(values) // 4 * 4].reshape(-1, 4):
            columns = np.ascontiguousarray(array.T, dtype if dtype is np.uint32 else float)
            for fold in Fold:
                identity = fold.identity(array.dtype)
                expected = fold.ufunc.reduce(columns, -1, columns.dtype, initial=identity)
                op: Any = fold.name.lower()
                value = graph.reduce(array, op, backend=self.backend)
                scale = abs(columns).sum(axis=-1) if fold is Fold.SUM else abs(expected)
                yield _outcome(self.backend, "reduce", dtype, value, expected, scale)

    def _folded(self, fold: Fold, rows: NDArray[Any], terms: NDArray[Any]) -> NDArray[Any]:
        wide = np.dtype(np.float64 if terms.dtype.kind == "f" else np.uint32)
        result = np.full(self.A.n_cells, fold.identity(wide))
        fold.ufunc.at(result, rows, terms.astype(wide))
        return result

    def segmented_reduce(self, dtype: Any) -> Iterator[Outcome]:
        values, x = (_random(self.rng, n, dtype) for n in (self.A.n_faces, self.A.n_cells))
        across, indirect = x[self.A.neighbour], {"columns": self.A.neighbour, "x": x}
        cases: list[tuple[Fold, dict[str, Any], Any, Any]] = [
            (Fold.MAX, {}, values, abs(values)),
            (Fold.SUM, indirect, values * across, abs(values * across)),
            (Fold.MIN, indirect | {"combine": "add"}, values + across, abs(values) + abs(across)),
        ]
        for fold, options, terms, sizes in cases:
            op: Any = fold.name.lower()
            value = graph.segmented_reduce(
                self.offsets, values, op, backend=self.backend, **options
            )
            bound = self._folded(Fold.SUM if fold is Fold.SUM else Fold.MAX, self.rows, 1.0 * sizes)
            expected, scale = self._folded(fold, self.rows, terms), abs(bound.astype(float))
            yield _outcome(self.backend, "segmented_reduce", dtype, value, expected, scale)

    def edge_softmax(self) -> Iterator[Outcome]:
        """The energies lie where float32 cannot tell them apart. A node's weights sum to 1."""
        shifts, source = self.rng.uniform(-1, 1, self.A.n_faces), self.source
        energy, bar = 1e9 + shifts, 1e9 + 0.5
        for beta in 3.0, -0.7:
            value = graph.edge_softmax(
                source, energy, self.A.n_cells, beta, bar, backend=self.backend
            )
            terms = np.exp(-beta * (energy - 1e9)) * (energy <= bar)
            expected = terms / np.maximum(self._folded(Fold.SUM, source, terms)[source], 1e-300)
            yield _outcome(self.backend, "edge_softmax", np.float64, value, expected, 1.0)
            yield _outcome(
                self.backend, "edge_softmax's zeros", np.uint32, value == 0, terms == 0, 1
            )

    def route(self) -> Iterator[Outcome]:
        """Some energies lie on a threshold, and some a single bit to either side."""
        n, rng = self.A.n_cells, self.rng

        def energies(size: int) -> Floats:
            marks = rng.choice([*_THRESHOLDS, _HIGH], size)
            near = np.nextafter(marks, marks + rng.integers(-1, 2, size))
            return np.where(rng.random(size) < 0.3, near, rng.uniform(-1, 1, size))

        nodes, of_nodes, of_edges = (
            rng.integers(0, n or 1, 2 * n),
            energies(n),
            energies(len(self.rows)),
        )
        found = graph.route(
            nodes, of_nodes, self.offsets, of_edges, _THRESHOLDS, _HIGH, backend=self.backend
        )
        energy = of_nodes[nodes]
        lane = np.searchsorted(_THRESHOLDS, energy, side="right")
        high = np.bincount(self.rows[of_edges > _HIGH], minlength=n)[nodes]
        largest = np.nan_to_num(self._folded(Fold.MAX, self.rows, of_edges), neginf=0)[nodes]
        reason = np.select([high > 2, largest > _THRESHOLDS[2]], [1, 2])
        exact = found.lane, found.high_edges, found.largest_energy, found.reason, found.lane_counts
        expected = np.concatenate([lane, high, largest, reason, np.bincount(lane, minlength=4)])
        yield _outcome(self.backend, "route", np.uint32, np.concatenate(exact), expected, 1)

        confidence = np.minimum(10 * abs(energy[:, None] - _THRESHOLDS).min(axis=1), 1)
        yield _outcome(self.backend, "route", np.float64, found.confidence, confidence, 1)
        totals, sizes = np.array(
            [[e.sum(), abs(e).sum()] for k in range(4) for e in [energy[lane == k]]]
        ).T
        yield _outcome(self.backend, "route", np.float64, found.lane_energy, totals, sizes)

    def minplus(self) -> Iterator[Outcome]:
        n = self.A.n_cells
        rows, depth, columns = n % 131, n % 43, n % 197
        a, b = (_random(self.rng, shape, np.uint32) for shape in ((rows, depth), (depth, columns)))
        a[::3] = np.maximum(a[::3], INFINITY - 2**26)  # so that some minima saturate
        expected = (a[:, :, None] + b.astype(np.int64)).min(axis=1, initial=INFINITY)
        value = graph.minplus(a, b, backend=self.backend)
        yield _outcome(self.backend, "minplus", np.uint32, value, expected, 1)

    def distance(self) -> Iterator[Outcome]:
        A, seeds = self.A, np.arange(0, self.A.n_cells, 997)
        for dtype in (np.float64, np.uint32) if A.n_cells else ():
            lengths = abs(_random(self.rng, A.n_faces, dtype))
            order = np.argsort(lengths)  # of repeated faces, SciPy must see only the shortest
            keys = A.owner[order].astype(np.int64) * A.n_cells + A.neighbour[order]
            faces = order[np.unique(keys, return_index=True)[1]]
            links = csr_array((1.0 * lengths[faces], (A.owner[faces], A.neighbour[faces])), A.shape)
            expected = dijkstra(links, directed=False, indices=seeds, min_only=True)
            expected = np.minimum(expected, INFINITY if dtype is np.uint32 else np.inf)
            value = graph.distance(A.topology, lengths, seeds, backend=self.backend)
            yield _outcome(self.backend, "distance", dtype, value, expected, expected, True)
