"""Records an algorithm, written as in a textbook, as fused operations.

A dot product or norm of the vector just computed joins the kernel that computes it.
Scalar arithmetic waits until a kernel needs its result, and then runs as one operation on
the engine. So an iteration needs no scalar on the host.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import overload

from .operations import (
    ONE,
    REGISTERS,
    WAITING,
    ZERO,
    Apply,
    Calculate,
    Code,
    Combination,
    Combine,
    Matrix,
    Operation,
    Sums,
    Term,
    TrueResidual,
    Vector,
)

_SQUARES, _MAGNITUDES = 2, 3  # places among an operation's four sums


@dataclass(frozen=True)
class Scalar:
    """A register of the engine, whose arithmetic is recorded."""

    recorder: Recorder
    register: int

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
        self._halts = False
        self._lowest = REGISTERS  # temporaries grow down, and last for one program

    # Vectors

    def assign(
        self, out: Vector, value: Vector | Combination, weight: Vector | None = None
    ) -> None:
        """`out = value`, multiplied element by element with `weight` if there is one."""
        terms = Combination.of(value).terms
        self.emit(Combine(out, terms, weight), *(term.register for term in terms))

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

    def true_residual(
        self, out: Vector, A: Matrix, x: Vector, b: Vector, keep: Vector | None, mean: Scalar
    ) -> list[Scalar]:
        """The six sums of `TrueResidual`, in the order in which it lists them."""
        self._flush()
        norms, scaled = self._new_sums(), self._new_sums()
        self._operations.append(TrueResidual(out, A, x, b, keep, mean.register, norms, scaled))
        places = (norms, 0), (norms, 2), (norms, 3), (scaled, 0), (scaled, 1), (scaled, 2)
        return [Scalar(self, sums.register + place) for sums, place in places]

    def emit(self, operation: Operation, *registers: int) -> None:
        """Record an operation that reads `registers`."""
        full = len(self._waiting.totals) >= WAITING - 1
        if self._halts or full or self._unready.intersection(registers):
            self._flush()
        self._operations.append(operation)

    # Sums

    def dot(self, x: Vector, y: Vector) -> Scalar:
        if x is y:
            return Scalar(self, self._sums_of(x).register + _SQUARES)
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
            case [Apply() as last] if last.out is x:
                return last
            case [Combine() as last] if last.result is x:
                return last
        return None

    def _sums_of(self, x: Vector, partner: Vector | None = None) -> Sums:
        producer = self._producer(x)
        if producer and producer.sums and partner:
            partners = producer.sums.partners
            producer = producer if partner in partners or None in partners else None
        if producer is None:
            self.emit(producer := Combine(None, (Term(x),)))
        if producer.sums is None:
            producer.sums = self._new_sums()
            producer.sums.partners[0] = producer.b if isinstance(producer, Apply) else None
        return producer.sums

    def _new_sums(self) -> Sums:
        sums = Sums(len(self._waiting.totals), self._temporaries(4))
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
        """Store `value` in the variable `first + index`, for the host to read."""
        self._waiting.instructions.append((Code.PUT, first, index.register, value.register))

    def halt_if(self, low: Scalar, high: Scalar, *, flag: int) -> None:
        """If `low <= high`, set the variable `flag` and skip the rest of the run."""
        self._waiting.instructions.append((Code.HALT, flag, low.register, high.register))
        self._halts = True

    def calculate(self, code: Code, a: int, b: int) -> Scalar:
        target = self._temporaries(1)
        self._waiting.instructions.append((code, target, a, b))
        return Scalar(self, target)

    def _temporaries(self, count: int) -> int:
        self._lowest -= count
        self._unready.update(range(self._lowest, self._lowest + count))
        return self._lowest

    def _flush(self) -> None:
        if self._waiting.totals or self._waiting.instructions:
            self._operations.append(self._waiting)
        self._waiting, self._unready, self._halts = Calculate([], []), set(), False

    def finish(self) -> list[Operation]:
        self._flush()
        return self._operations
