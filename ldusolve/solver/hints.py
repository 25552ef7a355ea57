"""The hints that say how a matrix's unknowns belong together, given or found."""

from typing import Any

from ..matrix.distributed import DistributedMatrix
from ..matrix.ldu import LduMatrix, epsilon_of, on_topology
from ..matrix.matrix_free import is_operator
from ..runtime import inputs


class Hints:
    """What it has found serves every later matrix of that shape."""

    def __init__(self, block_size: int | None, preconditioner: str) -> None:
        if block_size is not None:
            inputs.require_count("block_size", block_size, least=1)
        self._block_size = block_size
        # A scalar Jacobi or DILU that was asked for stays one, and factors need no blocks.
        self._searches = preconditioner in ("auto", "amg")
        self._found: dict[tuple[int, ...], int] = {}

    def apply(self, A: Any) -> Any:
        """SciPy's matrices become ours. An operator, or a matrix across ranks, stays as it is."""
        size = self._block_size
        if isinstance(A, DistributedMatrix) or is_operator(A):
            return A
        if not isinstance(A, LduMatrix):
            return LduMatrix.from_scipy(A, block_size=size or self.find(A))
        if size in (None, A.block_size):
            return A
        B = LduMatrix.from_scipy(A.to_scipy(), block_size=size or 1)
        return on_topology(B.topology, B.diag, B.upper, B.lower, epsilon_of(A))

    def find(self, M: Any) -> int:
        """The block size of a SciPy matrix, whatever was given."""
        from ..matrix.sparse import find_block_size

        if getattr(M, "format", "") == "bsr" and M.blocksize[0] == M.blocksize[1] > 1:
            return int(M.blocksize[0])
        if not self._searches or not hasattr(M, "tocsr"):
            return 1
        if M.shape not in self._found:
            self._found[M.shape] = find_block_size(M)
        return self._found[M.shape]
