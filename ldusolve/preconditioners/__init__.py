"""The preconditioners, by name."""

from .diagonal import Identity, Jacobi
from .incomplete import DiagonalIncompleteLU
from .multigrid import Multigrid
from .preconditioner import Preconditioner

__all__ = ["PRECONDITIONERS", "Preconditioner"]

PRECONDITIONERS: dict[str, type[Preconditioner]] = {
    "none": Identity,
    "jacobi": Jacobi,
    "dic": DiagonalIncompleteLU,
    "dilu": DiagonalIncompleteLU,
    "amg": Multigrid,
}
