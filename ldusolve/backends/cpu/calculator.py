"""The kernel that adds up partial sums and runs scalar instructions."""

from collections.abc import Sequence

import numpy as np

from ...program.operations import Code
from ...runtime.inputs import Floats, Words
from ...runtime.jit import Ranged, inline


def script(
    totals: Sequence[tuple[int, int, int]], instructions: Sequence[tuple[Code, int, int, int]]
) -> tuple[Words, Words]:
    """The first two arrays of `calculate`. A total is a slot, a count and a register."""
    return np.array(totals, np.int64).reshape(-1, 3), np.array(instructions, np.int64).reshape(
        -1, 4
    )


@Ranged
def calculate(
    first: int,
    last: int,
    totals: Words,
    instructions: Words,
    partials: Floats,
    registers: Floats,
) -> bool:
    """Returns whether it halted."""
    return _calculate(totals, instructions, partials, registers)


@Ranged
def calculate_columns(
    first: int, last: int, totals: Words, instructions: Words, partials: Floats, registers: Floats,
    halted: Floats,
) -> bool:  # fmt: skip
    """The last axis counts the columns. Returns whether all have halted."""
    for column in range(len(halted)):
        if not halted[column]:
            own = partials[..., column], registers[..., column]
            halted[column] = _calculate(totals, instructions, *own)
    return bool(halted.all())


@inline
def _calculate(totals: Words, instructions: Words, partials: Floats, registers: Floats) -> bool:
    for row in range(len(totals)):
        slot, count, register = totals[row, 0], totals[row, 1], totals[row, 2]
        for place in range(4):
            total = 0.0
            for block in range(count):
                total += partials[slot, block, place]
            registers[register + place] = total

    for row in range(len(instructions)):
        code, target = instructions[row, 0], instructions[row, 1]
        a, b = registers[instructions[row, 2]], registers[instructions[row, 3]]
        if code == Code.ADD.value:
            registers[target] = a + b
        elif code == Code.SUBTRACT.value:
            registers[target] = a - b
        elif code == Code.MULTIPLY.value:
            registers[target] = a * b
        elif code == Code.DIVIDE.value:
            registers[target] = a / b if b != 0 else 0.0
        elif code == Code.ROOT.value:
            registers[target] = np.sqrt(a)
        elif code == Code.PUT.value:
            registers[target + int(a)] = b
        elif a <= b:
            registers[target] = 1.0
            return True
    return False
