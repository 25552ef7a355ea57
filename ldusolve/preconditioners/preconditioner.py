"""What a preconditioner needs and offers."""

from __future__ import annotations

import math
from abc import abstractmethod
from typing import ClassVar, NamedTuple

from ..matrix.matrix_free import UserOperator
from ..matrix.snapshot import Regularity, Snapshot
from ..program.operands import Precision
from ..program.operator import Operator
from ..storage.stored import StoredMatrix


class Demands(NamedTuple):
    """What its user asks of a preconditioner."""

    linear: bool = False  # it must be one fixed linear map, as SciPy's methods assume
    bounded: bool = False  # nobody named it, so it must stay within `auto`'s memory
    operator: UserOperator | None = None  # the user's own
    transposed: bool = False  # its matrix is the transpose of the user's


class Preconditioner(Operator):
    """Approximates the inverse of a stored matrix. `refresh` comes before the first `apply`.

    One that is `on_host` is given the matrix in float64.
    """

    needs_diagonal: ClassVar[bool] = True  # it divides by that
    needs_cpu: ClassVar[bool] = False  # it works row after row
    is_symmetric: ClassVar[bool | None] = True  # for a symmetric matrix; None if that is unknown
    is_multilevel: ClassVar[bool] = False  # it converges by itself, whatever the mesh's size
    restart: ClassVar[int] = 30  # GMRES's, unless the caller has another
    is_exact: ClassVar[bool] = False  # nothing stronger can follow it

    def __init__(self, stored: StoredMatrix, demands: Demands) -> None:
        super().__init__(stored.engine)
        self.stored, self.demands = stored, demands
        self.dtype: Precision = self.engine.dtype  # what it computes in
        self.remark = ""  # what a user should hear about the last refresh
        self.has_bad_pivots = False
        self.regularity = Regularity.UNKNOWN  # of the matrix, as far as its set-up has shown

    @classmethod
    def reason_to_skip(cls, snapshot: Snapshot) -> str:
        """Why `auto` should not make it for this matrix, if there is a reason. It is collective."""
        return ""

    @abstractmethod
    def refresh(self, snapshot: Snapshot) -> bool:
        """Follow the matrix, just loaded from `snapshot`. Returns whether `apply` changed."""

    def transposed(self, stored: StoredMatrix) -> Preconditioner:
        """One for `Aᵀ`, which `stored` holds, with what this one's set-up can lend it.

        It is refreshed after this one. If this one is linear, it is its exact transpose.
        """
        return type(self)(stored, self.demands)

    def observe(self, iterations: int, reduction: float) -> None:
        """Hear how a solve went: its iterations divided the residual by `reduction`."""

    @property
    def is_stale(self) -> bool:
        """Whether `refresh` would set up anew, even for the same matrix."""
        return False

    def renewal_horizon(self, reduction: float) -> float:
        """The iterations past which a new set-up would pay, if this one is an earlier matrix's."""
        return math.inf

    def describe(self) -> list[str]:
        """Lines for `print(solver)`."""
        return [self.remark] if self.remark else []
