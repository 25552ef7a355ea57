"""Binds operations to the WGSL kernels."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, assert_never

import numpy as np

from ...program import operations as ops
from ...program.columns import WIDTH
from ...program.operands import ONE, Matrix, Precision, Term, Vector
from ...program.operations import MAX_PARTIALS, REGISTERS, SLOTS, Sums
from ...runtime.errors import BackendError
from . import rectangular
from .blocks import pack
from .device import GROUP, MAX_TURNS, RESIDENT, Device, groups_for, summing_groups
from .fusion import BINDINGS, Corrected, Restricted, Step, fused
from .native import Dispatch

HEIGHT = 32
MAX_ROW = 240_000  # entries for one thread; Mesa silently ends a shader after 65,535 loop turns

_COLUMNS = 12  # of blocks, for each thread of a product
_MEMBERS = 8  # as in restrict_residual.wgsl
_BATCH, _FORWARDED = 64, 0x10000  # as in calculate.wgsl
_PANEL = 32  # as in invert/panel.wgsl
# Kernels that know no columns.
_SINGLE = "true_residual", "weigh", "invert", "blocks", "multiply", "compose"
_OWN = (  # the arrays that each column has
    "x", "y", "b", "u", "v", "partner", "source", "out", "weighted", "registers", "partials", "halt"
)  # fmt: skip


def _parts(matrix: Matrix) -> int:
    """Threads for each row: as many as the device has room for and the rows have work for."""
    parts, width = 1, matrix.layout.widest
    while parts < GROUP // HEIGHT and 2 * parts * matrix.size <= RESIDENT and 8 * parts < width:
        parts *= 2
    return parts


def _data(vector: Vector | None) -> Any:
    return vector.data if vector else None


def _factor(term: Term | None) -> tuple[float, int, int, int]:
    return (float(term.constant), term.register, 0, 0) if term else (0.0, 0, 0, 0)


def _stages(op: ops.Pivot | ops.Sweep) -> list[range]:
    layout = op.matrix.layout
    offsets = layout.stages.offsets if op.eliminates else [0, layout.n_rows]
    return [range(*each) for each in pairwise(offsets)]


def _forwarded(op: ops.Calculate) -> Iterator[tuple[int, int, int, int]]:
    """The instructions, with operands that their batch computes named by their producers."""
    producers: dict[int, int] = {}
    for place, (code, target, a, b) in enumerate(op.instructions):
        if place % _BATCH == 0:
            producers = {}
        yield code, target, producers.get(a, a), producers.get(b, b)
        if code < ops.Code.PUT:
            producers[target] = _FORWARDED + place % _BATCH


class Binder:
    def __init__(self, device: Device, dtype: Precision, columns: int = 1) -> None:
        self._device, self._dtype, self._columns = device, dtype, columns
        row = columns * np.dtype(dtype).itemsize
        self.registers = device.buffer(REGISTERS * row)
        self.partials = device.buffer(SLOTS * MAX_PARTIALS * 4 * row)
        self.halted = device.buffer(16 * WIDTH)
        for column in range(columns):
            device.poke(self.registers, column * REGISTERS + ONE, np.ones(1, dtype))
        self._bound: dict[tuple[Any, ...], Dispatch] = {}
        self._counts = [0] * SLOTS  # partials that the last bound operation leaves in each slot

    def bind(self, operations: Sequence[ops.Operation]) -> list[Dispatch]:
        """Equal steps share a dispatch, as a cycle's visits of one level do."""
        steps = fused(operations) if self._device.memory.bindings >= BINDINGS else operations
        try:
            return [each for step in steps for each in self._dispatches(step)]
        finally:
            self._bound = {}

    def _dispatches(self, op: Step) -> list[Dispatch]:
        match op:
            case ops.Invert():
                return self._invert(op)
            case ops.Pivot():
                return self._pivot(op)
            case ops.Sweep():
                return self._sweep(op)
        return [self._bind(op)]

    def _bind(self, op: Step) -> Dispatch:
        match op:
            case Corrected(prolong, sweep):
                return self._apply(sweep, prolong)
            case Restricted(residual, gather):
                return self._restrict(residual, gather)
            case ops.Apply() if op.matrix.block_size > 1:
                return self._apply_blocks(op)
            case ops.Apply():
                return self._apply(op)
            case ops.Combine():
                return self._combine(op)
            case ops.TrueResidual():
                return self._true_residual(op)
            case ops.Gather():
                return self._gather(op)
            case ops.Prolong():
                return self._prolong(op)
            case ops.Multiply():
                return self._launch(rectangular.multiply(op, HEIGHT))
            case ops.Compose():
                return self._launch(rectangular.compose(op))
            case ops.Dense(out, matrix, b):
                buffers = {"matrix": matrix.data, "b": b.data, "out": out.data}
                types: dict[str, Precision | int] = {"Wide": matrix.dtype}
                return self._kernel("dense", -(-b.size // 4), (b.size,), b.dtype, types, **buffers)
            case ops.Weigh():
                return self._weigh(op)
            case ops.Calculate():
                return self._calculate(op)
            case (
                ops.Invert()
                | ops.Pivot()
                | ops.Sweep()
                | ops.Substitute()
                | ops.Call()
                | ops.Share()
                | ops.Exchange()
            ):
                raise BackendError(f"a GPU cannot run the operation {type(op).__name__}")
        assert_never(op)

    def _kernel(
        self, name: str, groups: int, words: tuple[float, ...], real: Precision,
        types: dict[str, Precision | int] | None = None, factors: tuple[float, ...] = (),
        **buffers: Any,
    ) -> Dispatch:  # fmt: skip
        if (key := (name, groups, words, factors, *buffers.values())) not in self._bound:
            device, aliases = (
                self._device,
                {"Real": real, "Wide": real, "Out": real, "Scalar": self._dtype},
            )
            buffers |= {
                "halted": self.halted,
                "registers": self.registers,
                "partials": self.partials,
            }
            buffers["parameters"] = device.block(pack(*words))
            buffers["factors"] = device.block(pack(*factors)) if factors else None
            grid = (groups, 1) if name.startswith(_SINGLE) else (self._columns, groups)
            self._bound[key] = device.bind(
                name, aliases | (types or {}), grid, self._wide, **buffers
            )
        return self._bound[key]

    def _launch(self, launch: rectangular.Launch) -> Dispatch:
        if self._device.is_software and launch.turns > MAX_TURNS:
            raise BackendError("a row is too long for a software adapter. Use a CPU backend")
        return self._kernel(*launch[:5], **launch.buffers)

    @property
    def _wide(self) -> tuple[str, ...]:
        return _OWN if self._columns > 1 else ()

    def _first_partial(self, sums: Sums | None, groups: int) -> int:
        if sums is None:
            return 0
        self._counts[sums.slot] = groups
        return sums.slot * MAX_PARTIALS

    def _rows(self, matrix: Matrix, groups: int, rows: int = 0) -> tuple[int, dict[str, Any]]:
        """The threads that cover a matrix, and its bindings."""
        layout = matrix.layout
        threads = layout.n_slices * HEIGHT
        turns = -(-(rows or threads) // (groups * GROUP))  # rows for each thread
        if turns * layout.widest > MAX_ROW and np.sort(layout.widths)[-turns:].sum() > MAX_ROW:
            raise BackendError(
                f"a row has {layout.widest:,} entries, but on a GPU the limit for the longest"
                f" {turns} together is {MAX_ROW:,}. Use a CPU backend"
            )
        return threads, {"pattern": matrix.pattern, "values": matrix.values.data}

    def _apply(self, op: ops.Apply, prolong: ops.Prolong | None = None) -> Dispatch:
        parts = _parts(op.matrix)
        groups = (summing_groups if op.sums else groups_for)(parts * HEIGHT * len(op.slices))
        _, matrix = self._rows(op.matrix, groups, HEIGHT * max(1, len(op.slices)))
        rows = HEIGHT * op.slices.start, HEIGHT * op.slices.stop
        b, partner = op.sums.partners if op.sums else (op.b, None)
        real = op.matrix.dtype
        flags = (given is not None for given in (op.b, op.weight, op.sums, b, partner))
        words = *rows, parts, op.matrix.holds_sums, *flags, self._first_partial(op.sums, groups)
        name, factors = "apply", tuple[float, ...]()
        if prolong:
            u, v = prolong.terms[0], [*prolong.terms, None][1]
            name, factors = "apply_corrected", (*_factor(u), *_factor(v))
            matrix |= {"parents": prolong.parents, "u": u.vector.data, "v": (v or u).vector.data}
        return self._kernel(
            name, groups, words, real, {"Wide": (op.b or op.x).dtype, "Out": op.out.dtype}, factors,
            x=op.x.data, b=_data(b), weight=_data(op.weight), partner=_data(partner),
            out=op.out.data, **matrix,
        )  # fmt: skip

    def _on_blocks(
        self, name: str, matrix: Matrix, headers: range, words: tuple[float, ...],
        types: dict[str, Precision] | None = None, groups: int = 0, power: int = 1, **buffers: Any,
    ) -> Dispatch:  # fmt: skip
        """By default, a thread has one row of a cell, and a workgroup has whole cells.

        Its turns for each block are that `power` of the block size.
        """
        layout, size = matrix.layout, matrix.block_size
        groups = groups or groups_for(-(-len(headers) // (GROUP // size)) * GROUP)
        if layout.widest * (size + 1) ** power > MAX_TURNS:
            raise BackendError(
                f"a cell has {layout.widest:,} faces, but on a GPU the limit for blocks of {size}"
                f" is {MAX_TURNS // (size + 1) ** power:,}. Use a CPU backend"
            )
        span = headers.start, headers.stop, layout.columns_at, matrix.holds_sums
        return self._kernel(
            f"blocks/{name}", groups, (*span, *words), matrix.dtype, {"K": size, **(types or {})},
            pattern=matrix.pattern, values=matrix.values.data, **buffers,
        )  # fmt: skip

    def _apply_blocks(self, op: ops.Apply) -> Dispatch:
        layout, size = op.matrix.layout, op.matrix.block_size
        parts = min(
            max(size * layout.n_entries // max(layout.n_rows, 1) // _COLUMNS, 1), GROUP // size
        )
        groups = groups_for(-(-len(op.slices) // (GROUP // (size * parts))) * GROUP)
        flags = op.b is not None, op.weight is not None, parts
        types = {"Wide": (op.b or op.x).dtype, "Out": op.out.dtype}
        arrays = {"x": op.x.data, "b": _data(op.b), "weight": _data(op.weight), "out": op.out.data}
        return self._on_blocks("apply", op.matrix, op.slices, flags, types, groups, **arrays)

    def _pivot(self, op: ops.Pivot) -> list[Dispatch]:
        words = op.eliminates, op.damps, op.matrix.layout.mirrors_at, float(op.inflation)
        power = 3 if op.eliminates else 2 * op.matrix.holds_sums
        return [
            self._on_blocks(
                "pivot", op.matrix, each, words, None, groups_for(len(each)), power, out=op.out.data
            )
            for each in _stages(op)
        ]

    def _sweep(self, op: ops.Sweep) -> list[Dispatch]:
        """The last stage has no later cells, so its forward half ends it."""
        b, base = (None if each in (op.work, op.out) else each for each in (op.b, op.base))
        flags = op.eliminates, b is not None, base is not None, op.base is op.out
        arrays = {"inverses": op.inverses, "b": b, "work": op.work, "base": base, "out": op.out}
        types, buffers = (
            {"Wide": op.b.dtype, "Out": op.out.dtype},
            {n: _data(v) for n, v in arrays.items()},
        )
        *earlier, last = _stages(op)
        steps = [*((each, True, False) for each in earlier), (last, True, True)]
        steps += [(each, False, True) for each in reversed(earlier)]
        return [
            self._on_blocks(
                "sweep", op.matrix, each, (goes_forward, ends, *flags), types, **buffers
            )
            for each, goes_forward, ends in steps
        ]

    def _restrict(self, residual: ops.Apply, op: ops.Gather) -> Dispatch:
        A, parts = residual.matrix, _parts(residual.matrix)
        words = op.out.size, A.size, parts, A.holds_sums
        return self._kernel(
            "restrict_residual", groups_for(_MEMBERS * parts * op.out.size), words, A.dtype,
            pattern=A.pattern, values=A.values.data, x=residual.x.data, b=_data(residual.b),
            offsets=op.plan.offsets, indices=op.plan.indices, weight=_data(op.weight),
            out=op.out.data, weighted=_data(op.weighted),
        )  # fmt: skip

    def _combine(self, op: ops.Combine) -> Dispatch:
        size, real = op.result.size, op.result.dtype
        groups = (summing_groups if op.sums else groups_for)(size)
        own, others = op.split()
        x, y = [*others, None, None][:2]
        u, v = op.sums.partners if op.sums else (None, None)
        flags = (given is not None for given in (op.out, op.weight, op.sums, u, v))
        first_partial = self._first_partial(op.sums, groups)
        words = *_factor(own), *_factor(x), *_factor(y), size, *flags, first_partial, 0
        return self._kernel(
            "combine", groups, words, real, {"Wide": x.vector.dtype if x else real},
            x=x and x.vector.data, y=y and y.vector.data, weight=_data(op.weight), u=_data(u),
            v=_data(v), out=_data(op.out) or self._device.unwritten,
        )  # fmt: skip

    def _true_residual(self, op: ops.TrueResidual) -> Dispatch:
        groups, layout = summing_groups(op.out.size), op.matrix.layout
        firsts = (self._first_partial(sums, groups) for sums in (op.norms, op.scaled))
        words = op.keep is not None, op.mean, op.weight, *firsts
        arrays = {"x": op.x.data, "b": op.b.data, "keep": _data(op.keep), "out": op.out.data}
        if layout.block_size > 1:
            cells = range(layout.n_rows)
            return self._on_blocks("true_residual", op.matrix, cells, words, None, groups, **arrays)
        threads, matrix = self._rows(op.matrix, groups)
        return self._kernel(
            "true_residual", groups, (0, threads, 0, 0, *words), np.float64, **arrays, **matrix
        )

    def _invert(self, op: ops.Invert) -> list[Dispatch]:
        n, wide, matrix = op.matrix.size, op.out.dtype, op.matrix
        work = self._device.buffer((2 * _PANEL + 2) * (n + 1) * wide().itemsize, cleared=False)

        def step(name: str, groups: int, **more: Any) -> Dispatch:
            arrays = {"inverse": op.out.data, "work": work, **more}
            return self._kernel(
                f"invert/{name}", groups, (n,), np.float32, {"Wide": wide}, **arrays
            )

        spread = step("spread", n, pattern=matrix.pattern, values=matrix.values.data)
        pivot = step("pivot", n * _PANEL // GROUP + 1)
        eliminate = step("eliminate", -(-n // GROUP) * (n // 4 + 1))
        return [spread, *[pivot, eliminate] * -(-n // _PANEL)]

    def _weigh(self, op: ops.Weigh) -> Dispatch:
        groups, real = groups_for(op.out.size), op.matrix.dtype
        threads, matrix = self._rows(op.matrix, groups)
        words = threads, op.matrix.holds_sums, float(op.damping)
        return self._kernel("weigh", groups, words, real, out=op.out.data, **matrix)

    def _gather(self, op: ops.Gather) -> Dispatch:
        words = op.out.size, op.plan.offsets is not None, op.weighted is not None, op.source.size
        return self._kernel(
            "gather", groups_for(op.out.size), words, op.out.dtype, {"K": op.width},
            offsets=op.plan.offsets, indices=op.plan.indices, source=op.source.data,
            weight=_data(op.weight), out=op.out.data,
            weighted=_data(op.weighted) or self._device.unwritten,
        )  # fmt: skip

    def _prolong(self, op: ops.Prolong) -> Dispatch:
        x, y = [*op.terms, None][:2]
        words = *_factor(x), *_factor(y), op.out.size, op.terms[0].vector.size
        return self._kernel(
            "prolong", groups_for(op.out.size), words, op.out.dtype, {"K": op.width},
            parents=op.parents, x=x and x.vector.data, y=y and y.vector.data, out=op.out.data,
        )  # fmt: skip

    def _calculate(self, op: ops.Calculate) -> Dispatch:
        totals = [(s.slot * MAX_PARTIALS, self._counts[s.slot], s.register, 0) for s in op.totals]
        threads = GROUP >> max(len(totals) - 1, 0).bit_length() if totals else 1
        words = [(len(totals), len(op.instructions), threads, 0), *totals, *_forwarded(op)]
        script = self._device.block(np.array(words, np.uint32).tobytes())
        return self._device.bind(
            "calculate", {"Wide": self._dtype, "Scalar": self._dtype}, (self._columns, 1),
            self._wide, script=script, partials=self.partials, registers=self.registers,
            halt=self.halted,
        )  # fmt: skip
