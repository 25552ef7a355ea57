"""What an operation needs from other ranks."""

from .operations import Apply, Combine, Exchange, Operation, Share, Sums, TrueResidual


def is_split(op: Operation) -> bool:
    """Whether it needs other ranks. That is the same on all, even on one without neighbours."""
    match op:
        case Apply() | TrueResidual():
            return op.matrix.layout.halo.is_split
        case Combine():
            return op.sums is not None and op.result.is_split
    return isinstance(op, Share | Exchange)


def sums_of(op: Operation) -> list[Sums]:
    match op:
        case Apply(sums=Sums() as sums) | Combine(sums=Sums() as sums):
            return [sums]
        case TrueResidual():
            return [op.norms, op.scaled]
    return []
