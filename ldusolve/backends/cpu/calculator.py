"""The kernel that adds up partial sums and runs scalar instructions."""

import numpy as np
from numpy.typing import NDArray

from ...program.operations import Code
from ...runtime.inputs import Floats
from ...runtime.jit import Ranged


@Ranged
def calculate(
    first: int,
    last: int,
    totals: NDArray[np.int64],
    instructions: NDArray[np.int64],
    partials: Floats,
    registers: Floats,
) -> bool:
    """`totals` holds a slot, a count and a register in each row. Returns whether it halted."""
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
