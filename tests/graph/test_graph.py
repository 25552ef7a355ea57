"""The graph functions against plain references, on inputs that Hypothesis finds."""

import math
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.sparse.csgraph import csgraph_from_dense, dijkstra
from support import gpu_with_limits

import ldusolve as ldu
from ldusolve import graph

TOP = 2**32 - 1
OPS = {"sum": (np.sum, 0, 0), "min": (np.min, np.inf, TOP), "max": (np.max, -np.inf, 0)}
TYPES = st.sampled_from([np.float64, np.float32, np.uint32])
FINITE = st.floats(allow_nan=False, allow_infinity=False)
# Close together, far from zero, and at the ends of the range.
ENERGY = st.floats(-3, 3) | st.floats(1e9, 1e9 + 1) | FINITE | st.sampled_from([0.0, -0.0, 0.1])
few = settings(max_examples=25)


def numbers(dtype, shape):
    moderate = st.integers(-(10**6), 10**6).map(lambda count: dtype(count / 7))
    return arrays(dtype, shape, elements=None if dtype is np.uint32 else moderate)


def rounding(backend, dtype=np.float64):
    return 1e-6 if backend.name == "gpu-f32" or dtype == np.float32 else 1e-13


def assert_folds(value, terms, op, backend):
    function, of_floats, of_integers = OPS[op]
    assert value.dtype == terms.dtype
    if terms.dtype == np.uint32:
        assert np.all(value == function(terms.astype(np.uint64), 0, initial=of_integers) % 2**32)
    else:
        expected = function(terms.astype(float), 0, initial=of_floats)
        slack = rounding(backend, terms.dtype) * (abs(terms).sum() + 1e5)
        np.testing.assert_allclose(value, expected, rtol=0, atol=slack)


@few
@given(st.data(), TYPES, st.sampled_from(list(OPS)), st.integers(0, 1100), st.booleans())
def test_reduce(backend, data, dtype, op, size, in_rows):
    values = data.draw(numbers(dtype, (size, 4) if in_rows else size))
    assert_folds(graph.reduce(values, op, backend=backend), values, op, backend)


@few
@given(st.data(), TYPES, st.sampled_from(list(OPS)), st.sampled_from([None, "multiply", "add"]))
def test_segmented_reduce(backend, data, dtype, op, combine):
    lengths = data.draw(st.lists(st.sampled_from([0, 1, 3, 64, 65, 1025]), max_size=5))
    offsets = np.cumsum([0, *lengths])
    values, x = data.draw(numbers(dtype, int(offsets[-1]))), data.draw(numbers(dtype, 7))
    columns, out = np.arange(len(values)) ** 2 % 7, data.draw(numbers(dtype, len(lengths)))
    options = {"columns": columns, "x": x, "combine": combine} if combine else {}
    terms = getattr(np, combine)(values, x[columns]) if combine else values
    before = out.copy()
    result = graph.segmented_reduce(offsets, values, op, backend=backend, **options)
    assert graph.segmented_reduce(offsets, values, op, out=out, backend=backend, **options) is out
    assert len(result) == len(lengths)
    for row, own in enumerate(np.split(terms, offsets[1:])[:-1]):
        assert_folds(result[row], own, op, backend)
        assert_folds(out[row], np.append(own, before[row]), op, backend)


@given(
    st.lists(st.tuples(st.integers(0, 2), ENERGY), max_size=12),
    st.sampled_from([1.0, 0.0, -2.5, 1e-308, 1e300, 300.0]),
    st.none() | ENERGY,
)
def test_edge_softmax(backend, edges, beta, threshold):
    source, energy = [node for node, _ in edges], [value for _, value in edges]
    weights = graph.edge_softmax(source, energy, 4, beta, threshold, backend=backend)
    kept = [(n, Fraction(e)) for n, e in edges if threshold is None or e <= threshold]
    for (node, own), weight in zip(edges, weights, strict=True):
        if (node, own) not in kept:
            assert weight == 0
            continue
        powers = (Fraction(beta) * (Fraction(own) - e) for n, e in kept if n == node)
        expected = 1 / sum(math.exp(min(max(power, -700), 700)) for power in powers)
        assert weight == pytest.approx(expected, rel=0, abs=rounding(backend))


@given(st.data(), st.lists(st.lists(ENERGY, max_size=5), min_size=1, max_size=5))
def test_route(backend, data, edges):
    marks = sorted(
        data.draw(st.lists(ENERGY.filter(lambda e: abs(e) < 1e30), min_size=3, max_size=3))
    )
    near = st.sampled_from([math.nextafter(m, to) for m in marks for to in (-1e99, m, 1e99)])
    energy = [data.draw(near | st.floats(-3, 3)) for _ in edges]
    nodes = data.draw(st.lists(st.integers(0, len(edges) - 1), max_size=8))
    flat = [edge for own in edges for edge in own]
    high, offsets = data.draw(st.sampled_from([0.0, *flat])), np.cumsum([0, *map(len, edges)])
    routes = graph.route(nodes, energy, offsets, flat, marks, high, backend=backend)

    counts, totals, slack = np.zeros(4), np.zeros(4), rounding(backend)
    for node, (lane, confidence, n_high, largest, reason) in zip(
        nodes, zip(*routes[:5], strict=True), strict=True
    ):
        assert lane == sum(energy[node] >= mark for mark in marks)
        nearest = min(abs(energy[node] - mark) for mark in marks[max(int(lane) - 1, 0) : lane + 1])
        assert confidence == pytest.approx(min(10 * nearest, 1), rel=0, abs=slack)
        assert (n_high, largest) == (
            sum(e > high for e in edges[node]),
            max(edges[node], default=0),
        )
        assert reason == (1 if n_high > 2 else 2 if largest > marks[2] else 0)
        counts[lane] += 1
        totals[lane] += energy[node]
    assert np.array_equal(routes.lane_counts, counts)
    scale = 1 + sum(abs(energy[node]) for node in nodes)
    np.testing.assert_allclose(routes.lane_energy, totals, rtol=0, atol=slack * scale)


@few
@given(st.data(), *[st.sampled_from([0, 1, 3, 17, 65])] * 3)
def test_minplus(backend, data, rows, depth, columns):
    entries = st.integers(0, 9) | st.integers(TOP - 9, TOP) | st.integers(0, TOP)
    a, b = (
        data.draw(arrays(np.uint32, s, elements=entries)) for s in ((rows, depth), (depth, columns))
    )
    c = graph.minplus(a, b, backend=backend)
    assert c.dtype == np.uint32
    assert np.array_equal(c, (a[:, :, None].astype(int) + b).min(axis=1, initial=TOP))


@few
@given(st.data(), TYPES, st.lists(st.tuples(*[st.integers(0, 11)] * 2), max_size=20))
def test_distance(backend, data, dtype, faces):
    owner, neighbour = np.array(faces, int).reshape(-1, 2).T
    lengths, seeds = (
        abs(data.draw(numbers(dtype, len(faces)))),
        data.draw(st.sets(st.integers(0, 11))),
    )
    topology = ldu.LduMatrix(owner, neighbour, np.ones(12), np.ones(len(faces))).topology
    np.minimum.at(dense := np.full((12, 12), np.inf), (owner, neighbour), lengths)
    paths = dijkstra(csgraph_from_dense(dense, null_value=np.inf), directed=False)
    expected = paths[list(seeds)].min(axis=0, initial=TOP if dtype is np.uint32 else np.inf)
    found = graph.distance(topology, lengths, seeds, backend=backend)
    assert found.dtype == dtype
    np.testing.assert_allclose(found, expected, rounding(backend, dtype) * (dtype is not np.uint32))


def test_shapes_that_need_several_dispatches(gpu):
    a = np.arange(70_000, 0, -1, dtype=np.uint32)
    assert graph.minplus(a[None], 2 * a[:, None], backend=gpu).tolist() == [[3]]
    line = ldu.gallery.poisson((1500,)).matrix.topology
    assert np.array_equal(graph.distance(line, np.ones(1499), [0], backend=gpu), np.arange(1500))


def test_reduce_takes_more_than_one_binding_holds():
    backend = gpu_with_limits({"max-storage-buffer-binding-size": 2**22})
    assert graph.reduce(np.ones(2**21 + 3, np.uint32), "sum", backend=backend) == 2**21 + 3


LINE = ldu.gallery.poisson((3,)).matrix


@pytest.mark.parametrize(
    ("function", "arguments", "options", "complaint"),
    [
        (graph.reduce, ([1], "mean"), {}, "unknown op 'mean'"),
        (graph.reduce, (np.ones((2, 3)), "sum"), {}, r"shape \(n,\) or \(n, 4\)"),
        (graph.reduce, ([1, np.nan], "min"), {}, r"values\[1\] is NaN"),
        (graph.segmented_reduce, ([0, 2, 1, 2], [1, 2], "sum"), {}, r"offsets\[2\] = 1"),
        (graph.segmented_reduce, ([0, 1], [1, 2], "sum"), {}, "end with 2"),
        (graph.segmented_reduce, ([0, 1], [1], "sum"), {"x": [1]}, "go together"),
        (graph.segmented_reduce, ([0, 1], [1], "sum"), {"x": [1], "columns": [1]}, r"columns\[0\]"),
        (graph.segmented_reduce, ([0, 1], [1], "sum"), {"out": np.ones(2)}, "out must be"),
        (
            graph.segmented_reduce,
            ([0, 1], [0], "max"),
            {"x": [np.inf], "columns": [0]},
            "gives NaN",
        ),
        (graph.edge_softmax, ([2], [1], 2), {}, r"source\[0\] = 2"),
        (graph.edge_softmax, ([0], [np.inf], 2), {}, r"non-finite energy\[0\]"),
        (graph.edge_softmax, ([0], [1], 2, 1, np.nan), {}, "threshold must be a number"),
        (graph.route, ([0], [1], [0, 0], [], [1, 3, 2], 0), {}, "thresholds must ascend"),
        (graph.route, ([0], [1], [0, 0], [], [1, 2], 0), {}, "thresholds has length 2"),
        (graph.route, ([1], [1], [0, 0], [], [1, 2, 3], 0), {}, r"nodes\[0\] = 1"),
        (graph.minplus, ([[1, 2]], [[1, 2]]), {}, "a has 2 columns, but b has 1 rows"),
        (graph.minplus, ([[-1]], [[1]]), {}, r"a.flat\[0\] = -1"),
        (graph.distance, (LINE.topology, [1, -1], [0]), {}, r"lengths\[1\] = -1.0 is negative"),
        (graph.distance, (LINE.topology, [1, 1], [3]), {}, r"seeds\[0\] = 3"),
        (graph.distance, (LINE, [1, 1], [0]), {}, "a matrix's .topology"),
    ],
)
def test_bad_input_is_named(function, arguments, options, complaint):
    with pytest.raises(ValueError, match=complaint):
        function(*arguments, **options)
