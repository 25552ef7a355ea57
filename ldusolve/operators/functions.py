"""The public functions, which import SciPy's solvers only when called."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ..backends import Backend
from ..matrix.ldu import MatrixLike

if TYPE_CHECKING:  # SciPy's solvers take long to import, so they wait until they are needed
    from .linear import MatrixOperator, PreconditionerOperator


def aslinearoperator(A: MatrixLike, *, backend: str | Backend = "auto") -> MatrixOperator:
    """A snapshot of `A` that multiplies on the backend: `matvec`, `rmatvec` and `matmat`."""
    from .linear import MatrixOperator

    return MatrixOperator(A, backend)


def aspreconditioner(
    A: MatrixLike, *, preconditioner: str = "auto", backend: str | Backend = "auto"
) -> PreconditionerOperator:
    """An approximate inverse of `A`, for the `M` of SciPy's solvers. It has `update(A)` too.

    >>> from scipy.sparse.linalg import cg
    >>> from ldusolve import gallery
    >>> A, b, _ = gallery.poisson((8, 8, 8))
    >>> x, info = cg(aslinearoperator(A), b, M=aspreconditioner(A))
    >>> info
    0
    """
    from .linear import PreconditionerOperator

    return PreconditionerOperator(A, preconditioner, backend)
