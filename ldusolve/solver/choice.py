"""What `auto` chooses and why, what it falls back on, and which choices are refused."""

import math
from typing import NamedTuple

from ..matrix.snapshot import Snapshot
from ..preconditioners import PRECONDITIONERS
from ..program.engine import Engine

# From where multigrid pays, for a symmetric matrix and for another.
_MULTIGRID_CELLS = {True: 2000, False: 20_000}
_WEAK_SHARE = {True: 0.1, False: 0.5}
_THREADED_CELLS = 100_000  # from where Jacobi on several threads beats DILU on one


class Choice(NamedTuple):
    name: str
    reason: str = ""  # none, if the caller chose


class Attempt(NamedTuple):
    """One entry in the list of what a solve tries. Each goes on from the last one's `x`."""

    method: str
    patience: float = math.inf  # iterations without a new best residual, after which it stalls


_LADDERS = {
    "cg": [Attempt("cg"), Attempt("gmres")],
    "bicgstab": [Attempt("bicgstab", patience=150), Attempt("gmres")],
}


def attempts_for(wanted: str, chosen: str) -> list[Attempt]:
    """A method that the caller named has no fallback."""
    return _LADDERS[chosen] if wanted == "auto" else [Attempt(chosen)]


def choose_method(wanted: str, snapshot: Snapshot) -> Choice:
    if wanted == "auto":
        if snapshot.asymmetry:
            return Choice("bicgstab", "the matrix is not symmetric")
        if snapshot.has_mixed_signs:
            return Choice("bicgstab", "the diagonal has both signs")
        return Choice("cg", "the matrix is symmetric, and its diagonal has one sign")
    if wanted == "cg" and snapshot.asymmetry:
        row, column = map(snapshot.topology.halo.name, snapshot.asymmetry)
        raise ValueError(
            f"cg needs a symmetric matrix, but A is not symmetric: in row {row}, A[{row}, {column}]"
            f" differs from A[{column}, {row}]. Use method='bicgstab'"
        )
    return Choice(wanted)


def is_dominant(weak_share: float, *, symmetric: bool) -> bool:
    """Dominant rows pass information only a few cells on, so they need no coarse levels."""
    return weak_share <= _WEAK_SHARE[symmetric]


def choose_preconditioner(wanted: str, snapshot: Snapshot, engine: Engine) -> Choice:
    if wanted != "auto":
        return Choice(wanted)
    halo, symmetric = snapshot.topology.halo, snapshot.asymmetry is None
    if halo.total < _MULTIGRID_CELLS[symmetric]:
        reason = "the system is too small for multigrid"
    elif is_dominant(snapshot.weak_share, symmetric=symmetric):
        reason = "most rows are dominant, and need no coarse levels"
    else:
        return Choice("amg", "the system is large, and many rows are only weakly dominant")
    is_threaded = engine.team.threads > 2 and halo.n_cells > _THREADED_CELLS
    if engine.queues or halo.ranks.any(is_threaded):
        return Choice("jacobi", f"{reason}; a factorisation would run on one thread")
    return Choice("dic" if symmetric else "dilu", reason)


def require_available(preconditioner: str, engine: Engine) -> None:
    usable = [
        name for name, kind in PRECONDITIONERS.items() if not (kind.sequential and engine.queues)
    ]
    if preconditioner not in ("auto", *usable):
        raise ValueError(
            f"preconditioner {preconditioner!r} works row after row, so it runs only on the"
            f" backends serial and parallel. On a GPU, choose from {', '.join(usable)}"
        )
