"""The public graph functions."""

from collections.abc import Set
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..backends import Backend
from ..matrix.pattern import group
from ..matrix.topology import Topology
from ..runtime import inputs
from ..runtime.inputs import MAX_ENTRIES, Floats, frozen
from ..runtime.names import BackendName
from . import arguments
from .arguments import kernels_for
from .edges import edges_of
from .kernels import INFINITY, Combine, Fold, Routes, Values

_Op: TypeAlias = Literal["sum", "min", "max"]


def reduce(values: ArrayLike, op: _Op, *, backend: BackendName | Backend = "auto") -> Any:
    """Fold a vector into one value.

    Args:
        values: A vector, or rows of four. float32 and uint32 keep their type.
        op: "sum", "min" or "max".
        backend: Where to compute: a name, or a backend from `get_backend`.

    Returns:
        A scalar, or one for each of four columns. No values give the fold's identity.

    Raises:
        ValueError: `values` has another shape, or holds NaN.
        BackendError: The backend cannot run here, or cannot hold the problem.

    >>> reduce([3.0, 1.0, 2.0], "min")
    np.float64(1.0)
    """
    fold, shape = arguments.fold(op), np.shape(values)
    if shape[1:] not in ((), (4,)) or not shape:
        raise ValueError(f"values must have the shape (n,) or (n, 4), not {shape}")
    flat = arguments.values("values.flat" if shape[1:] else "values", np.ravel(values))
    four = kernels_for(backend, len(flat)).reduce(flat, fold)()
    with np.errstate(over="ignore", invalid="ignore"):
        return flat.dtype.type(four if shape[1:] else fold.ufunc.reduce(four, dtype=four.dtype))


def segmented_reduce(
    offsets: ArrayLike,
    values: ArrayLike,
    op: _Op,
    *,
    columns: ArrayLike | None = None,
    x: ArrayLike | None = None,
    combine: Literal["multiply", "add"] = "multiply",
    out: Values | None = None,
    backend: BackendName | Backend = "auto",
) -> Values:
    """Fold each row of values that lie in compressed rows.

    Args:
        offsets: Row `i` is `values[offsets[i]:offsets[i + 1]]`.
        values: A vector. float32 and uint32 keep their type.
        op: "sum", "min" or "max".
        columns: For each value, an index into `x`.
        x: With it, the terms are `values * x[columns]`.
        combine: "add" makes them `values + x[columns]` instead.
        out: An array that the results are folded into.
        backend: Where to compute: a name, or a backend from `get_backend`.

    Returns:
        One value for each row, in `out` if that is given.

    Raises:
        ValueError: Offsets fall, an index is out of range, or a term is NaN.
        BackendError: The backend cannot run here, or cannot hold the problem.

    >>> segmented_reduce([0, 2, 2, 3], [1.0, 2.0, 5.0], "sum")
    array([3., 0., 5.])
    """
    fold, values = arguments.fold(op), arguments.values("values", values)
    offsets = arguments.offsets(offsets, "values", len(values))
    inputs.require_choice("combine", combine, ("multiply", "add"))
    if columns is not None and x is not None:
        how, x = Combine[combine.upper()], arguments.values("x", x)
        columns = arguments.indices("columns", columns, len(x), len(values))
        if x.dtype != values.dtype:
            values, x = inputs.floats("values", values), inputs.floats("x", x)
    elif columns is None and x is None and combine == "multiply":
        how, columns, x = Combine.ALONE, offsets[:0], values[:0]
    else:
        raise ValueError("columns and x go together, and combine needs both")
    if out is not None:
        inputs.require_output(out, (len(offsets) - 1,), values.dtype)
        arguments.values("out", out)
    if how is not Combine.ALONE:
        arguments.require_defined(values, how, columns, x)

    kernels = kernels_for(backend, len(values))
    result = kernels.segmented_reduce(offsets, values, fold, how, columns, x)()
    with np.errstate(over="ignore", invalid="ignore"):
        result = result.astype(values.dtype, copy=False)
        return result if out is None else np.asarray(fold.ufunc(out, result, out=out))


def edge_softmax(
    source: ArrayLike,
    energy: ArrayLike,
    n_nodes: int,
    beta: float = 1.0,
    threshold: float | None = None,
    *,
    backend: BackendName | Backend = "auto",
) -> Floats:
    """Weigh each edge by `exp(-beta * energy)`, over the sum of those that leave its source.

    Args:
        source: For each edge, the node that it leaves.
        energy: For each edge, a finite number.
        n_nodes: How many nodes there are.
        beta: The inverse temperature, of either sign.
        threshold: An edge whose energy is above it gets exactly 0, and is not in the sum.
        backend: Where to compute: a name, or a backend from `get_backend`.

    Returns:
        A weight for each edge.

    Raises:
        ValueError: A node is out of range, or a number is not finite.
        BackendError: The backend cannot run here, or cannot hold the problem.

    >>> edge_softmax([0, 0, 1, 1], [2.0, 2.0, 1.0, 9.0], 2, threshold=5)
    array([0.5, 0.5, 1. , 0. ])
    """
    inputs.require_count("n_nodes", n_nodes)
    if n_nodes > MAX_ENTRIES:
        raise ValueError(f"n_nodes is {n_nodes:,}, but the limit is {MAX_ENTRIES:,}")
    source = arguments.indices("source", source, n_nodes)
    wide, beta = arguments.finite("energy", energy, len(source)), arguments.number("beta", beta)
    bar = np.inf if threshold is None else threshold
    bar = arguments.number("threshold", bar, may_be_infinite=True)
    offsets, edges = map(frozen, group(source, n_nodes))
    job = kernels_for(backend, len(source)).edge_softmax(source, offsets, edges, wide, beta, bar)
    is_narrow = np.asarray(energy).dtype == np.float32
    return job().astype(np.float32 if is_narrow else np.float64, copy=False)


def route(
    nodes: ArrayLike,
    node_energy: ArrayLike,
    offsets: ArrayLike,
    edge_energy: ArrayLike,
    thresholds: ArrayLike,
    high: float,
    *,
    backend: BackendName | Backend = "auto",
) -> Routes:
    """Send each item to the lane that counts the thresholds which its node's energy reaches.

    Args:
        nodes: For each item, its node.
        node_energy: For each node, a finite number.
        offsets: Node `i` has the edges `edge_energy[offsets[i]:offsets[i + 1]]`.
        edge_energy: For each edge, a finite number.
        thresholds: Three numbers that do not fall.
        high: An edge whose energy is above it is high.
        backend: Where to compute: a name, or a backend from `get_backend`.

    Returns:
        The `Routes`.

    Raises:
        ValueError: An index is out of range, an energy is not finite, or thresholds fall.
        BackendError: The backend cannot run here, or cannot hold the problem.

    >>> route([1, 0], [0.0, 2.0], [0, 0, 1], [9.0], thresholds=[1, 2, 3], high=5).lane
    array([2, 0], dtype=uint32)
    """
    node_energy = arguments.finite("node_energy", node_energy)
    edge_energy = arguments.finite("edge_energy", edge_energy)
    nodes = arguments.indices("nodes", nodes, len(node_energy))
    offsets = arguments.offsets(offsets, "edge_energy", len(edge_energy), len(node_energy))
    thresholds = arguments.finite("thresholds", thresholds, 3)
    if np.any(thresholds[1:] < thresholds[:-1]):
        raise ValueError(f"thresholds must ascend, but are {thresholds.tolist()}")
    high = arguments.number("high", high, may_be_infinite=True)
    kernels = kernels_for(backend, len(nodes) + len(edge_energy))
    return kernels.route(nodes, node_energy, offsets, edge_energy, thresholds, high)()


def minplus(
    a: ArrayLike, b: ArrayLike, *, backend: BackendName | Backend = "auto"
) -> NDArray[np.uint32]:
    """The tropical product, `c[i, j] = min(a[i, :] + b[:, j])`.

    Args:
        a: A matrix of integers that fit uint32. 0xFFFFFFFF is infinity.
        b: Another, with a row for each column of `a`.
        backend: Where to compute: a name, or a backend from `get_backend`.

    Returns:
        `c` in uint32. Sums saturate at infinity.

    Raises:
        ValueError: The shapes do not match, or a value does not fit uint32.
        BackendError: The backend cannot run here, or cannot hold the problem.

    >>> minplus([[1, 5]], [[7], [2]])
    array([[7]], dtype=uint32)
    """
    a, b = arguments.tropical("a", a), arguments.tropical("b", b)
    if a.shape[1] != len(b):
        raise ValueError(f"a has {a.shape[1]} columns, but b has {len(b)} rows")
    inputs.require_size(len(a) * b.shape[1])
    kernels = kernels_for(backend, a.size * b.shape[1] // 16)
    if not a.size or not b.size:
        return np.full((len(a), b.shape[1]), INFINITY, np.uint32)
    return kernels.minplus(a, b)()


def distance(
    topology: Topology,
    lengths: ArrayLike,
    seeds: ArrayLike | Set[int],
    *,
    backend: BackendName | Backend = "auto",
) -> Values:
    """Each cell's shortest path to any seed cell.

    Args:
        topology: A matrix's `.topology`.
        lengths: For each face, a length of at least 0.
        seeds: The numbers of the cells to start from.
        backend: Where to compute: a name, or a backend from `get_backend`.

    Returns:
        A distance for each cell, which is infinite out of reach.

    Raises:
        ValueError: A length is negative or NaN, or a seed is out of range.
        BackendError: The backend cannot run here, or cannot hold the problem.

    >>> from ldusolve import gallery
    >>> distance(gallery.poisson((4,)).matrix.topology, [1.0, 2.0, 4.0], seeds=[1])
    array([1., 0., 2., 6.])
    """
    if not isinstance(topology, Topology):
        raise ValueError(f"topology must be a matrix's .topology, not {type(topology).__name__}")
    n, lengths = topology.n_cells, arguments.values("lengths", lengths, topology.n_faces)
    if lengths.min(initial=0) < 0:
        first = np.argmax(lengths < 0)
        raise ValueError(f"lengths[{first}] = {lengths[first]} is negative")
    dtype = np.dtype(np.uint32 if lengths.dtype == np.uint32 else np.float64)
    start = np.full(n, Fold.MIN.identity(dtype))
    start[arguments.indices("seeds", list(seeds) if isinstance(seeds, Set) else seeds, n)] = 0

    edges = edges_of(topology, lengths.astype(dtype, copy=False))
    job = kernels_for(backend, n).distance(
        edges.offsets, edges.columns, edges.lengths, frozen(start)
    )
    with np.errstate(over="ignore"):
        return job().astype(lengths.dtype, copy=False)
