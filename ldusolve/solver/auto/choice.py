"""What `auto` chooses first and why, and which choices are refused."""

from typing import NamedTuple

from ...matrix.ldu import LduMatrix, parts_of
from ...matrix.saddle import constraints_of
from ...matrix.snapshot import OTHER_UNITS, Snapshot
from ...matrix.survey import ZERO_DIAGONAL
from ...multigrid.recipe import why_smoothed
from ...preconditioners import PRECONDITIONERS
from ...program.engine import Engine
from .options import KINDS

# From where multigrid pays, for a symmetric matrix and for another.
_MULTIGRID_CELLS = {True: 1000, False: 20_000}
_WEAK_SHARE = {True: 0.1, False: 0.5}
_SCHUR_UNKNOWNS = 5000  # from where that beats factors
_THREADED_CELLS = 100_000  # from where Jacobi on several threads beats DILU on one


class Choice(NamedTuple):
    name: str
    reason: str = ""  # none, if the caller chose


def choose_method(
    snapshot: Snapshot, preconditioner: str = "auto", *, suits_cg: bool = True
) -> Choice:
    """For the preconditioner's matrix. `suits_cg` says whether an `A` apart from that does."""
    kind = KINDS.get(preconditioner)
    is_symmetric = kind.is_symmetric if kind else True
    if (
        snapshot.any_flags & ZERO_DIAGONAL
        or is_symmetric is False
        or (not kind and _suits_schur(snapshot))
    ):
        return Choice("gmres", "it asks nothing of the matrix or of its preconditioner")
    general = "bicgstab" if is_symmetric else "gmres"  # which lets an unknown preconditioner vary
    if not suits_cg:
        return Choice(general, "A is not symmetric, or its diagonal has both signs")

    def is_multilevel() -> bool:
        return kind.is_multilevel if kind else not why_not_multigrid(snapshot)

    if snapshot.asymmetry and snapshot.is_led_by_one and is_multilevel():
        return Choice("gmres", "the other fields magnify what a cycle leaves of the first")
    # Flexible CG needs no symmetry where its preconditioner alone would converge.
    if snapshot.asymmetry and not (snapshot.is_nearly_symmetric and is_multilevel()):
        return Choice(general, "the matrix is not symmetric")
    if snapshot.has_mixed_signs:
        return Choice(general, "the diagonal has both signs")
    if snapshot.asymmetry:
        return Choice("cg", "the matrix is nearly symmetric, and multigrid makes up for the rest")
    return Choice("cg", "the matrix is symmetric, and its diagonal has one sign")


def require_symmetric(snapshot: Snapshot) -> None:
    if snapshot.asymmetry and parts_of(snapshot.matrix) > 1:
        raise ValueError(
            f"cg needs a Hermitian matrix, but row {snapshot.asymmetry[0] // 2} of A is not the"
            " conjugate of its column. Use method='bicgstab'"
        )
    if snapshot.asymmetry:
        row, column = map(snapshot.halo.name, snapshot.asymmetry)
        raise ValueError(
            f"cg needs a symmetric matrix, but A is not symmetric: in row {row}, A[{row}, {column}]"
            f" differs from A[{column}, {row}]. Use method='bicgstab'"
        )


def is_dominant(weak_share: float, *, symmetric: bool) -> bool:
    """Dominant rows pass information only a few cells on, so they need no coarse levels."""
    return weak_share <= _WEAK_SHARE[symmetric]


def choose_preconditioner(
    wanted: str, snapshot: Snapshot, engine: Engine, *, is_flexible: bool = True
) -> Choice:
    if wanted != "auto":
        return Choice(wanted)
    if _suits_schur(snapshot) and (is_flexible or KINDS["lu"].reason_to_skip(snapshot)):
        return Choice("schur", "the system is large, and a saddle point")
    if snapshot.any_flags & ZERO_DIAGONAL:
        return Choice(
            "lu", "a diagonal block is singular" if snapshot.fields else "the diagonal has zeros"
        )
    if not (reason := why_not_multigrid(snapshot)):
        return Choice("amg", "the system is large, and many rows are only weakly dominant")
    name = one_level(snapshot, engine)
    return Choice(name, reason + "; a factorisation would run on one thread" * (name == "jacobi"))


def _suits_schur(snapshot: Snapshot) -> bool:
    return snapshot.halo.total >= _SCHUR_UNKNOWNS and constraints_of(snapshot) is not None


def why_not_multigrid(snapshot: Snapshot) -> str:
    symmetric = snapshot.is_nearly_symmetric or snapshot.row_weights is not None
    if snapshot.halo.total < _MULTIGRID_CELLS[symmetric or bool(snapshot.fields)]:
        return "the system is too small for multigrid"
    # A constant is then no smooth vector. With blocks, each field has its own.
    if snapshot.unit_ratio > OTHER_UNITS and not (
        snapshot.fields or (snapshot.unknowns and why_smoothed(snapshot))
    ):
        return "the unknowns seem to differ in their units"
    if is_dominant(snapshot.weak_share, symmetric=symmetric):
        return "most rows are dominant, and need no coarse levels"
    return ""


def one_level(snapshot: Snapshot, engine: Engine) -> str:
    """The best of the cheap preconditioners that have no coarse levels."""
    halo = snapshot.topology.halo
    is_threaded = engine.team.threads > 2 and halo.n_cells > _THREADED_CELLS
    if not snapshot.fields and (engine.queues or halo.ranks.any(is_threaded)):
        return "jacobi"
    return "dilu" if snapshot.asymmetry else "dic"


def require_available(preconditioner: str, A: LduMatrix, engine: Engine) -> None:
    usable = [
        name for name, kind in PRECONDITIONERS.items() if not (kind.needs_cpu and engine.queues)
    ]
    if preconditioner in PRECONDITIONERS and preconditioner not in usable and A.block_size == 1:
        raise ValueError(
            f"preconditioner {preconditioner!r} works row after row, so it runs only on the"
            f" backends serial and parallel. On a GPU, choose from {', '.join(usable)}"
        )
