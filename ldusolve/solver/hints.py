"""The hints that say how a matrix's unknowns belong together, given or found."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..matrix.distributed import DistributedMatrix, regrouped
from ..matrix.ldu import LduMatrix, epsilon_of, on_topology
from ..matrix.matrix_free import is_operator
from ..runtime import inputs
from ..runtime.inputs import Words


class Hints:
    """It applies them to each matrix of one solver."""

    def __init__(
        self, block_size: int | None, preconditioner: str, fields: Words | None = None
    ) -> None:
        if block_size is not None:
            inputs.require_count("block_size", block_size, least=1)
        self._block_size, self._fields = block_size, fields
        # A scalar Jacobi or DILU that was asked for stays one.
        self._searches = preconditioner in ("auto", "amg", "ilu", "lu")
        self._refills: dict[str, Callable[[Any], LduMatrix | None]] = {}
        self._found: dict[tuple[int, ...], int] = {}  # by shape, as a front may hide it later

    def apply(self, A: Any, name: str = "A") -> Any:
        """SciPy's matrices become ours, which last until the next of that name.

        An operator stays as it is.
        """
        size = self._block_size
        if isinstance(A, DistributedMatrix) and size not in (None, A.local.block_size):
            return regrouped(A, size or 1)
        if isinstance(A, DistributedMatrix) or is_operator(A):
            return A
        if not isinstance(A, LduMatrix):
            from ..matrix.refill import Refill

            if name in self._refills and (B := self._refills[name](A)):
                return B
            is_searched = not size and self._searches and getattr(A, "shape", 0) not in self._found
            if is_searched and getattr(A, "format", "") in ("coo", "csc") and A.dtype == float:
                from ..matrix.sparse import checked_rows

                A = checked_rows(A)  # once, for both
            B = LduMatrix.from_scipy(A, block_size=size or self.find(A))
            self._refills[name] = Refill(A, B)
            return B
        if size in (None, A.block_size):
            return A
        B = LduMatrix.from_scipy(A.to_scipy(), block_size=size or 1)
        return on_topology(B.topology, B.diag, B.upper, B.lower, epsilon_of(A))

    def find(self, M: Any) -> int:
        """The block size that a SciPy matrix gets where none is given."""
        from ..matrix.block_size import find_block_size

        if not hasattr(M, "tocsr") or not (self._searches or M.format == "bsr"):
            return 1
        if M.format == "bsr" or M.shape not in self._found:
            size, fields = find_block_size(M), self._fields
            repeats = fields is None or np.array_equal(fields[size:], fields[:-size])
            self._found[M.shape] = size if repeats else 1
        return self._found[M.shape]
