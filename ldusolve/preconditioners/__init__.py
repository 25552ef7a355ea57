"""The preconditioners, by name."""

from .amg import Multigrid
from .diagonal import Identity, Jacobi
from .factors import Factors, IncompleteFactors
from .incomplete import DiagonalIncompleteLU
from .preconditioner import Demands, Preconditioner

__all__ = ["PRECONDITIONERS", "Demands", "Preconditioner"]

PRECONDITIONERS: dict[str, type[Preconditioner]] = {
    "none": Identity,
    "jacobi": Jacobi,
    "dic": DiagonalIncompleteLU,
    "dilu": DiagonalIncompleteLU,
    "amg": Multigrid,
    "ilu": IncompleteFactors,
    "lu": Factors,
}
