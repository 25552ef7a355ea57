"""Binds operations to Numba kernels."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, assert_never

import numpy as np

from ...program import operations as ops
from ...program.engine import Engine, Variables
from ...program.layout import padded
from ...program.operations import MAX_PARTIALS, ONE, REGISTERS, SLOTS, Precision, Sums, Term, Vector
from ...runtime.arrays import copy_scaled
from ...runtime.inputs import Floats, Indices
from ...runtime.team import Team
from . import indexed, streams
from .calculator import calculate
from .lanes import LANES

Launch = Callable[[], bool | None]  # returns True to halt the run

_MIN_SPAN = 1024  # rows in a block
_CACHE_LINE = 64


def _blocks(size: int) -> tuple[int, int]:
    """How many blocks cover `size` rows, and the rows in each."""
    span = max(_MIN_SPAN, padded(-(-size // MAX_PARTIALS), LANES))
    return max(1, -(-size // span)), span


def _data(vector: Vector | None, dtype: Precision) -> Any:
    return vector.data if vector else np.empty(0, dtype)


def _factors(terms: Iterable[Term | None]) -> Floats:
    pairs = [(term.constant, term.register) if term else (0, 0) for term in terms]
    return np.array(pairs, np.float64).ravel()


class CpuEngine(Engine):
    dtype = np.float64
    height = LANES
    queues = False

    def __init__(self, team: Team) -> None:
        super().__init__()
        self.team = team
        self._registers = np.zeros(REGISTERS)
        self._registers[ONE] = 1
        self._partials = np.empty((SLOTS, MAX_PARTIALS, 4))
        self._counts = [0] * SLOTS  # partials that the last bound operation leaves in each slot

    def allocate(self, size: int, dtype: Precision) -> Floats:
        memory = np.zeros(size + _CACHE_LINE, dtype)
        start = -memory.ctypes.data % _CACHE_LINE // memory.itemsize
        return memory[start : start + size]

    def constant(self, indices: Indices) -> Indices:
        return indices

    def write(self, vector: Vector, array: Floats, *, start: int = 0, scale: float = 1.0) -> None:
        copy_scaled(self.team, vector.data[start : start + len(array)], array, scale)

    def read_into(self, array: Floats, vector: Vector, *, scale: float = 1.0) -> None:
        copy_scaled(self.team, array, vector.data[: vector.size], scale)

    def set(self, variables: Variables, values: Sequence[float] | Floats) -> None:
        first = variables.first_for(values)
        self._registers[first : first + len(values)] = values

    def get(self, variables: Variables) -> Floats:
        return self._registers[variables.first : variables.first + variables.count].copy()

    def partials(self, size: int) -> Floats:
        return self._partials[0, : _blocks(size)[0]]

    def compile(self, operations: Sequence[ops.Operation]) -> list[Launch]:
        return [self._bind(operation) for operation in operations]

    def run(self, program: list[Launch], times: int = 1) -> None:
        for _ in range(times):
            for launch in program:
                if launch():
                    return

    def _bind(self, op: ops.Operation) -> Launch:
        match op:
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
            case ops.Dense(out, matrix, b):
                return partial(indexed.dense, matrix.data, b.data, np.empty(b.size), out.data)
            case ops.Weigh(out, matrix, damping):
                arguments = matrix.pattern, matrix.values.data, float(damping), out.data
                return self.team.bind(
                    streams.weigh, matrix.layout.n_slices, *arguments, rows=out.size
                )
            case ops.Substitute(out, b, pivots, rows, columns, lower, upper):
                arrays = b.data, pivots, rows, columns, lower, upper, out.data
                return partial(indexed.substitute, *arrays)
            case ops.Call(out, b, function):
                target, source = out.data[: out.size], b.data[: b.size]
                return lambda: np.copyto(target, function(source.copy()))
            case ops.Calculate():
                return self._calculate(op)
            case ops.Share():
                return lambda: None  # one process has all the terms
        assert_never(op)

    def _partials_for(self, sums: Sums | None, count: int) -> Floats:
        if sums is None:
            return self._partials[0, :0]
        self._counts[sums.slot] = count
        return self._partials[sums.slot, :count]

    def _apply(self, op: ops.Apply) -> Launch:
        size, matrix = LANES * len(op.slices), op.matrix
        count, span = _blocks(size)
        wide = (op.b or op.x).dtype
        first, second = op.sums.partners if op.sums else (op.b, None)
        return self.team.bind(
            streams.apply, count, span // LANES, op.slices.start, op.slices.stop, matrix.pattern,
            matrix.values.data, op.x.data, op.out.data, op.b is not None, _data(first, wide),
            _data(op.weight, matrix.dtype), _data(second, wide),
            self._partials_for(op.sums, count), rows=size,
        )  # fmt: skip

    def _combine(self, op: ops.Combine) -> Launch:
        size, dtype = op.result.size, op.result.dtype
        count, span = _blocks(size)
        own, others = op.split()
        x, y = [*others, None, None][:2]
        wide = x.vector.dtype if x else dtype
        partners = op.sums.partners if op.sums else (None, None)
        return self.team.bind(
            streams.combine, count, span, padded(size, LANES), self._registers,
            _factors([own, x, y]), _data(op.out, dtype),
            *(_data(term.vector if term else None, wide) for term in (x, y)),
            *(_data(vector, dtype) for vector in (op.weight, *partners)),
            self._partials_for(op.sums, count), rows=size,
        )  # fmt: skip

    def _true_residual(self, op: ops.TrueResidual) -> Launch:
        count, span = _blocks(op.out.size)
        return self.team.bind(
            streams.true_residual, count, span, padded(op.out.size, LANES),
            op.matrix.pattern, op.matrix.values.data, op.x.data,
            op.b.data, _data(op.keep, np.float64), self._registers[op.mean :], op.out.data,
            self._partials_for(op.norms, count), self._partials_for(op.scaled, count),
            rows=op.out.size,
        )  # fmt: skip

    def _gather(self, op: ops.Gather) -> Launch:
        size, arrays = op.out.size, (op.plan.indices, op.source.data, op.out.data)
        if op.plan.offsets is None:
            return self.team.bind(indexed.pick, size, *arrays, rows=size // 4 + 1)
        weights = _data(op.weight, op.out.dtype), _data(op.weighted, op.out.dtype)
        offsets, rows = op.plan.offsets, len(op.plan.indices) // 4 + 1
        return self.team.bind(
            indexed.sum_segments, len(offsets) - 1, offsets, *arrays, *weights, rows=rows
        )

    def _prolong(self, op: ops.Prolong) -> Launch:
        x, y = [*op.terms, None][:2]
        sources = (_data(term.vector if term else None, op.out.dtype) for term in (x, y))
        arguments = self._registers, _factors([x, y]), op.parents, *sources, op.out.data
        return self.team.bind(
            indexed.prolong, len(op.parents) // LANES, *arguments, rows=op.out.size
        )

    def _calculate(self, op: ops.Calculate) -> Launch:
        totals = [(sums.slot, self._counts[sums.slot], sums.register) for sums in op.totals]
        return partial(
            calculate,
            np.array(totals, np.int64).reshape(-1, 3),
            np.array(op.instructions, np.int64).reshape(-1, 4),
            self._partials,
            self._registers,
        )
