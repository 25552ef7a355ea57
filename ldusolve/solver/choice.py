"""What `auto` chooses, and which choices are refused."""

from ..matrix.snapshot import Snapshot
from ..preconditioners import PRECONDITIONERS
from ..program.engine import Engine

# From where multigrid pays, for a symmetric matrix and for another.
_MULTIGRID_CELLS = {True: 2000, False: 20_000}
_WEAK_SHARE = {True: 0.1, False: 0.5}
_THREADED_CELLS = 100_000  # from where Jacobi on several threads beats DILU on one


def choose_method(wanted: str, snapshot: Snapshot) -> str:
    if wanted not in ("auto", "cg"):
        return wanted
    asymmetry = snapshot.asymmetry
    if wanted == "auto":
        return "bicgstab" if asymmetry or snapshot.has_mixed_signs else "cg"
    if asymmetry:
        row, column = map(snapshot.topology.halo.name, asymmetry)
        raise ValueError(
            f"cg needs a symmetric matrix, but A is not symmetric: in row {row}, A[{row}, {column}]"
            f" differs from A[{column}, {row}]. Use method='bicgstab'"
        )
    return wanted


def choose_preconditioner(wanted: str, snapshot: Snapshot, engine: Engine) -> str:
    if wanted != "auto":
        return wanted
    halo = snapshot.topology.halo
    symmetric, n_cells = snapshot.asymmetry is None, halo.total
    # Dominant rows pass information only a few cells on, so they need no coarse levels.
    if n_cells >= _MULTIGRID_CELLS[symmetric] and snapshot.weak_share > _WEAK_SHARE[symmetric]:
        return "amg"
    is_threaded = engine.team.threads > 2 and halo.n_cells > _THREADED_CELLS
    if engine.queues or halo.ranks.any(is_threaded):
        return "jacobi"
    return "dic" if symmetric else "dilu"


def require_available(preconditioner: str, engine: Engine) -> None:
    usable = [
        name for name, kind in PRECONDITIONERS.items() if not (kind.sequential and engine.queues)
    ]
    if preconditioner not in ("auto", *usable):
        raise ValueError(
            f"preconditioner {preconditioner!r} works row after row, so it runs only on the"
            f" backends serial and parallel. On a GPU, choose from {', '.join(usable)}"
        )
