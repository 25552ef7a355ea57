"""An engine that wraps another, such as a GPU's, and adds halo exchanges and sums over all ranks.

It cuts each program into segments that the local engine runs, with communication between them.
The scalars stay on the host, where the ranks' sums meet, so all ranks halt at the same point.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from ..matrix.halo import Halo
from ..program import operations as ops
from ..program.engine import Engine, Producer
from ..program.layout import first_ghost
from ..program.operands import ONE, Plan, Precision, Vector
from ..program.operations import REGISTERS, SLOTS, WAITING, Sums
from ..program.registers import Variables, registers_of
from ..program.split import is_split, sums_of
from ..runtime.inputs import Floats, Indices
from ..runtime.ranks import Ranks
from .cpu.calculator import calculate, script

Step = Callable[[], bool | None]  # returns True to end the run


class Program(NamedTuple):
    steps: list[Step]
    communicates: bool  # the same on all ranks, even on one without neighbours


class DistributedEngine(Engine):
    def __init__(self, local: Engine, ranks: Ranks) -> None:
        super().__init__()
        self.local, self.ranks = local, ranks
        self.dtype, self.height = local.dtype, local.height
        self.queues, self.team = local.queues, local.team
        self._registers = np.zeros(REGISTERS)
        self._registers[ONE] = 1
        self._totals = self.variables(4 * SLOTS)  # where the local engine leaves its sums
        self._exchanges: WeakKeyDictionary[Halo, dict[Precision, _Exchange]] = WeakKeyDictionary()
        self._failure: BaseException | None = None

    def require_room(self, size: int) -> None:
        self.local.require_room(size)

    def start(self) -> None:
        self.local.start()

    def allocate(self, size: int, dtype: Precision) -> Any:
        return self.local.allocate(size, dtype)

    def constant(self, indices: Indices) -> Any:
        return self.local.constant(indices)

    def elements(self, vector: Vector) -> Any:
        return self.local.elements(vector)

    def write(self, vector: Vector, array: Floats, *, start: int = 0, scale: float = 1.0) -> None:
        self.local.write(vector, array, start=start, scale=scale)

    def fill(self, vector: Vector, count: int, width: int, produce: Producer) -> None:
        self.local.fill(vector, count, width, produce)

    def read_into(self, array: Floats, vector: Vector, *, scale: float = 1.0) -> None:
        self.local.read_into(array, vector, scale=scale)

    def set(self, variables: Variables, values: Sequence[float] | Floats) -> None:
        first = variables.first_for(values)
        self._registers[first : first + len(values)] = values

    def get(self, variables: Variables) -> Floats:
        return self._registers[variables.first : variables.first + variables.count].copy()

    def partials(self, size: int) -> Floats:
        return self.local.partials(size)

    def run(self, program: Program, times: int = 1) -> None:
        if program.communicates:  # a rank's batch depends on its own clock and callback
            times = -int(self.ranks.largest(-times)[0])
        for step in itertools.chain.from_iterable(itertools.repeat(program.steps, times)):
            if step():
                break
        failure, self._failure = self._failure, None
        if failure:
            raise failure
        if program.communicates:
            self.ranks.largest()

    def compile(self, operations: Sequence[ops.Operation]) -> Program:
        steps: list[Step] = []
        segment: list[ops.Operation] = []
        halved: list[Sums] = []  # whose border rows leave their partials in a second slot
        shared: list[Sums] = []  # that run over all ranks
        communicates = False

        def then(*following: Step) -> None:
            steps.extend([self._segment(segment), *following] if segment else following)
            segment.clear()

        for op in operations:
            communicates |= is_split(op)
            shared += sums_of(op) if is_split(op) else []
            match op:
                case ops.Apply() | ops.TrueResidual() if op.matrix.layout.halo.links:
                    exchange = self._exchange(op.matrix.layout.halo, op.x.dtype)
                    segment.append(ops.Gather(exchange.border, exchange.plan, op.x))
                    then(exchange.start)
                    if isinstance(op, ops.Apply):
                        interior, op = _halves(op)
                        halved += sums_of(interior)
                        segment.append(interior)
                    then(partial(exchange.finish, op.x))
                    segment.append(op)
                case ops.Exchange(vector, halo):
                    if halo.links:
                        exchange = self._exchange(halo, vector.dtype)
                        segment.append(ops.Gather(exchange.border, exchange.plan, vector))
                        then(exchange.start, partial(exchange.finish, vector))
                case ops.Share(vector):
                    then(partial(self._share, vector, np.zeros(vector.size + 1)))
                case ops.Calculate(totals):
                    slots = [s.slot for s in totals]
                    slots += [s.slot + WAITING for s in totals if s in halved]
                    if slots:
                        sums = [Sums(slot, self._totals[4 * slot]) for slot in slots]
                        segment.append(ops.Calculate(sums, []))
                    then(self._calculation(op, slots, [s.slot for s in totals if s in shared]))
                case _:
                    segment.append(op)
        then()
        return Program(steps, communicates)

    def attempt(self, work: Callable[..., object], *args: object) -> None:
        """After a failure, a rank only keeps up its messages, until a sum tells the others."""
        if self._failure is None:
            try:
                work(*args)
            except BaseException as error:
                self._failure = error

    def _segment(self, operations: list[ops.Operation]) -> Step:
        local, program = self.local, self.local.compile(operations)
        kernels = [op for op in operations if not isinstance(op, ops.Calculate)]
        factors = {register for op in kernels for register in registers_of(op)} - {ONE}

        def run() -> None:
            for register in factors:
                local.set(Variables(register, 1), self._registers[register : register + 1])
            local.run(program)

        return partial(self.attempt, run)

    def _exchange(self, halo: Halo, dtype: Precision) -> "_Exchange":
        exchanges = self._exchanges.setdefault(halo, {})
        if dtype not in exchanges:
            exchanges[dtype] = _Exchange(self, halo, dtype)
        return exchanges[dtype]

    def _add_up(self, array: Floats) -> bool:
        """Sum all but the last place over the ranks. Returns whether any rank has failed."""
        array[-1] = self._failure is not None
        self.ranks.add_up(array)
        return bool(array[-1])

    def _share(self, vector: Vector, array: Floats) -> bool:
        self.attempt(self.local.read_into, array[:-1], vector)
        failed = self._add_up(array)
        self.attempt(self.local.write, vector, array[:-1])
        return failed

    def _calculation(self, op: ops.Calculate, slots: list[int], shared: list[int]) -> Step:
        code = script([(sums.slot, 1, sums.register) for sums in op.totals], op.instructions)
        sums, message = np.zeros((WAITING, 1, 4)), np.zeros(4 * len(shared) + 1)

        def fetch() -> None:
            found = self.local.get(self._totals).reshape(SLOTS, 4)
            sums[:] = 0
            for slot in slots:
                sums[slot % WAITING] += found[slot]

        def step() -> bool:
            if slots:
                self.attempt(fetch)
            if shared:
                message[:-1] = sums[shared].ravel()
                if self._add_up(message):
                    return True
                sums[shared] = message[:-1].reshape(-1, 1, 4)
            return bool(calculate.compiled(0, 1, *code, sums, self._registers))

        return step


class _Exchange:
    """Sends a vector's border to the neighbours, and fills its ghosts from theirs."""

    def __init__(self, engine: DistributedEngine, halo: Halo, dtype: Precision) -> None:
        self.plan = Plan(None, engine.constant(halo.border))
        self.border = engine.vector(len(halo.border), dtype)
        sent, received = np.zeros(len(halo.border), dtype), np.zeros(halo.n_ghosts, dtype)
        self._fetch = partial(engine.local.read_into, sent, self.border)
        self._post = partial(halo.ranks.post, halo.outgoing(sent), halo.incoming(received))
        start = first_ghost(halo.n_cells, engine.height)
        self._store = partial(engine.local.write, array=received, start=start)
        self._attempt = engine.attempt

    def start(self) -> None:
        self._attempt(self._fetch)
        self._wait = self._post()

    def finish(self, vector: Vector) -> None:
        self._wait()
        self._attempt(self._store, vector)


def _halves(op: ops.Apply) -> tuple[ops.Apply, ops.Apply]:
    """The rows that read no ghost, and the rest, whose sums lie `WAITING` slots further on."""
    layout = op.matrix.layout
    later = op.sums and replace(op.sums, slot=op.sums.slot + WAITING)
    return (
        replace(op, part=range(layout.n_interior)),
        replace(op, part=range(layout.n_interior, layout.n_slices), sums=later),
    )
