"""What `auto` chooses, and which choices are refused."""

from .backends.engine import Engine
from .matrix import first_asymmetry
from .preconditioners import PRECONDITIONERS
from .snapshot import Snapshot


def choose_method(wanted: str, snapshot: Snapshot) -> str:
    if wanted not in ("auto", "cg"):
        return wanted
    asymmetry = None if snapshot.coefficients.shares_lower else first_asymmetry(snapshot.matrix)
    if wanted == "auto":
        return "bicgstab" if asymmetry or snapshot.has_mixed_signs else "cg"
    if asymmetry:
        row, column = asymmetry
        raise ValueError(
            f"cg needs a symmetric matrix, but A is not symmetric: in row {row}, A[{row}, {column}]"
            f" differs from A[{column}, {row}]. Use method='bicgstab'"
        )
    return wanted


def choose_preconditioner(wanted: str, snapshot: Snapshot, engine: Engine) -> str:
    if wanted != "auto":
        return wanted
    if engine.queues:
        return "jacobi"
    return "dic" if snapshot.coefficients.shares_lower else "dilu"


def require_available(preconditioner: str, engine: Engine) -> None:
    usable = [
        name for name, kind in PRECONDITIONERS.items() if not (kind.sequential and engine.queues)
    ]
    if preconditioner not in ("auto", *usable):
        raise ValueError(
            f"preconditioner {preconditioner!r} works row after row, so it runs only on the"
            f" backends serial and parallel. On a GPU, choose from {', '.join(usable)}"
        )
