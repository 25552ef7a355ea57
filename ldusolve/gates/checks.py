"""Runs each kernel once on a backend, beside the same formula in NumPy and SciPy."""

from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import csr_array, diags_array, tril, triu
from scipy.sparse.linalg import spsolve_triangular

from ..backends import Backend, open_engine
from ..matrix.ldu import LduMatrix
from ..matrix.pattern import group
from ..matrix.snapshot import RowScanner
from ..preconditioners import PRECONDITIONERS, Demands
from ..program.operands import Precision, Vector
from ..program.operations import NEGATED, Dense, Invert, Weigh
from ..program.recorder import Recorder, Scalar
from ..runtime.inputs import NOWHERE, Floats
from ..storage.stored import NarrowCopy, store
from ..storage.summation import Prolongation, Segments, Summation


class Outcome(NamedTuple):
    kernel: str
    dtype: type[np.number]  # the narrowest type that the kernel computes in
    multiplies: bool  # whether it holds a product with a matrix
    value: ArrayLike
    expected: ArrayLike
    scale: ArrayLike  # the sum of the magnitudes of each value's terms


_ALPHA = 0.1


@lru_cache(maxsize=32)
def _vector_sample(size: int) -> tuple[Floats, Floats, dict[str, tuple[ArrayLike, ArrayLike]]]:
    """Two vectors, and each public operation's expected value and scale."""
    x, y = np.random.default_rng(size).uniform(-1, 1, (2, size))
    scaled, products, length = _ALPHA * x, x * y, abs(x).sum()
    return (
        x,
        y,
        {
            "dot": (products.sum(), abs(products).sum()),
            "norm_l1": (length, length),
            "axpy": (y + scaled, abs(y) + abs(scaled)),
            "scale": (scaled, abs(scaled)),
        },
    )


def public_vector_checks(backend: Backend, size: int) -> Iterator[Outcome]:
    x, y, expected = _vector_sample(size)
    on_x, on_y = backend.vector(x), backend.vector(y)
    sums = backend.dot(on_x, on_y), backend.norm_l1(on_x)
    backend.axpy(_ALPHA, on_x, on_y)
    backend.scale(_ALPHA, on_x)
    values: tuple[ArrayLike, ...] = *sums, backend.to_numpy(on_y), backend.to_numpy(on_x)
    for (kernel, reference), value in zip(expected.items(), values, strict=True):
        yield Outcome(kernel, on_x.engine.dtype, False, value, *reference)


class Bench:
    """One matrix on one engine, with random vectors, for the checks of its kernels."""

    def __init__(self, backend: Backend, A: LduMatrix, part: LduMatrix | None = None) -> None:
        """`part` is what this rank holds of `A`, if not all."""
        self.backend, self.A, self.n, part = backend, A, A.shape[0], part or A
        self.engine = open_engine(backend)
        self.stored = store(self.engine, part)
        self.snapshot = RowScanner(part.topology, self.engine.team).scan(part)
        self.stored.load(self.snapshot, self.snapshot.scale)
        self.M: Any = A.to_scipy() * self.snapshot.scale
        self._variables = self.engine.variables(8)

    def outcomes(self) -> Iterator[Outcome]:
        yield from self.spmv()
        yield from self.streams()
        for dtype in dict.fromkeys([self.engine.dtype, np.float32]):
            yield from self.transfer(dtype)
        yield from self.joined()
        yield from self.dense()
        yield from self.invert()
        yield from self.scalars()
        if not self.engine.queues and self.n:
            yield from self.substitute()

    def streams(self) -> Iterator[Outcome]:
        """The kernels that read neighbours or leave sums."""
        widest = self.engine.dtype
        for dtype in dict.fromkeys([widest, np.float32]):
            yield from self.combine(dtype)
        yield from self.products(self.stored.matrix)
        if widest is np.float64:
            narrow = NarrowCopy(self.stored)
            narrow.load(self.snapshot)
            yield from self.products(narrow.matrix)
            yield from self.products(narrow.matrix, wide=widest)
            yield from self.true_residual()

    def random(self, seed: int, dtype: Precision, size: int | None = None) -> tuple[Floats, Vector]:
        values = np.random.default_rng(seed).uniform(-1, 1, self.n if size is None else size)
        vector = self.vector(len(values), dtype)
        self.write(vector, values)
        return values, vector

    def vector(self, size: int, dtype: Precision) -> Vector:
        return self.engine.vector(size, dtype)

    def write(self, vector: Vector, values: Floats) -> None:
        self.engine.write(vector, values)

    def read(self, vector: Vector) -> Floats:
        return self.engine.read(vector)

    def run(self, algorithm: Callable[[Recorder], list[Scalar] | None]) -> Floats:
        """Run an algorithm, and return the scalars that it gives."""
        scalars: list[Scalar] = []

        def stored(k: Recorder) -> None:
            scalars.extend(algorithm(k) or [])
            for index, scalar in enumerate(scalars):
                k.store(self._variables[index], scalar)

        self.engine.run(self.engine.record(stored))
        return self.engine.get(self._variables)[: len(scalars)]

    def fused(
        self,
        kernel: tuple[str, Precision, bool],
        operation: Callable[[Recorder], None],
        out: Vector,
        expected: tuple[Floats, Floats],
        partners: list[tuple[Floats, Vector]],
    ) -> Iterator[Outcome]:
        """Check an operation's result and scale, and all the sums that fuse into it."""

        def algorithm(k: Recorder) -> list[Scalar]:
            operation(k)
            return [*(k.dot(out, on) for _, on in partners), k.dot(out, out), k.norm_l1(out)]

        sums, (y, scale) = self.run(algorithm), expected
        yield Outcome(*kernel, self.read(out), y, scale)
        others = [*(values for values, _ in partners), y, np.sign(y)]
        exact, scales = [np.sum(y * u) for u in others], [np.sum(scale * abs(u)) for u in others]
        yield Outcome(f"{kernel[0]}, its sums", *kernel[1:], sums, exact, scales)

    def spmv(self) -> Iterator[Outcome]:
        backend, M = self.backend, self.M / self.snapshot.scale
        x = np.random.default_rng(0).uniform(-1, 1, self.n)
        y = backend.vector(np.ones(self.n))
        backend.spmv(backend.matrix(self.A), backend.vector(x), y)
        yield Outcome("spmv", self.engine.dtype, True, backend.to_numpy(y), M @ x, abs(M) @ abs(x))

    def products(self, A: Any, wide: Precision | None = None) -> Iterator[Outcome]:
        """`wide` is the type of `b` and of the relaxed result, if it is not the matrix's."""
        M, dtype = self.M, A.dtype
        (x, on_x), (w, on_w) = self.random(1, dtype), self.random(2, dtype)
        (b, on_b), u = self.random(3, wide or dtype), self.random(4, wide or dtype)
        (_, out), (_, wide_out) = self.random(5, dtype), self.random(5, wide or dtype)
        terms, mixed = abs(M) @ abs(x), ", mixed" if wide else ""
        if not wide:
            yield from self.fused(
                ("apply", dtype, True), lambda k: k.apply(out, A, on_x), out,
                (M @ x, terms), [(b, on_b), u],
            )  # fmt: skip
        yield from self.fused(
            (f"residual{mixed}", dtype, True), lambda k: k.residual(out, A, on_x, on_b), out,
            (b - M @ x, abs(b) + terms), [] if wide and A.block_size > 1 else [(b, on_b), u],
        )  # fmt: skip
        yield from self.fused(
            (f"relax{mixed}", dtype, True), lambda k: k.relax(wide_out, A, on_x, on_b, on_w),
            wide_out, (x + w * (b - M @ x), abs(x) + abs(w) * (abs(b) + terms)), [(b, on_b), u],
        )  # fmt: skip
        diagonal = M.diagonal()
        for damping in (0.0, 0.625) if A.block_size == 1 else ():
            self.engine.run(self.engine.compile([Weigh(out, A, damping)]))
            size = np.maximum(abs(diagonal), damping * (abs(M) @ np.ones(self.n)))
            scale = (abs(M) @ np.ones(self.n)) / size**2
            yield Outcome("weigh", dtype, True, self.read(out), np.sign(diagonal) / size, scale)

    def combine(self, dtype: Precision) -> Iterator[Outcome]:
        (x, on_x), (y, on_y), (w, on_w), (z, out), u, v = (self.random(s, dtype) for s in range(6))
        factors = self.engine.variables(2)
        self.engine.set(factors, [0.3, 1.1])

        def operation(k: Recorder) -> None:
            alpha, beta = k.load(factors[0]), k.load(factors[1])
            k.assign(out, alpha * out + 1.5 * on_x - beta * on_y, weight=on_w)

        terms = np.array([0.3 * z, 1.5 * x, -1.1 * y]) * w
        expected = terms.sum(axis=0), abs(terms).sum(axis=0)
        yield from self.fused(("combine", dtype, False), operation, out, expected, [u, v])
        if dtype is not self.engine.dtype:
            r, on_r = self.random(7, self.engine.dtype)
            self.run(lambda k: k.assign(out, on_r, weight=on_w))
            yield Outcome("combine, mixed", dtype, False, self.read(out), w * r, abs(w * r))

    def transfer(self, dtype: Precision) -> Iterator[Outcome]:
        """Segmented sums, with an empty and a long segment, and their transpose."""
        rng, n, coarse = np.random.default_rng(0), self.n, self.n // 5 + 2
        parents = rng.integers(1, coarse, n).astype(np.uint32)
        parents[: n // 3] = 1
        signs = rng.choice([1, -1], n)
        R = csr_array((signs, (parents, np.arange(n))), shape=(coarse, n))
        indices = R.indices.astype(np.uint32) | (R.data < 0) * np.uint32(NEGATED)
        segments = Segments.of(R.indptr.astype(np.uint32), indices)
        summation = Summation(self.engine, segments, n, dtype)
        x, on_x = self.random(0, dtype)
        (w, on_w), (e, on_e), (_, sums), (_, weighted) = (
            self.random(s, dtype, coarse) for s in range(4)
        )
        self.run(lambda k: summation.apply(k, sums, on_x, on_w, weighted))
        value, scale = [self.read(sums), self.read(weighted)], abs(R) @ abs(x)
        yield Outcome("gather", dtype, False, value, [R @ x, w * (R @ x)], [scale, abs(w) * scale])

        placed = rng.random(n) < 0.9
        spread = Prolongation(self.engine, np.where(placed, parents, np.uint32(NOWHERE)), n, coarse)
        self.run(lambda k: spread.apply(k, on_x, 1.5 * on_e - on_w))
        expected, scale = (1.5 * e - w)[parents], (1.5 * abs(e) + abs(w))[parents]
        value = [self.read(on_x)]
        yield Outcome("prolong", dtype, False, value, [x + placed * expected], [abs(x) + scale])

    def joined(self) -> Iterator[Outcome]:
        """The steps to and from a coarse level, each of which an engine may run as one kernel."""
        (narrow := NarrowCopy(self.stored)).load(self.snapshot)
        A, M, n, coarse, dtype = narrow.matrix, self.M, self.n, self.n // 7 + 1, np.float32
        parents = np.random.default_rng(0).integers(0, coarse, n).astype(np.uint32)
        R = csr_array((np.ones(n), (parents, np.arange(n))), shape=(coarse, n))
        summation = Summation(self.engine, Segments.of(*group(parents, coarse)), n, dtype)
        spread = Prolongation(self.engine, parents, n, coarse)
        (x, on_x), (b, on_b), (w, on_w), (_, out) = (self.random(s, dtype) for s in range(4))
        (u, on_u), (v, on_v), (_, sums), (_, weighted) = (
            self.random(s, dtype, coarse) for s in range(4)
        )

        def restrict(k: Recorder) -> None:
            k.residual(out, A, on_x, on_b)
            k.passes_on()
            summation.apply(k, sums, out, on_u, weighted)

        self.run(restrict)
        r, scale = R @ (b - M @ x), R @ (abs(b) + abs(M) @ abs(x))
        value = [self.read(sums), self.read(weighted)]
        yield Outcome("residual, restricted", dtype, True, value, [r, u * r], [scale, scale])

        def correct(k: Recorder) -> None:
            spread.apply(k, on_x, 1.5 * on_u - on_v)
            k.passes_on()
            k.relax(out, A, on_x, on_b, on_w)

        y, size = x + (1.5 * u - v)[parents], abs(x) + (1.5 * abs(u) + abs(v))[parents]
        expected = y + w * (b - M @ y), size + abs(w) * (abs(b) + abs(M) @ size)
        yield from self.fused(
            ("relax, corrected", dtype, True), correct, out, expected, [(b, on_b)]
        )

    def dense(self) -> Iterator[Outcome]:
        n = 1 + self.n % 300
        (entries, matrix), (_, out) = (
            self.random(0, self.engine.dtype, n * n),
            self.random(1, np.float32, n),
        )
        (b, on_b), B = self.random(2, np.float32, n), entries.reshape(n, n).T
        self.run(lambda k: k.emit(Dense(out, matrix, on_b)))
        yield Outcome("dense", np.float32, True, self.read(out), B @ b, abs(B) @ abs(b))

    def invert(self) -> Iterator[Outcome]:
        """Of a ring that is held at a few cells, beside a ring that floats."""
        n, rng = 2 * (20 + self.n % 47), np.random.default_rng(self.n)
        cells = np.arange(n)  # the even ones are the first ring
        upper, lower, held = rng.integers(8, 16, (3, n)) * [[-1], [-1], [1]]
        held *= cells % 8 == 0
        ends = cells, (cells + 2) % n
        diag = held - upper - np.bincount(ends[1], lower)
        stored = store(self.engine, A := LduMatrix(*ends, diag, upper, lower))
        stored.load(snapshot := RowScanner(A.topology, self.engine.team).scan(A), snapshot.scale)
        (narrow := NarrowCopy(stored)).load(snapshot)
        out = self.vector(n * n, self.engine.dtype)
        self.run(lambda k: k.emit(Invert(out, narrow.matrix)))
        M = snapshot.scale * A.to_scipy().toarray()
        X = np.pad(np.linalg.inv(M[:-1, :-1]), (0, 1))
        value = self.read(out).reshape(n, n).T
        yield Outcome("invert", self.engine.dtype, True, value, X, abs(X) @ abs(M) @ abs(X))

    def scalars(self) -> Iterator[Outcome]:
        """Every instruction. The run must halt at the second test, and skip what follows."""
        given, dtype = self.engine.variables(2), self.engine.dtype
        self.engine.set(given, [0.3, 1.7])
        self.engine.set(self._variables, [0] * 8)
        _, vector = self.random(0, dtype)

        def algorithm(k: Recorder) -> list[Scalar]:
            a, b = k.load(given[0]), k.load(given[1])
            for index, result in enumerate([a + b, (a - b) * b, (a / b).sqrt(), a / k.zero]):
                k.store(self._variables[index], result)
            k.put(self._variables[3], k.one, b)
            k.halt_if(b, a, flag=self._variables[5])
            k.halt_if(a, b, flag=self._variables[6])
            k.clear(vector)
            return [k.norm_l1(vector)] * 8

        before = self.read(vector)
        value = np.append(self.run(algorithm), self.read(vector) - before)
        expected = np.append([2, -1.4 * 1.7, np.sqrt(0.3 / 1.7), 0, 1.7, 0, 1, 0], np.zeros(self.n))
        yield Outcome("calculate", dtype, False, value, expected, abs(expected))

    def true_residual(self) -> Iterator[Outcome]:
        M, d = self.M, abs(self.M.diagonal())
        d = np.maximum(d, abs(M) @ np.ones(self.n) - d)
        (x, on_x), (b, on_b), (w, on_w), (_, out) = (self.random(s, np.float64) for s in range(4))
        self.write(on_w, keep := (w > -0.8) * 1.0)
        operands = out, self.stored.matrix, on_x, on_b, on_w
        sums = self.run(lambda k: k.true_residual(*operands, k.one, k.one + k.one))
        r, terms, m = b - M @ x, abs(b) + abs(M) @ abs(x), M @ np.ones(self.n)
        yield Outcome("true_residual", np.float64, True, self.read(out), keep * r, terms)
        factor = keep * (abs(M @ x - m) + abs(b - m))
        scaled = [(each / (d + 2 * terms)) ** 2 for each in (keep * r, terms, b)]
        expected = [
            factor,
            keep * terms**2,
            keep * r**2,
            keep * abs(r),
            *scaled,
            keep * r**2,
        ]
        scale = [terms + 2 * d, terms**2, terms**2, terms, *[scaled[1]] * 3, terms**2]
        yield Outcome(
            "true_residual, its sums", np.float64, True, sums, np.sum(expected, 1), np.sum(scale, 1)
        )

    def substitute(self) -> Iterator[Outcome]:
        dilu = PRECONDITIONERS["dilu"](self.stored, Demands())
        dilu.refresh(self.snapshot)
        (r, on_r), (_, out) = self.random(0, np.float64), self.random(1, np.float64)
        self.run(lambda k: dilu.apply(k, out, on_r))
        L, U = tril(self.M, -1, "csr"), triu(self.M, 1, "csr")
        couplings, pivots, last = L.multiply(U.T), self.M.diagonal(), np.zeros(self.n)
        while not np.array_equal(pivots, last):  # each sweep settles one more row at least
            pivots, last = self.M.diagonal() - couplings @ (1 / pivots), pivots

        def inverse(lower: Any, pivots: Floats, upper: Any, r: Floats) -> Any:
            P = diags_array(pivots, format="csr")
            return spsolve_triangular(P + upper, P @ spsolve_triangular(P + lower, r), lower=False)

        scale = inverse(-abs(L), abs(pivots), -abs(U), abs(r))
        yield Outcome(
            "substitute", np.float64, True, self.read(out), inverse(L, pivots, U, r), scale
        )
