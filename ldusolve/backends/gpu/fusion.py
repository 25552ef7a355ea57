"""Joins pairs of operations on small levels, where a dispatch costs more than its work."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...program.operations import Apply, Gather, Operation, Prolong

BINDINGS = 12  # the most arrays that a joined kernel has

# Rows, beyond which the scattered reads of a joined kernel cost more than a second dispatch.
_MOST_CORRECTED, _MOST_RESTRICTED = 100_000, 20_000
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
            if sweep.x is x and _is_plain(sweep, _MOST_CORRECTED):
                return Corrected(prolong, sweep)
        case Apply(r, weight=None, sums=None, passes_on=True) as residual, Gather() as gather:
            is_restriction = (
                gather.source is r
                and gather.weighted
                and residual.b
                and residual.b.dtype is r.dtype is residual.x.dtype
            )
            if is_restriction and _is_plain(residual, _MOST_RESTRICTED):
                return Restricted(residual, gather)
    return None


def _is_plain(op: Apply, most: int) -> bool:
    """Small, and all on one rank."""
    return op.out.size <= most and op.matrix.layout.widest <= _WIDEST and not op.x.is_split
