"""Fits a long program's temporary scalars into the registers, by reusing each after its last use.

A K-cycle doubles its scalars with every level, but only a few for each level are alive at once.
The recorder numbers them from `FIRST_TEMPORARY` on, in blocks that hold an operation's four sums.
"""

from collections.abc import Callable, Sequence, Sized
from dataclasses import dataclass

from .operands import require
from .operations import (
    FIRST_TEMPORARY,
    REGISTERS,
    Calculate,
    Combine,
    Operation,
    Prolong,
    TrueResidual,
)

BLOCK = 4


@dataclass(frozen=True)
class Variables:
    """Consecutive registers, which keep their values from one program to the next."""

    first: int
    count: int

    def __getitem__(self, index: int) -> int:
        return range(self.first, self.first + self.count)[index]

    def first_for(self, values: Sized) -> int:
        """Where these values go, if the variables can hold them."""
        require(len(values) <= self.count, "there are more values than variables")
        return self.first


def reuse_registers(operations: Sequence[Operation]) -> None:
    """A linear scan (Poletto and Sarkar, 1999), which changes the operations in place."""
    last_uses: dict[int, int] = {}
    for index, op in enumerate(operations):
        for number in registers_of(op):
            if number >= FIRST_TEMPORARY:
                last_uses[number // BLOCK] = index
    ending: dict[int, list[int]] = {}
    for block, index in last_uses.items():
        ending.setdefault(index, []).append(block)

    free, places = list(range(REGISTERS - BLOCK, FIRST_TEMPORARY - 1, -BLOCK)), dict[int, int]()

    def register(number: int) -> int:
        if number < FIRST_TEMPORARY:
            return number
        if number // BLOCK not in places:
            require(free, "too many scalars are alive at once")
            places[number // BLOCK] = free.pop()
        return places[number // BLOCK] + number % BLOCK

    for index, op in enumerate(operations):
        _renumber(op, register)
        free += [places[block] for block in ending.get(index, ())]


def registers_of(op: Operation) -> list[int]:
    """All that the operation reads or writes. Sums reach theirs only in a `Calculate`."""
    match op:
        case Combine() | Prolong():
            return [term.register for term in op.terms]
        case TrueResidual():
            return [op.mean, op.weight]
        case Calculate(totals, instructions):
            operands = [number for _, *numbers in instructions for number in numbers]
            return [*(sums.register for sums in totals), *operands]
    return []


def _renumber(op: Operation, register: Callable[[int], int]) -> None:
    match op:
        case Combine() | Prolong():
            op.terms = tuple(term._replace(register=register(term.register)) for term in op.terms)
        case TrueResidual():
            op.mean, op.weight = register(op.mean), register(op.weight)
        case Calculate(totals, instructions):
            for sums in totals:
                sums.register = register(sums.register)
            op.instructions = [
                (code, register(target), register(a), register(b))
                for code, target, a, b in instructions
            ]
