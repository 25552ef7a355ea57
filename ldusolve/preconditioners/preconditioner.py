"""What a preconditioner offers."""

from abc import ABC, abstractmethod
from typing import ClassVar

from ..matrix.snapshot import Snapshot
from ..program.operations import Precision, Vector
from ..program.recorder import Recorder
from ..storage.stored import StoredMatrix


class Preconditioner(ABC):
    """Approximates the inverse of a stored matrix. `refresh` comes before the first `apply`."""

    sequential: ClassVar[bool] = False  # it works row after row, which a GPU cannot
    divides: ClassVar[bool] = True  # by the diagonal

    def __init__(self, stored: StoredMatrix, *, linear: bool = False) -> None:
        """With `linear`, it must be one fixed linear operator, as SciPy's methods assume."""
        self.engine, self.stored = stored.engine, stored
        self.system = stored.matrix  # which the method multiplies with
        self.dtype: Precision = self.engine.dtype  # what it computes in
        self.varies = False  # whether it is nonlinear, so that CG must be flexible
        self.remark = ""  # what a user should hear about the last refresh
        self.is_sound = True  # false where it has met a sign that it does not suit the matrix
        self.is_regular: bool | None = None  # whether the matrix is far from singular, if it knows

    @abstractmethod
    def refresh(self, snapshot: Snapshot) -> bool:
        """Follow the matrix, just loaded from `snapshot`. Returns whether `apply` changed."""

    @abstractmethod
    def apply(self, k: Recorder, z: Vector, r: Vector) -> None:
        """Record `z = M⁻¹r`."""

    def apply_steadily(self, k: Recorder, z: Vector, r: Vector) -> None:
        """The same for a method that is not flexible, and so suffers where `M` varies."""
        self.apply(k, z, r)

    def transposed(self, stored: StoredMatrix) -> "Preconditioner":
        """The transpose of a linear one. `stored` is for `Aᵀ`, and is refreshed after this."""
        return type(self)(stored, linear=True)

    def observe(self, iterations: int, reduction: float) -> None:  # noqa: B027
        """Hear how a solve went: its iterations divided the residual by `reduction`."""

    @property
    def is_stale(self) -> bool:
        """Whether `refresh` would set up anew, even for the same matrix."""
        return False

    def describe(self) -> list[str]:
        """Lines for `print(solver)`."""
        return [self.remark] if self.remark else []
