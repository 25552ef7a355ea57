"""Runs each kernel for blocks once, beside the same formula in NumPy and SciPy."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.sparse import bsr_array, csr_array

from ..matrix.pattern import group
from ..program.layout import CELL, HEADER
from ..program.operands import Matrix, Precision
from ..program.operations import NEGATED, Pivot, Sweep
from ..runtime.inputs import NOWHERE, Floats
from ..storage.block_rows import COLOURS
from ..storage.stored import NarrowCopy, StoredBlocks
from ..storage.summation import Prolongation, Segments, Summation
from .checks import Bench, Outcome


class BlockBench(Bench):
    def outcomes(self) -> Iterator[Outcome]:
        for outcome in self.streams():
            if not outcome.kernel.startswith("combine"):
                yield outcome._replace(kernel=f"blocks: {outcome.kernel}")
        for colours in (COLOURS,) if self.engine.queues else (COLOURS, 0):
            stored = StoredBlocks(self.engine, self.A, colours)
            stored.load(self.snapshot, self.snapshot.scale)
            (narrow := NarrowCopy(stored)).load(self.snapshot)
            for A in dict.fromkeys([stored.matrix, narrow.matrix]):
                for eliminates in True, False:
                    yield from self.sweep(A, "by colours" if colours else "in order", eliminates)
        yield from self.wide_transfer(np.float32)

    def sweep(self, A: Matrix, order: str, eliminates: bool) -> Iterator[Outcome]:
        n, size, dtype = A.layout.n_rows, A.block_size, A.dtype
        B: Any = self.M.tobsr((size, size))
        rows, columns = np.repeat(np.arange(n), np.diff(B.indptr)), B.indices
        turns = np.argsort(np.asarray(A.layout.pattern)[CELL : HEADER * n : HEADER])
        is_earlier, is_later = (
            eliminates & (sign * turns[rows] > sign * turns[columns]) for sign in (1, -1)
        )
        keys = rows * n + columns
        mirrors = B.data[np.argsort(keys)[np.searchsorted(np.sort(keys), columns * n + rows)]]

        def sums(blocks: Floats, chosen: Any) -> Floats:
            np.add.at(total := np.zeros((n, size, size)), rows[chosen], blocks[chosen])
            return total

        diagonal = (
            1.125 * sums(B.data, rows == columns) - sums(B.data, is_earlier & (columns > rows)) / 2
        )
        inverses = _settled(
            lambda P: np.linalg.inv(diagonal - sums(B.data @ P[columns] @ mirrors, is_earlier)),
            np.zeros((n, size, size)),
        )
        on_inverses = self.vector(n * size**2, dtype)
        self.run(lambda k: k.emit(Pivot(on_inverses, A, eliminates, eliminates, 1.125)))
        found = self.read(on_inverses).reshape(-1, size, size).swapaxes(1, 2)
        scale = abs(inverses) @ sums(abs(B.data), slice(None)) @ abs(inverses)
        yield Outcome(f"blocks: pivot {order}", dtype, True, found, inverses, scale)

        L, U = (
            bsr_array((B.data * each[:, None, None], columns, B.indptr), shape=B.shape)
            for each in (is_earlier, is_later)
        )
        P = bsr_array((inverses, np.arange(n), np.arange(n + 1)), shape=B.shape)

        def swept(L: Any, P: Any, U: Any, b: Floats) -> Floats:
            y = _settled(lambda y: P @ (b - L @ y), b)
            return _settled(lambda z: y - P @ (U @ z), b)

        (b, wide), (x, on_x) = self.random(0, self.engine.dtype), self.random(1, dtype)
        step, terms = swept(L, P, U, b), swept(-abs(L), abs(P), -abs(U), abs(b))
        out, work = self.vector(self.n, self.engine.dtype), self.vector(self.n, dtype)
        for target, source, base in (out, wide, None), (out, work, on_x), (on_x, work, on_x):
            self.write(work, b)
            operation = Sweep(target, A, on_inverses, source, work, base, eliminates)
            self.engine.run(self.engine.compile([operation]))
            expected = step + x * bool(base), terms + abs(x) * bool(base)
            yield Outcome(f"blocks: sweep {order}", dtype, True, self.read(target), *expected)

    def wide_transfer(self, dtype: Precision) -> Iterator[Outcome]:
        """Segmented sums of cells, with an empty and a long segment, and their transpose."""
        rng, n, width = np.random.default_rng(0), self.A.n_cells, self.A.block_size
        parents = rng.integers(1, coarse := n // 5 + 2, n).astype(np.uint32)
        parents[: n // 3], parents[n // 3 :: 9] = 1, NOWHERE
        (offsets, members), signs = group(parents, coarse), rng.choice([1, -1], n)
        R = csr_array((signs[members], members, offsets), shape=(coarse, n))
        segments = Segments.of(offsets, members | (signs[members] < 0) * np.uint32(NEGATED))
        summation = Summation(self.engine, segments, n, dtype, width=width)
        x, on_x = self.random(0, dtype)
        (e, on_e), (w, on_w), (_, sums) = (self.random(s, dtype, width * coarse) for s in range(3))
        x, e, w = (each.reshape(-1, width) for each in (x, e, w))
        self.run(lambda k: summation.apply(k, sums, on_x))
        yield Outcome("blocks: gather", dtype, False, self.read(sums), R @ x, abs(R) @ abs(x))

        spread, P = Prolongation(self.engine, parents, n, coarse, width), abs(R).T
        self.run(lambda k: spread.apply(k, on_x, 1.5 * on_e - on_w))
        expected = x + P @ (1.5 * e - w), abs(x) + P @ (1.5 * abs(e) + abs(w))
        yield Outcome("blocks: prolong", dtype, False, self.read(on_x), *expected)


def _settled(step: Any, value: Floats) -> Floats:
    """Each step settles one more wavefront at least."""
    while not np.array_equal(value, following := step(value)):
        value = following
    return value
