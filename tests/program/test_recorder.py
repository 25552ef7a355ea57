"""The recorder gives the right result or refuses. Nothing is dropped in silence."""

import numpy as np
import pytest

import ldusolve as ldu
from ldusolve.backends import open_engine
from ldusolve.matrix.snapshot import RowScanner
from ldusolve.multigrid import aggregation, coarsest, schedule
from ldusolve.program.operations import FIRST_TEMPORARY, Dense, Weigh
from ldusolve.storage.stored import store
from ldusolve.storage.summation import Prolongation

VALUES = np.random.default_rng(0).integers(-9, 9, (7, 40)).astype(float)


def vectors(engine, rows=VALUES, dtype=None):
    made = [engine.vector(len(row), dtype) for row in rows]
    for vector, row in zip(made, rows, strict=True):
        engine.write(vector, row)
    return made


@pytest.mark.parametrize("count", [3, 4, 5])
def test_a_long_sum(backend, count):
    engine = open_engine(backend)
    y, w, *terms = vectors(engine)
    total, exact = sum(terms[1:count], 1.0 * terms[0]), VALUES[2 : 2 + count].sum(axis=0)
    engine.run(engine.record(lambda k: k.assign(y, total - y, weight=w)))
    assert np.array_equal(engine.read(y), VALUES[1] * (exact - VALUES[0]))
    engine.run(engine.record(lambda k: k.assign(y, total)))
    assert np.array_equal(engine.read(y), exact)

    reverse = Prolongation(engine, np.arange(40, dtype=np.uint32)[::-1], 40, 40)
    engine.run(engine.record(lambda k: reverse.apply(k, y, total)))
    assert np.array_equal(engine.read(y), exact + exact[::-1])


def test_more_scalars_than_registers(backend):
    engine = open_engine(backend)
    (x, y), kept = vectors(engine, np.eye(2)), engine.variables(2)
    engine.set(kept, [7, 0])

    def algorithm(k):
        early = k.dot(x, x) + k.one
        for _ in range(1700):
            k.assign(y, y + (k.dot(x, x) * k.one) * x)
        k.store(kept[1], early)

    engine.run(engine.record(algorithm))
    assert engine.read(y).tolist() == [1700, 1]
    assert engine.get(kept).tolist() == [7, 2]


def test_a_variable_that_was_put_is_ready(backend):
    engine = open_engine(backend)
    (x, y, *_), kept = vectors(engine), engine.variables(2)

    def algorithm(k):
        k.put(kept[0], k.one, k.one + k.one)
        k.assign(y, k.load(kept[1]) * x)

    engine.run(engine.record(algorithm))
    assert np.array_equal(engine.read(y), 2 * VALUES[0])


def test_a_deep_k_cycle(monkeypatch):
    """It has as many Krylov levels as a mesh of tens of millions of cells, and more."""
    monkeypatch.setattr(coarsest, "MAX_COARSEST", 1)
    monkeypatch.setattr(aggregation, "_PAIRINGS", {False: 1})
    monkeypatch.setattr(schedule, "_SMALL", 1)
    monkeypatch.setattr(schedule, "_LEAST_COARSENING", 1)
    A, b, _ = ldu.gallery.convection_diffusion((64, 32), peclet=1)
    solver = ldu.Solver(A, preconditioner="amg")
    assert "\n      9 " in str(solver)
    assert np.linalg.norm(b - A @ solver.solve(b).x) <= 1e-8 * np.linalg.norm(b)


def test_what_a_kernel_would_misread_is_refused():
    engine, A = open_engine(ldu.get_backend("serial")), ldu.gallery.poisson((40,)).matrix
    stored = store(engine, A)
    stored.load(RowScanner(A.topology, engine.team).scan(A), 1.0)
    M, (x, y, *_), short = stored.matrix, vectors(engine), engine.vector(39)
    narrow, strays = engine.vector(40, np.float32), []
    engine.record(lambda k: strays.append(k.dot(x, x)))
    for algorithm, complaint in [
        (lambda k: k.assign(y, 0.1 * x), "exact in float32"),
        (lambda k: k.assign(y, x + short), "differ in size"),
        (lambda k: k.assign(y, x, weight=narrow), "differ in precision"),
        (lambda k: k.assign(y, x + narrow), "differ in precision"),
        (lambda k: k.assign(y, y + y), "read twice"),
        (lambda k: k.assign(y, strays[0] * x), "one program only"),
        (lambda k: k.assign(narrow, x - y), "rounded before they add"),
        (lambda k: k.prolong(y, None, 1.0 * y), "also an operand"),
        (lambda k: engine.write(short, np.ones(40)), "do not fit"),
        (lambda k: k.apply(x, M, x), "in place"),
        (lambda k: k.apply(short, M, x), "differ in size"),
        (lambda k: k.apply(y, M, narrow), "differ in precision"),
        (lambda k: k.residual(y, M, x, y), "also an operand"),
        (lambda k: k.dot(x, short), "differ in size"),
        (lambda k: (k.apply(y, M, x), k.dot(y, narrow)), "differ in precision"),
        (lambda k: k.true_residual(y, M, x, short, None, k.one, k.one), "differ in size"),
        (lambda k: k.emit(Dense(y, x, x)), "differ in size"),
        (lambda k: k.emit(Weigh(narrow, M)), "differ in precision"),
        (lambda k: [k.one + k.one for _ in range(2000)], "too many scalars"),
        (lambda k: engine.set(engine.variables(1), [1, 2]), "more values than variables"),
        (lambda k: engine.variables(FIRST_TEMPORARY), "too many variables"),
    ]:
        with pytest.raises(ValueError, match=complaint):
            engine.record(algorithm)
