"""Binds the graph kernels to their WGSL, on the solver's device.

WGSL may assume that no infinity occurs. So in minima and maxima the largest float stands for it.
"""

import math
from functools import partial
from typing import Any

import numpy as np

from ..backends.gpu.blocks import pack
from ..backends.gpu.device import MAX_GROUPS, Device, groups_for, summing_groups
from ..backends.gpu.native import Dispatch
from ..program.operands import Precision
from ..runtime.errors import BackendError
from ..runtime.inputs import Floats, Indices, frozen
from ..runtime.team import Team
from .cpu import CpuKernels
from .kernels import Combine, Fold, Job, Kernels, Routes, Values

MAX_ROW = 2**25  # entries; Mesa silently ends a shader after 65,535 loop turns
_LONGEST_SHORT = 64  # entries in a row that one thread takes
_TILE, _DEPTH = 64, 8192  # of minplus: a workgroup's rows and columns, and one dispatch's k
_MOST_SWEEPS = 256  # between two looks at the distances


def _words(value: float) -> list[int]:
    return list(np.array([value], np.float64).view(np.uint32).tolist())


def _identity(fold: Fold, dtype: np.dtype[Any]) -> Any:
    return np.nan_to_num(fold.identity(dtype))


def _reaches_the_end(fold: Fold, *arrays: Values) -> bool:
    """Whether a minimum or maximum could not tell these floats from its identity."""
    sizes = ((max(-a.min(), a.max()), a.dtype) for a in arrays if a.dtype.kind == "f" and a.size)
    return fold is not Fold.SUM and any(size >= np.finfo(dtype).max for size, dtype in sizes)


def _with_infinities(job: Job[Values], fold: Fold) -> Job[Values]:
    def result() -> Values:
        out = job.result()
        if fold is not Fold.SUM and out.dtype.kind == "f":
            out[out == _identity(fold, out.dtype)] = fold.identity(out.dtype)
        return out

    return Job(job.run, result)


class GpuKernels(Kernels):
    def __init__(self, device: Device, widest: Precision) -> None:
        self._device, self._widest = device, widest

    def reduce(self, values: Values, fold: Fold) -> Job[Values]:
        device, values = self._device, self._rounded("values", values)
        if _reaches_the_end(fold, values):
            return CpuKernels(Team()).reduce(frozen(values), fold)
        identity, row_bytes = _identity(fold, values.dtype), 4 * values.itemsize
        step = 4 * (
            device.memory.piece_bytes // row_bytes
        )  # so that no number of bindings limits it
        pieces = [values[start : start + step] for start in range(0, len(values), step)]
        sizes = [-(-len(piece) // 4) for piece in pieces]
        firsts = np.cumsum([0, *map(summing_groups, sizes)]).tolist()
        partials, out = device.buffer(firsts[-1] * row_bytes), device.buffer(row_bytes)
        bind = partial(self._bind, "reduce", values.dtype.type, identity=self._hold(identity))

        dispatches = []
        for piece, size, first in zip(pieces, sizes, firsts, strict=False):
            rows = device.hold(piece, size=size * row_bytes)
            device.poke(rows, len(piece), np.full(-len(piece) % 4, identity))
            words = size, fold, first
            dispatches.append(bind(summing_groups(size), words, rows=rows, out=partials))
        dispatches.append(bind(1, (firsts[-1], fold, 0), rows=partials, out=out))
        return _with_infinities(self._job(dispatches, out, 4, values.dtype.type), fold)

    def segmented_reduce(
        self, offsets: Indices, values: Values, fold: Fold, combine: Combine, columns: Indices,
        x: Values,
    ) -> Job[Values]:  # fmt: skip
        values, x, n = self._rounded("values", values), self._rounded("x", x), len(offsets) - 1
        if _reaches_the_end(fold, values, x):
            terms = frozen(values), fold, combine, columns, frozen(x)
            return CpuKernels(Team()).segmented_reduce(offsets, *terms)
        out, hold = self._device.buffer(n * values.itemsize), self._device.hold
        dispatches = self._fold_rows(
            _Rows(self._device, offsets), values.dtype.type, fold, combine,
            values=hold(values), columns=hold(columns), x=hold(x), out=out,
        )  # fmt: skip
        return _with_infinities(self._job(dispatches, out, n, values.dtype.type), fold)

    def edge_softmax(
        self, source: Indices, offsets: Indices, edges: Indices, energy: Floats, beta: float,
        threshold: float,
    ) -> Job[Floats]:  # fmt: skip
        device, real, n = self._device, self._widest, len(edges)
        rows, on_edges, on_energy = _Rows(device, offsets), device.hold(edges), device.hold(energy)
        weights, sums = (device.buffer(size * real().itemsize) for size in (n, rows.count))
        finding, peaks = self._peaks(rows, on_edges, on_energy, threshold, True, beta >= 0)
        fraction, exponent = math.frexp(abs(beta))
        each_edge = partial(
            self._bind, "softmax", real, groups_for(n), beta_fraction=self._hold(real(fraction)),
            source=device.hold(source), energy=on_energy, peaks=peaks, sums=sums, weights=weights,
        )  # fmt: skip
        words = *_words(threshold), n, beta >= 0, exponent % 2**32
        summing = self._fold_rows(
            rows, real, Fold.SUM, Combine.ONLY_X, values=None, columns=on_edges, x=weights, out=sums
        )
        dispatches = [*finding, each_edge((*words, False)), *summing, each_edge((*words, True))]
        return self._job(dispatches, weights, n, real)

    def route(
        self, nodes: Indices, node_energy: Floats, offsets: Indices, edge_energy: Floats,
        thresholds: Floats, high: float,
    ) -> Job[Routes]:  # fmt: skip
        device, real, n, groups = self._device, self._widest, len(nodes), summing_groups(len(nodes))
        rounded, energy = self._rounded("node_energy", node_energy), device.hold(node_energy)
        rows = _Rows(device, offsets)
        finding, peaks = self._peaks(rows, None, device.hold(edge_energy), high, False, False)
        verdicts, confidence, partials = (
            device.buffer(size)
            for size in (16 * n, n * real().itemsize, 8 * groups * real().itemsize)
        )
        routing = self._bind(
            "route", real, groups, (n,), thresholds=device.hold(thresholds), energy=energy,
            rounded_energy=energy if rounded is node_energy else device.hold(rounded), peaks=peaks,
            nodes=device.hold(nodes), verdicts=verdicts, confidence=confidence, partials=partials,
        )  # fmt: skip

        def result() -> Routes:
            words = device.fetch(verdicts, 0, 4 * n, np.uint32).reshape(n, 4)
            sums = device.fetch(partials, 0, 8 * groups, real).reshape(-1, 2, 4)
            counts, totals = sums.sum(axis=0, dtype=np.float64)
            reason, lane = np.divmod(words[:, 2], 4)
            return Routes(
                lane, device.fetch(confidence, 0, n, real).astype(np.float64), words[:, 3].copy(),
                words.view(np.float64)[:, 0].copy(), reason, counts.astype(np.int64), totals,
            )  # fmt: skip

        return Job(partial(device.run, [*finding, routing]), result)

    def minplus(self, a: Indices, b: Indices) -> Job[Indices]:
        device, (rows, depth), columns = self._device, a.shape, b.shape[1]
        tiles = -(-rows // _TILE) * -(-columns // _TILE)
        buffers = {"c": device.buffer(4 * rows * columns), "a": device.hold(a), "b": device.hold(b)}
        dispatches = [
            self._bind(
                "minplus", np.uint32, min(MAX_GROUPS, tiles - tile),
                (rows, depth, columns, tile, k, min(k + _DEPTH, depth)), **buffers,
            )
            for k in range(0, depth, _DEPTH)
            for tile in range(0, tiles, MAX_GROUPS)
        ]  # fmt: skip
        job = self._job(dispatches, buffers["c"], rows * columns, np.uint32)
        return Job(job.run, lambda: job.result().reshape(rows, columns))

    def distance(
        self, offsets: Indices, columns: Indices, lengths: Values, start: Values
    ) -> Job[Values]:
        """Sweeps of Bellman and Ford, each of which lengthens the paths by one face."""
        device, lengths = self._device, np.nan_to_num(self._rounded("lengths", lengths))
        start, real = np.nan_to_num(start.astype(lengths.dtype)), lengths.dtype.type
        sweep = partial(
            self._fold_rows, _Rows(device, offsets), real, Fold.MIN, Combine.ADD_SATURATING,
            values=device.hold(lengths), columns=device.hold(columns),
        )  # fmt: skip
        initial, even, odd = (device.hold(start) for _ in range(3))
        first, pair = sweep(x=initial, out=even), sweep(x=even, out=odd) + sweep(x=odd, out=even)
        fetch = partial(device.fetch, even, 0, len(start), real)

        def run() -> None:
            device.run(first)
            before, sweeps = start, 8
            while not np.array_equal(before, before := fetch()):
                sweeps = min(2 * sweeps, _MOST_SWEEPS)
                device.run(pair * (sweeps // 2))

        return _with_infinities(Job(run, fetch), Fold.MIN)

    def _rounded(self, name: str, values: Values) -> Values:
        if values.dtype != np.float64 or self._widest is np.float64:
            return values
        with np.errstate(over="ignore"):
            rounded = values.astype(np.float32)
        if (overflows := np.isinf(rounded) & np.isfinite(values)).any():
            raise ValueError(f"{name} holds {values[overflows][0]}, which does not fit float32")
        return rounded

    def _hold(self, value: np.number) -> Any:
        return self._device.hold(np.array([value]))

    def _bind(
        self,
        kernel: str,
        real: type[np.number],
        groups: int,
        words: tuple[int, ...],
        **buffers: Any,
    ) -> Dispatch:
        aliases = dict.fromkeys(("Real", "Wide", "Scalar"), real)
        if kernel == "peaks":  # it folds keys, and doubles.wgsl still wants a float
            aliases["Real"] = np.float32
        parameters = self._device.block(pack(*words))
        return self._device.bind(kernel, aliases, (groups, 1), parameters=parameters, **buffers)

    def _job(
        self, dispatches: list[Dispatch], out: Any, size: int, dtype: type[np.number]
    ) -> Job[Values]:
        device = self._device
        return Job(partial(device.run, dispatches), partial(device.fetch, out, 0, size, dtype))

    def _fold_rows(
        self, rows: "_Rows", real: type[np.number], fold: Fold, combine: Combine, **buffers: Any
    ) -> list[Dispatch]:
        buffers["identity"] = self._hold(_identity(fold, np.dtype(real)))
        return [
            self._bind("segmented_reduce", real, groups, (fold, combine), **deal, **buffers)
            for groups, deal in rows.deals
        ]

    def _peaks(
        self, rows: "_Rows", edges: Any, energy: Any, bar: float, drops: bool, wants_least: bool
    ) -> tuple[list[Dispatch], Any]:
        words = *_words(bar), drops, wants_least, edges is not None
        buffers = {"edges": edges, "energy": energy, "peaks": self._device.buffer(16 * rows.count)}
        dispatches = [
            self._bind("peaks", np.uint32, groups, words, **deal, **buffers)
            for groups, deal in rows.deals
        ]
        return dispatches, buffers["peaks"]


class _Rows:
    """CSR offsets on the device, and the workgroups and bindings of segments.wgsl's dispatches."""

    def __init__(self, device: Device, offsets: Indices) -> None:
        lengths = np.diff(offsets)
        if lengths.max(initial=0) > MAX_ROW:
            raise BackendError(
                f"row {lengths.argmax()} has {lengths.max():,} entries, but on a GPU the limit is"
                f" {MAX_ROW:,}. Use a CPU backend"
            )
        self.count, long_rows = len(lengths), np.flatnonzero(lengths > _LONGEST_SHORT)
        shared = {
            "offsets": device.hold(offsets),
            "long_rows": device.hold(long_rows.astype(np.uint32)),
        }
        shares = [(groups_for(self.count), False, 0)] + [
            (min(MAX_GROUPS, len(long_rows) - first), True, first)
            for first in range(0, len(long_rows), MAX_GROUPS)
        ]
        self.deals = [
            (groups, shared | {"deal": device.block(pack(self.count, _LONGEST_SHORT, *which))})
            for groups, *which in shares
        ]
