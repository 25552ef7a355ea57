"""The public functions, which import SciPy's solvers only when called."""

from __future__ import annotations

from typing import TYPE_CHECKING

from numpy.typing import ArrayLike

from ..backends import Backend
from ..matrix.distributed import DistributedMatrix
from ..matrix.ldu import MatrixLike
from ..matrix.matrix_free import LinearOperator
from ..runtime.names import BackendName, PreconditionerName

if TYPE_CHECKING:  # SciPy's solvers take long to import, so they wait until they are needed
    from .linear import MatrixOperator, PreconditionerOperator


def aslinearoperator(A: MatrixLike, *, backend: BackendName | Backend = "auto") -> MatrixOperator:
    """A snapshot of a matrix that multiplies on a backend.

    Args:
        A: An `LduMatrix`, or a square SciPy sparse matrix.
        backend: Where to compute: a name, or a backend from `get_backend`.

    Returns:
        A SciPy `LinearOperator`, with its transpose.

    Raises:
        ValueError: `A` has a value that is not finite.
        BackendError: The backend cannot run here, or cannot hold the problem.

    >>> import ldusolve as ldu
    >>> A = ldu.LduMatrix([0], [1], diag=[2, 2], upper=[-1], lower=[-2])
    >>> ldu.aslinearoperator(A).T @ [1, 1]
    array([0., 1.])
    """
    from .linear import MatrixOperator

    return MatrixOperator(A, backend)


def aspreconditioner(
    A: MatrixLike | LinearOperator,
    *,
    preconditioner: PreconditionerName = "auto",
    backend: BackendName | Backend = "auto",
    approximation: MatrixLike | None = None,
    block_size: int | None = None,
    fields: ArrayLike | None = None,
    near_null: ArrayLike | None = None,
) -> PreconditionerOperator:
    """An approximate inverse of a matrix, for the `M` of SciPy's solvers.

    Args:
        A: An `LduMatrix`, or a square SciPy sparse matrix. With `approximation`, any operator.
        preconditioner: "none", "jacobi", "dic" or "dilu" (on the CPU only), "amg", "schur",
            "ilu", "lu", or "auto".
        backend: Where to compute: a name, or a backend from `get_backend`.
        approximation: A matrix to build it from, in the place of `A`.
        block_size: As in `Solver`.
        fields: As in `Solver`.
        near_null: As in `Solver`.

    Returns:
        A SciPy `LinearOperator`, with its transpose. Its `update(A)` takes the next matrix.

    Raises:
        ValueError: An option is unknown, or `A` is refused as it would be by `Solver`.
        BackendError: The backend cannot run here, or cannot hold the problem.

    >>> import ldusolve as ldu
    >>> from scipy.sparse.linalg import cg
    >>> A, b, _ = ldu.gallery.poisson((8, 8, 8))
    >>> x, info = cg(ldu.aslinearoperator(A), b, M=ldu.aspreconditioner(A))
    >>> info
    0
    """
    from .linear import PreconditionerOperator

    if isinstance(A, DistributedMatrix) or isinstance(approximation, DistributedMatrix):
        raise ValueError("aspreconditioner takes a matrix of one process, not DistributedMatrix")
    return PreconditionerOperator(
        A, preconditioner, backend, approximation, block_size, fields, near_null
    )
