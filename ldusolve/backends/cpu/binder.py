"""Binds operations to Numba kernels."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Any, assert_never

import numpy as np

from ...program import operations as ops
from ...program.layout import Stages, first_ghost, padded
from ...program.operands import ONE, Precision, Rectangular, Term, Vector
from ...program.operations import MAX_PARTIALS, REGISTERS, SLOTS, Sums
from ...runtime.inputs import Floats
from ...runtime.jit import Ranged
from ...runtime.lanes import LANES, size_of
from ...runtime.tape import Call
from ...runtime.team import Team
from . import block_kernels, indexed, rectangular, streams
from .calculator import calculate, script
from .inverse import invert

_SPANS = 256, 1024  # rows in a block: the least, and as many as make its sums cheap
_BLOCKS = 64  # that give each of many threads an even share
_CELL_ROWS = 2  # scalar rows that take as long as one row of a block
_NO_RUNS = np.empty(0, np.uint32)
_NOTHING: dict[Precision, Floats] = {
    dtype: np.empty(0, dtype) for dtype in (np.float32, np.float64)
}


def blocks(size: int) -> tuple[int, int]:
    """How many blocks cover `size` rows, and the rows in each."""
    usual = min(max(-(-size // _BLOCKS), _SPANS[0]), _SPANS[1])
    span = padded(max(usual, -(-size // MAX_PARTIALS)), LANES)
    return max(1, -(-size // span)), span


def _data(vector: Vector | None, dtype: Precision) -> Any:
    return vector.data if vector else _NOTHING[dtype]


def _arrays(matrix: Rectangular) -> tuple[int, Any, Any]:
    return matrix.rows.n_rows, matrix.pattern, matrix.values.data


def _factors(terms: Iterable[Term | None]) -> Floats:
    pairs = [(term.constant, term.register) if term else (0, 0) for term in terms]
    return np.array(pairs, np.float64).ravel()


class Binder:
    def __init__(self, team: Team, *columns: int) -> None:
        """With a number of `columns`, each register and each partial sum has an axis for them."""
        self._team, self.registers = team, np.zeros((REGISTERS, *columns))
        self.registers[ONE] = 1
        self.partials = np.empty((SLOTS, MAX_PARTIALS, 4, *columns))
        self.counts = [0] * SLOTS  # partials that the last bound operation leaves in each slot

    def _call(self, kernel: Ranged, count: int, *arguments: Any, rows: int) -> Call:
        return Call(kernel, arguments, count, self._team.divide(count, rows))

    def bind(self, op: ops.Operation) -> list[Call]:
        if not isinstance(op, ops.Pivot | ops.Sweep):
            return [self._bind(op)]
        if isinstance(op, ops.Pivot):
            options = op.matrix.layout.mirrors_at, int(op.damps), np.array([op.inflation])
            return self._staged(block_kernels.pivot, op, *options, op.out.data)
        inverses, work, base = op.inverses.data, op.work.data, _data(op.base, op.work.dtype)
        forward = self._staged(block_kernels.forward, op, inverses, op.b.data, work)
        results = base, op.out.data
        return forward + self._staged(block_kernels.backward, op, inverses, work, *results)[::-1]

    def _staged(self, kernel: Ranged, op: ops.Pivot | ops.Sweep, *more: Any) -> list[Call]:
        """A call for each stage of a sweep."""
        layout, size, values = op.matrix.layout, op.matrix.block_size, op.matrix.values.data
        n = layout.n_rows
        offsets, runs, cells = layout.stages if op.eliminates else Stages([0, n], None, [n])
        rest = _NO_RUNS if runs is None else runs, layout.columns_at, op.matrix.pattern
        return [
            self._call(
                kernel, end - start, size_of(size), start, *rest, int(op.eliminates), values, *more,
                rows=_CELL_ROWS * size * wide + 1,
            )
            for (start, end), wide in zip(pairwise(offsets), cells, strict=True)
        ]  # fmt: skip

    def _bind(self, op: ops.Operation) -> Call:
        match op:
            case ops.Apply(out, matrix, x, b, weight) if matrix.block_size > 1:
                return self._call(
                    block_kernels.apply, len(op.slices), size_of(matrix.block_size),
                    op.slices.start, matrix.layout.columns_at, matrix.pattern, matrix.values.data,
                    x.data, _data(b, x.dtype), _data(weight, x.dtype), out.data,
                    rows=_CELL_ROWS * out.size + 1,
                )  # fmt: skip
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
                return self._multiply(op)
            case ops.Compose():
                return self._compose(op)
            case ops.Dense(out, matrix, b):
                return Call(indexed.dense, (matrix.data, b.data, np.empty(b.size), out.data))
            case ops.Invert(out, matrix):
                n = matrix.size
                work = np.empty((n, n)), np.empty(n), np.empty(n)
                return Call(invert, (matrix.pattern, matrix.values.data, *work, out.data))
            case ops.Weigh(out, matrix, damping):
                arguments = matrix.pattern, matrix.values.data, np.array([damping], float), out.data
                return self._call(streams.weigh, matrix.layout.n_slices, *arguments, rows=out.size)
            case ops.Substitute(out, b, pivots, rows, columns, lower, upper):
                arrays = b.data, pivots, rows, columns, lower, upper, out.data
                return Call(indexed.substitute, arrays)
            case ops.Calculate():
                return self._calculate(op)
            case ops.Pivot() | ops.Sweep() | ops.Call() | ops.Share() | ops.Exchange():
                raise TypeError(f"{type(op).__name__} is not a kernel")
        assert_never(op)

    def _partials_for(self, sums: Sums | None, count: int) -> Floats:
        if sums is None:
            return self.partials[0, :0]
        self.counts[sums.slot] = count
        return self.partials[sums.slot, :count]

    def _apply(self, op: ops.Apply) -> Call:
        size, matrix = LANES * len(op.slices), op.matrix
        count, span = blocks(size)
        wide = (op.b or op.x).dtype
        first, second = op.sums.partners if op.sums else (op.b, None)
        return self._call(
            streams.apply, count, span // LANES, op.slices.start, op.slices.stop, matrix.pattern,
            matrix.values.data, op.x.data, op.out.data, int(op.b is not None), _data(first, wide),
            _data(op.weight, matrix.dtype), _data(second, wide),
            self._partials_for(op.sums, count), rows=max(size, matrix.layout.n_entries // 6),
        )  # fmt: skip

    def _combine(self, op: ops.Combine) -> Call:
        size, dtype = op.result.size, op.result.dtype
        count, span = blocks(size)
        own, others = op.split()
        x, y = [*others, None, None][:2]
        wide = x.vector.dtype if x else dtype
        partners = op.sums.partners if op.sums else (None, None)
        return self._call(
            streams.combine, count, span, padded(size, LANES), self.registers,
            _factors([own, x, y]), _data(op.out, dtype),
            *(_data(term.vector if term else None, wide) for term in (x, y)),
            *(_data(vector, dtype) for vector in (op.weight, *partners)),
            self._partials_for(op.sums, count), rows=size,
        )  # fmt: skip

    def _true_residual(self, op: ops.TrueResidual) -> Call:
        layout, kernel = op.matrix.layout, streams.true_residual
        count, span = blocks(layout.n_rows)
        sizes: tuple[Any, ...] = span, padded(layout.n_rows, LANES)
        if layout.block_size > 1:
            kernel = streams.true_block_residual
            sizes = size_of(layout.block_size), layout.columns_at, span, layout.n_rows
        return self._call(
            kernel, count, *sizes,
            op.matrix.pattern, op.matrix.values.data, op.x.data,
            op.b.data, _data(op.keep, np.float64), self.registers[op.mean :],
            self.registers[op.weight :], op.out.data,
            self._partials_for(op.norms, count), self._partials_for(op.scaled, count),
            rows=op.out.size,
        )  # fmt: skip

    def _gather(self, op: ops.Gather) -> Call:
        size, arrays = op.out.size, (op.plan.indices, op.source.data, op.out.data)
        if op.plan.offsets is None:
            return self._call(indexed.pick, size, *arrays, rows=size // 4 + 1)
        if (width := op.width) > 1:
            sizes = size // width, size_of(width), op.source.size // width
            kernel, rows = block_kernels.sum_segments, op.source.size // 4 + 1
            return self._call(kernel, *sizes, op.plan.offsets, *arrays, rows=rows)
        weights = _data(op.weight, op.out.dtype), _data(op.weighted, op.out.dtype)
        offsets, rows = op.plan.offsets, len(op.plan.indices) // 4 + 1
        return self._call(
            indexed.sum_segments, len(offsets) - 1, offsets, *arrays, *weights, rows=rows
        )

    def _prolong(self, op: ops.Prolong) -> Call:
        x, y = [*op.terms, None][:2]
        sources = (_data(term.vector if term else None, op.out.dtype) for term in (x, y))
        arguments = self.registers, _factors([x, y]), op.parents, *sources, op.out.data
        if (width := op.width) > 1:
            sizes = op.out.size // width, size_of(width), op.terms[0].vector.size // width
            return self._call(block_kernels.prolong, *sizes, *arguments, rows=op.out.size + 1)
        return self._call(indexed.prolong, len(op.parents) // LANES, *arguments, rows=op.out.size)

    def _multiply(self, op: ops.Multiply) -> Call:
        matrix, rows, n = op.matrix, op.matrix.rows, op.x.size
        return self._call(
            rectangular.multiply, op.out.size // matrix.height, size_of(matrix.height),
            size_of(matrix.width), rows.offsets, rows.columns, matrix.values.data, op.x.data, n,
            first_ghost(n, LANES) - n, int(op.adds), op.out.data, rows=matrix.values.size // 4 + 1,
        )  # fmt: skip

    def _compose(self, op: ops.Compose) -> Call:
        out, left, right = op.out, op.left, op.right
        terms = int(left.rows.offsets[op.rows.stop] - left.rows.offsets[op.rows.start])
        return self._call(
            rectangular.compose, len(op.rows), op.rows.start,
            *map(size_of, (out.height, left.width, out.width)), out.rows.n_columns,
            left.first_block, *_arrays(left), *_arrays(right), out.first_block, *_arrays(out),
            rows=terms * out.width + 1,
        )  # fmt: skip

    def _calculate(self, op: ops.Calculate) -> Call:
        totals = [(sums.slot, self.counts[sums.slot], sums.register) for sums in op.totals]
        return Call(calculate, (*script(totals, op.instructions), self.partials, self.registers))
