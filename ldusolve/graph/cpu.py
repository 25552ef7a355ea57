"""The graph kernels in Numba. No result depends on the number of threads.

Floats are summed in float64, block by block, which keeps a long sum's rounding small.
"""

import heapq
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..runtime.inputs import Floats, Indices, frozen
from ..runtime.jit import Ranged, inline
from ..runtime.team import Team
from .kernels import INFINITY, Combine, Fold, Job, Kernels, Routes, Values

_BLOCK = 4096  # values, a multiple of four
_DEPTH = 32  # rows of b, which stay in the cache while all rows of a pass by


def _accumulator(values: Values) -> np.dtype[Any]:
    return values.dtype if values.dtype.kind == "u" else np.dtype(np.float64)


class CpuKernels(Kernels):
    def __init__(self, team: Team) -> None:
        self._team = team

    def reduce(self, values: Values, fold: Fold) -> Job[Values]:
        dtype = _accumulator(values)
        partials = np.full((4, -(-len(values) // _BLOCK)), identity := fold.identity(dtype))
        arguments = values, int(fold), identity, partials

        def result() -> Values:
            with np.errstate(over="ignore", invalid="ignore"):
                return np.asarray(fold.ufunc.reduce(partials, 1, dtype, initial=identity))

        return Job(
            self._team.bind(_reduce, partials.shape[1], *arguments, rows=len(values)), result
        )

    def segmented_reduce(
        self, offsets: Indices, values: Values, fold: Fold, combine: Combine, columns: Indices,
        x: Values,
    ) -> Job[Values]:  # fmt: skip
        out = np.empty(len(offsets) - 1, dtype := _accumulator(values))
        arguments = offsets, values, columns, x, int(fold), int(combine), fold.identity(dtype), out
        return Job(self._team.bind(_segments, len(out), *arguments, rows=len(values)), lambda: out)

    def edge_softmax(
        self, source: Indices, offsets: Indices, edges: Indices, energy: Floats, beta: float,
        threshold: float,
    ) -> Job[Floats]:  # fmt: skip
        out = np.empty(len(edges))
        arguments = offsets, edges, energy, beta, threshold, out
        run = self._team.bind(_softmax, len(offsets) - 1, *arguments, rows=len(edges))
        return Job(run, lambda: out)

    def route(
        self, nodes: Indices, node_energy: Floats, offsets: Indices, edge_energy: Floats,
        thresholds: Floats, high: float,
    ) -> Job[Routes]:  # fmt: skip
        n_nodes, n = len(node_energy), len(nodes)
        peaks = np.empty(n_nodes), np.empty(n_nodes, np.uint32)
        lane, high_edges, reason = np.empty((3, n), np.uint32)
        confidence, largest = np.empty((2, n))
        items = lane, confidence, high_edges, largest, reason
        blocks = np.empty((2, 4, -(-n // _BLOCK)))

        def run() -> None:
            self._team.run(_peaks, n_nodes, offsets, edge_energy, high, *peaks)
            arguments = nodes, node_energy, thresholds, *peaks, *items, blocks
            self._team.run(_route, blocks.shape[2], *arguments, rows=n)

        return Job(run, lambda: Routes(*items, blocks[0].sum(1).astype(np.int64), blocks[1].sum(1)))

    def minplus(self, a: Indices, b: Indices) -> Job[Indices]:
        c = np.empty((len(a), b.shape[1]), np.uint32)
        return Job(
            self._team.bind(_minplus, len(a), a, b, c, rows=c.size * len(b) // 16), lambda: c
        )

    def distance(
        self, offsets: Indices, columns: Indices, lengths: Values, start: Values
    ) -> Job[Values]:
        found = np.empty(len(start))  # float64 holds sums of uint32 exactly
        shares = self._team.threads

        def run() -> None:
            known, found[:] = start.astype(np.float64), np.inf
            while True:
                arguments = shares, offsets, columns, lengths, frozen(known), found
                self._team.run(_dijkstra, shares, *arguments, rows=len(found))
                if np.array_equal(known, found):
                    return
                known = found.copy()

        return Job(run, lambda: np.minimum(found, INFINITY) if start.dtype.kind == "u" else found)


@inline
def _join(fold: int, a: Any, b: Any) -> Any:
    return a + b if fold == Fold.SUM.value else min(a, b) if fold == Fold.MIN.value else max(a, b)


@Ranged
def _reduce(
    first: int, last: int, values: Values, fold: int, identity: Any, partials: Values
) -> None:
    for block in range(first, last):
        part, a = values[block * _BLOCK : (block + 1) * _BLOCK], identity
        b = c = d = a
        for row in range(len(part) // 4):
            a, b = _join(fold, a, part[4 * row]), _join(fold, b, part[4 * row + 1])
            c, d = _join(fold, c, part[4 * row + 2]), _join(fold, d, part[4 * row + 3])
        partials[0, block], partials[1, block], partials[2, block], partials[3, block] = a, b, c, d
        for k in range(len(part) // 4 * 4, len(part)):
            partials[k % 4, block] = _join(fold, partials[k % 4, block], part[k])


@Ranged
def _segments(
    first: int,
    last: int,
    offsets: Indices,
    values: Values,
    columns: Indices,
    x: Values,
    fold: int,
    combine: int,
    identity: Any,
    out: Values,
) -> None:
    for row in range(first, last):
        total = identity
        for start in range(offsets[row], offsets[row + 1], _BLOCK):
            partial = identity
            for k in range(np.uint32(start), np.uint32(min(start + _BLOCK, offsets[row + 1]))):
                term = values[k]
                if combine == Combine.MULTIPLY.value:
                    term = values.dtype.type(term * x[columns[k]])
                elif combine == Combine.ADD.value:
                    term = values.dtype.type(term + x[columns[k]])
                partial = _join(fold, partial, term)
            total = _join(fold, total, partial)
        out[row] = total


@Ranged
def _softmax(
    first: int,
    last: int,
    offsets: Indices,
    edges: Indices,
    energy: Floats,
    beta: float,
    threshold: float,
    out: Floats,
) -> None:
    """Energies count from the node's most favoured one, and in halves so that none overflows."""
    half = math.copysign(0.5, beta)
    for node in range(first, last):
        own, least = edges[offsets[node] : offsets[node + 1]], np.inf
        for edge in own:
            if energy[edge] <= threshold:
                least = min(least, half * energy[edge])
        total = 0.0
        for start in range(0, len(own), _BLOCK):
            partial = 0.0
            for edge in own[start : start + _BLOCK]:
                exponent = abs(beta) * (least - half * energy[edge])
                out[edge] = math.exp(2 * exponent) if energy[edge] <= threshold else 0.0
                partial += out[edge]
            total += partial
        for edge in own:
            out[edge] /= max(total, 1.0)


@Ranged
def _peaks(
    first: int,
    last: int,
    offsets: Indices,
    energy: Floats,
    high: float,
    largest: Floats,
    counts: Indices,
) -> None:
    for node in range(first, last):
        peak, count = -np.inf, 0
        for k in range(offsets[node], offsets[node + 1]):
            peak, count = max(peak, energy[k]), count + (energy[k] > high)
        largest[node], counts[node] = peak if peak > -np.inf else 0.0, count


@Ranged
def _route(
    first: int,
    last: int,
    nodes: Indices,
    energy: Floats,
    thresholds: Floats,
    peaks: Floats,
    counts: Indices,
    lanes: Indices,
    confidence: Floats,
    high_edges: Indices,
    largest: Floats,
    reasons: Indices,
    blocks: Floats,
) -> None:
    for block in range(first, last):
        blocks[:, :, block] = 0
        for item in range(block * _BLOCK, min((block + 1) * _BLOCK, len(nodes))):
            node, lane, nearest = nodes[item], 0, 1.0
            for threshold in thresholds:
                lane += energy[node] >= threshold
                nearest = min(nearest, abs(energy[node] - threshold))
            lanes[item], confidence[item] = lane, min(10 * nearest, 1.0)
            high_edges[item], largest[item] = counts[node], peaks[node]
            reasons[item] = 1 if counts[node] > 2 else 2 if peaks[node] > thresholds[2] else 0
            blocks[0, lane, block] += 1
            blocks[1, lane, block] += energy[node]


@Ranged
def _minplus(first: int, last: int, a: Indices, b: Indices, c: Indices) -> None:
    c[first:last] = INFINITY
    for start in range(0, len(b), _DEPTH):
        for i in range(first, last):
            best = c[i]
            for k in range(start, min(start + _DEPTH, len(b))):
                step, room, others = a[i, k], np.uint32(INFINITY - a[i, k]), b[k]
                for j in range(len(best)):
                    best[j] = min(best[j], np.uint32(min(others[j], room) + step))


@Ranged
def _dijkstra(
    first_share: int,
    last_share: int,
    shares: int,
    offsets: Indices,
    columns: Indices,
    lengths: Values,
    known: NDArray[np.float64],
    found: NDArray[np.float64],
) -> None:
    """Dijkstra's search within one thread's cells, from what the last round `known` improves.

    Rounded addition is monotone, so the rounds end on the same bits however cells are shared out.
    """
    first, last = len(found) * first_share // shares, len(found) * last_share // shares
    queue = [(0.0, np.int64(0))][:0]
    for cell in range(first, last):
        best = found[cell]
        for k in range(offsets[cell], offsets[cell + 1]):
            best = min(best, known[columns[k]] + lengths[k])
        if best < found[cell]:
            found[cell] = best
            heapq.heappush(queue, (best, np.int64(cell)))
    while queue:
        reached, nearest = heapq.heappop(queue)
        if reached > found[nearest]:
            continue
        for k in range(offsets[nearest], offsets[nearest + 1]):
            other, further = columns[k], reached + lengths[k]
            if first <= other < last and further < found[other]:
                found[other] = further
                heapq.heappush(queue, (further, np.int64(other)))
