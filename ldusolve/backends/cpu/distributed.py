"""The CPU engine of one rank. Its tapes exchange halos and sums themselves, with no Python.

No kernel can fail, so the ranks need only agree to start.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...program import operations as ops
from ...program.layout import first_ghost
from ...program.operations import WAITING, Code, Sums
from ...program.split import halves, is_split, sums_of
from ...runtime import messages
from ...runtime.inputs import Words
from ...runtime.ranks import Ranks
from ...runtime.tape import Call
from ...runtime.team import Team
from . import indexed
from .calculator import calculate, script
from .engine import CpuEngine, Program


class _Program(NamedTuple):
    tapes: Program
    communicates: bool


class DistributedCpuEngine(CpuEngine):
    def __init__(self, team: Team, ranks: Ranks, mpi: Words) -> None:
        super().__init__(team)
        self.ranks, self._mpi = ranks, mpi

    def compile(self, operations: Sequence[ops.Operation]) -> _Program:  # type: ignore[override]
        return _Program(super().compile(operations), any(map(is_split, operations)))

    def run(self, program: _Program, times: int = 1) -> None:  # type: ignore[override]
        if program.communicates:  # a rank's batch depends on its own clock and callback
            times = -int(self.ranks.largest(-times)[0])
        super().run(program.tapes, times)
        messages.require_no_error(self._mpi)

    def _calls(self, operations: Sequence[ops.Operation]) -> Iterator[Call]:
        halved: set[Sums] = set()
        shared: set[Sums] = set()
        for op in operations:
            shared.update(sums_of(op) if is_split(op) else ())
            match op:
                case ops.Apply() | ops.TrueResidual() if op.matrix.layout.halo.links:
                    halved.update(sums_of(op) if isinstance(op, ops.Apply) else ())
                    yield from self._with_ghosts(op)
                case ops.Share(vector):
                    yield Call(messages.add_up, (self._mpi, vector.data[: vector.size]))
                case ops.Calculate(totals) if shared.intersection(totals):
                    yield from self._across_ranks(op, shared, halved)
                case _:
                    yield self._bind(op)

    def _with_ghosts(self, op: ops.Apply | ops.TrueResidual) -> Iterator[Call]:
        """Interior rows are computed while the ghosts are under way."""
        halo, x = op.matrix.layout.halo, op.x.data
        border, ghosts = (
            np.empty(len(halo.border), x.dtype),
            x[first_ghost(op.x.size, self.height) :],
        )
        table = messages.table_of(halo.outgoing(border), halo.incoming(ghosts))
        *interior, rest = halves(op) if isinstance(op, ops.Apply) else [op]
        yield Call(indexed.pick, (halo.border, x, border), len(border))
        yield Call(messages.post, (self._mpi, table))
        yield from map(self._bind, interior)
        yield Call(messages.wait, (self._mpi, table))
        yield self._bind(rest)

    def _across_ranks(
        self, op: ops.Calculate, shared: set[Sums], halved: set[Sums]
    ) -> Iterator[Call]:
        """Total this rank's partials into a message, and calculate from the sum of those."""
        totals = sorted(op.totals, key=lambda sums: sums not in shared)
        split = [place for place, sums in enumerate(totals) if sums in halved]
        slots = [sums.slot for sums in totals] + [totals[place].slot + WAITING for place in split]
        own = [(slot, self._counts[slot], 4 * place) for place, slot in enumerate(slots)]
        joins = [
            (Code.ADD, 4 * place + i, 4 * place + i, 4 * later + i)
            for later, place in enumerate(split, len(totals))
            for i in range(4)
        ]
        message = np.zeros(4 * len(slots))
        yield Call(calculate, (*script(own, joins), self._partials, message))
        yield Call(messages.add_up, (self._mpi, message[: 4 * len(shared.intersection(totals))]))
        summed = [(place, 1, sums.register) for place, sums in enumerate(totals)]
        arrays = message.reshape(-1, 1, 4), self._registers
        yield Call(calculate, (*script(summed, op.instructions), *arrays))
