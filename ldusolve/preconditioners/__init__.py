"""The preconditioners, by name."""

from .amg import Multigrid
from .blockwise import BlockDiagonalIncompleteLU, BlockJacobi
from .diagonal import Identity, Jacobi
from .factors import Factors, IncompleteFactors
from .incomplete import DiagonalIncompleteLU
from .preconditioner import Demands, Preconditioner
from .schur.schur import Schur

__all__ = ["FOR_BLOCKS", "PRECONDITIONERS", "Demands", "Preconditioner"]

PRECONDITIONERS: dict[str, type[Preconditioner]] = {
    "none": Identity,
    "jacobi": Jacobi,
    "dic": DiagonalIncompleteLU,
    "dilu": DiagonalIncompleteLU,
    "amg": Multigrid,
    "schur": Schur,
    "ilu": IncompleteFactors,
    "lu": Factors,
}

FOR_BLOCKS: dict[str, type[Preconditioner]] = {  # where those differ
    "jacobi": BlockJacobi,
    "dic": BlockDiagonalIncompleteLU,
    "dilu": BlockDiagonalIncompleteLU,
}
