"""Joins pairs of operations on small levels, where a dispatch costs more than its work."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...program.operations import Apply, Gather, Operation, Prolong

BINDINGS = 12  # the most arrays that a joined kernel has

# Entries and rows, beyond which a joined kernel's scattered reads cost more than a second dispatch.
_MOST_CORRECTED, _MOST_RESTRICTED = 450_000, 20_000
_WIDEST = 256  # entries in a row


class Corrected(NamedTuple):
    """A sweep that adds the coarse correction to `x` as it reads it."""

    prolong: Prolong
    sweep: Apply


class Restricted(NamedTuple):
    """A restriction that computes each residual as it reads it."""

    residual: Apply
    gather: Gather


Step = Operation | Corrected | Restricted


def fused(operations: Sequence[Operation]) -> Iterator[Step]:
    place = 0
    while place < len(operations):
        pair = _joined(operations[place : place + 2])
        yield pair or operations[place]
        place += 2 if pair else 1


def _joined(pair: Sequence[Operation]) -> Step | None:
    match pair:
        case Prolong(x, passes_on=True) as prolong, Apply() as sweep:
            if (
                sweep.x is x
                and _is_plain(sweep)
                and sweep.matrix.layout.n_values <= _MOST_CORRECTED
            ):
                return Corrected(prolong, sweep)
        case Apply(r, weight=None, sums=None, passes_on=True) as residual, Gather() as gather:
            is_restriction = (
                gather.source is r
                and gather.weighted
                and residual.b
                and residual.b.dtype is r.dtype is residual.x.dtype
            )
            if is_restriction and _is_plain(residual) and r.size <= _MOST_RESTRICTED:
                return Restricted(residual, gather)
    return None


def _is_plain(op: Apply) -> bool:
    """With short scalar rows, and all on one rank."""
    return op.matrix.layout.widest <= _WIDEST and op.matrix.block_size == 1 and not op.x.is_split
