"""A caller's own preconditioner."""

from collections.abc import Callable

from numpy.typing import ArrayLike

from ..matrix.snapshot import Snapshot
from ..program.operations import Call, Vector
from ..program.recorder import Recorder
from ..runtime import inputs
from ..runtime.inputs import Floats
from ..storage.stored import StoredMatrix
from .preconditioner import Preconditioner


class Foreign(Preconditioner):
    """`multiply` approximates the inverse of the matrix as the caller gave it."""

    def __init__(self, stored: StoredMatrix, multiply: Callable[[Floats], ArrayLike]) -> None:
        super().__init__(stored)
        if self.engine.queues:
            raise ValueError("your own M runs only on the backends serial and parallel")
        self._multiply, self.varies = multiply, True

    def refresh(self, snapshot: Snapshot) -> bool:
        self._scale = snapshot.scale
        return True

    def apply(self, k: Recorder, z: Vector, r: Vector) -> None:
        multiply, scale = self._multiply, self._scale
        k.emit(
            Call(z, r, lambda array: inputs.floats("M's result", multiply(array), r.size) / scale)
        )
