"""Records an algorithm, written as in a textbook, as fused operations.

A dot product or norm of the vector just computed joins the kernel that computes it.
Scalar arithmetic waits until a kernel needs its result, and then runs as one operation on
the engine. So an iteration needs no scalar on the host.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, overload

from ..matrix.halo import Halo
from .operands import ONE, ZERO, Combination, Matrix, Term, Vector, require, require_alike
from .operations import (
    FIRST_TEMPORARY,
    MAX_TERMS,
    REGISTERS,
    WAITING,
    Apply,
    Calculate,
    Code,
    Combine,
    Exchange,
    Operation,
    Prolong,
    Sums,
    TrueResidual,
)
from .registers import BLOCK, registers_of, reuse_registers

_SQUARES, _MAGNITUDES = 2, 3  # places among an operation's four sums


@dataclass(slots=True)
class Scalar:
    """A register of the engine, whose arithmetic is recorded."""

    recorder: Recorder
    _register: int

    @property
    def register(self) -> int:
        require(not self.recorder.is_finished, "a scalar lasts for one program only")
        return self._register

    def _with(self, code: Code, other: Scalar) -> Scalar:
        return self.recorder.calculate(code, self.register, other.register)

    def __add__(self, other: Scalar) -> Scalar:
        return self._with(Code.ADD, other)

    def __sub__(self, other: Scalar) -> Scalar:
        return self._with(Code.SUBTRACT, other)

    def __truediv__(self, other: Scalar) -> Scalar:
        return self._with(Code.DIVIDE, other)

    @overload
    def __mul__(self, other: Scalar) -> Scalar: ...
    @overload
    def __mul__(self, other: Vector) -> Combination: ...
    def __mul__(self, other: Scalar | Vector) -> Scalar | Combination:
        if isinstance(other, Vector):
            return Combination((Term(other, register=self.register),))
        return self._with(Code.MULTIPLY, other)

    def sqrt(self) -> Scalar:
        return self._with(Code.ROOT, self)


class Recorder:
    def __init__(self) -> None:
        self._operations: list[Operation] = []
        self._waiting = Calculate([], [])
        self._unready: set[int] = set()  # registers that the waiting calculation writes
        self._is_urgent = False  # it must run before the next operation, whatever that reads
        self._next_temporary, self.is_finished = FIRST_TEMPORARY, False

    # Vectors

    def assign(
        self, out: Vector, value: Vector | Combination, weight: Vector | None = None
    ) -> None:
        """`out = value`, multiplied element by element with `weight` if there is one."""
        terms = Combination.of(value).terms
        own = tuple(term for term in terms if term.vector is out)
        *earlier, last = _pieces([term for term in terms if term.vector is not out])
        for piece in earlier:
            self.emit(Combine(out, own + piece))
            own = (Term(out),)
        self.emit(Combine(out, own + last, weight))

    def prolong(self, out: Vector, parents: Any, value: Combination, width: int = 1) -> None:
        """`out[i] += value[parents[i]]`."""
        for piece in _pieces(value.terms):
            self.emit(Prolong(out, parents, piece, width=width))

    def clear(self, out: Vector) -> None:
        self.emit(Combine(out, ()))

    def apply(self, out: Vector, A: Matrix, x: Vector) -> None:
        """`out = Ax`."""
        self.emit(Apply(out, A, x))

    def residual(self, out: Vector, A: Matrix, x: Vector, b: Vector) -> None:
        """`out = b − Ax`."""
        self.emit(Apply(out, A, x, b))

    def relax(self, out: Vector, A: Matrix, x: Vector, b: Vector, weight: Vector) -> None:
        """`out = x + weight (b − Ax)`."""
        self.emit(Apply(out, A, x, b, weight))

    def passes_on(self) -> None:
        """Promise that the last product or prolongation is for the next operation alone."""
        if isinstance(last := self._operations[-1], Apply | Prolong):
            last.passes_on = True

    def exchange(self, vector: Vector, halo: Halo) -> None:
        """Fill its ghosts, if it lies on several ranks."""
        if halo.is_split:
            self.emit(Exchange(vector, halo))

    def true_residual(
        self, out: Vector, A: Matrix, x: Vector, b: Vector, keep: Vector | None, mean: Scalar,
        weight: Scalar,
    ) -> list[Scalar]:  # fmt: skip
        """The eight sums of `TrueResidual`, in the order in which it lists them."""
        self._flush()
        norms, scaled = self._new_sums(), self._new_sums()
        registers = mean.register, weight.register
        self._operations.append(TrueResidual(out, A, x, b, keep, *registers, norms, scaled))
        return [Scalar(self, sums.register + i) for sums in (norms, scaled) for i in range(4)]

    def emit(self, operation: Operation) -> None:
        """Record an operation, after the scalars that it needs."""
        full = len(self._waiting.totals) >= WAITING - 1
        if self._is_urgent or full or self._unready.intersection(registers_of(operation)):
            self._flush()
        self._operations.append(operation)

    # Sums

    def dot(self, x: Vector, y: Vector) -> Scalar:
        if x is y:
            return Scalar(self, self._sums_of(x).register + _SQUARES)
        require_alike(x.size, y.dtype, y)
        if self._producer(y):
            x, y = y, x
        sums = self._sums_of(x, partner=y)
        if y not in sums.partners:
            sums.partners[sums.partners.index(None)] = y
        return Scalar(self, sums.register + sums.partners.index(y))

    def norm_l2(self, x: Vector) -> Scalar:
        return self.dot(x, x).sqrt()

    def norm_l1(self, x: Vector) -> Scalar:
        return Scalar(self, self._sums_of(x).register + _MAGNITUDES)

    def _producer(self, x: Vector) -> Apply | Combine | None:
        """The last operation, if it has each element of `x` at hand."""
        match self._operations[-1:]:
            case [Apply() as last] if last.out is x and last.matrix.block_size == 1:
                return last
            case [Combine() as last] if last.result is x:
                return last
        return None

    def _sums_of(self, x: Vector, partner: Vector | None = None) -> Sums:
        producer = self._producer(x)
        if producer and partner and not _has_room(producer, partner):
            producer = None
        if producer is None:
            require_alike(x.size, x.dtype, partner)
            self.emit(producer := Combine(None, (Term(x),)))
        if producer.sums is None:
            producer.sums = self._new_sums()
            producer.sums.partners[0] = producer.b if isinstance(producer, Apply) else None
        return producer.sums

    def _new_sums(self) -> Sums:
        sums = Sums(len(self._waiting.totals), self._temporaries())
        self._waiting.totals.append(sums)
        return sums

    # Scalars

    @property
    def zero(self) -> Scalar:
        return Scalar(self, ZERO)

    @property
    def one(self) -> Scalar:
        return Scalar(self, ONE)

    def load(self, variable: int) -> Scalar:
        """A variable itself, not a copy: a later `store` shows through."""
        return Scalar(self, variable)

    def store(self, variable: int, value: Scalar) -> None:
        self._waiting.instructions.append((Code.ADD, variable, value.register, ZERO))
        self._unready.add(variable)

    def put(self, first: int, index: Scalar, value: Scalar) -> None:
        """Store `value` in the variable `first + index`. The caller bounds `index`."""
        self._waiting.instructions.append((Code.PUT, first, index.register, value.register))
        self._is_urgent = True

    def halt_if(self, low: Scalar, high: Scalar, *, flag: int) -> None:
        """If `low <= high`, set the variable `flag` and skip the rest of the run."""
        self._waiting.instructions.append((Code.HALT, flag, low.register, high.register))
        self._is_urgent = True

    def calculate(self, code: Code, a: int, b: int) -> Scalar:
        target = self._temporaries()
        self._waiting.instructions.append((code, target, a, b))
        return Scalar(self, target)

    def _temporaries(self) -> int:
        """The first of a new block."""
        first, self._next_temporary = self._next_temporary, self._next_temporary + BLOCK
        self._unready.update(range(first, first + BLOCK))
        return first

    def _flush(self) -> None:
        if self._waiting.totals or self._waiting.instructions:
            self._operations.append(self._waiting)
        self._waiting, self._unready, self._is_urgent = Calculate([], []), set(), False

    def finish(self) -> list[Operation]:
        self._flush()
        if self._next_temporary > REGISTERS:
            reuse_registers(self._operations)
        self.is_finished = True
        return self._operations


def _pieces(terms: Sequence[Term]) -> list[tuple[Term, ...]]:
    """As many terms as one kernel adds. There is always a piece, if only an empty one."""
    return [tuple(terms[i : i + MAX_TERMS]) for i in range(0, len(terms) or 1, MAX_TERMS)]


def _has_room(producer: Apply | Combine, partner: Vector) -> bool:
    """Whether the kernel can also multiply its result with `partner`."""
    like = (producer.b or producer.x) if isinstance(producer, Apply) else producer.result
    partners = producer.sums.partners if producer.sums else [None]
    return partner.dtype is like.dtype and (partner in partners or None in partners)
