"""The CPU engine of one rank. Its tapes exchange halos and sums themselves, with no Python.

No kernel can fail, so the ranks need only agree to start.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from ...matrix.halo import Halo
from ...program import operations as ops
from ...program.layout import first_ghost
from ...program.operands import Vector
from ...program.operations import Sums
from ...program.split import is_split, sums_of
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
        shared: set[Sums] = set()
        for op in operations:
            shared.update(sums_of(op) if is_split(op) else ())
            match op:
                case ops.Apply() | ops.TrueResidual() if op.matrix.layout.halo.links:
                    yield from self._fill_ghosts(op.x, op.matrix.layout.halo)
                    yield from self._binder.bind(op)
                case ops.Exchange(vector, halo):
                    yield from self._fill_ghosts(vector, halo) if halo.links else ()
                case ops.Share(vector):
                    yield Call(messages.add_up, (self._mpi, vector.data[: vector.size]))
                case ops.Calculate(totals) if shared.intersection(totals):
                    yield from self._across_ranks(op, shared.intersection(totals))
                case _:
                    yield from self._binder.bind(op)

    def _fill_ghosts(self, x: Vector, halo: Halo) -> Iterator[Call]:
        border, ghosts = (
            np.empty(len(halo.border), x.dtype),
            x.data[first_ghost(x.size, self.height) :],
        )
        table = messages.table_of(halo.outgoing(border), halo.incoming(ghosts))
        yield Call(indexed.pick, (halo.border, x.data, border), len(border))
        yield Call(messages.exchange, (self._mpi, table))

    def _across_ranks(self, op: ops.Calculate, shared: set[Sums]) -> Iterator[Call]:
        """Total this rank's partials into a message, and calculate from the sum of those."""
        totals = sorted(op.totals, key=lambda sums: sums not in shared)
        own = [
            (sums.slot, self._binder.counts[sums.slot], 4 * place)
            for place, sums in enumerate(totals)
        ]
        summed = [(place, 1, sums.register) for place, sums in enumerate(totals)]
        message = np.zeros(4 * len(totals))
        yield Call(calculate, (*script(own, []), self._binder.partials, message))
        yield Call(messages.add_up, (self._mpi, message[: 4 * len(shared)]))
        arrays = message.reshape(-1, 1, 4), self._registers
        yield Call(calculate, (*script(summed, op.instructions), *arrays))
