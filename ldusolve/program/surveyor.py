"""An engine's own survey of a matrix's rows, which spares the host a second pass over them."""

from abc import ABC, abstractmethod

from ..matrix.survey import Summary
from ..runtime.inputs import Floats
from .operands import Vector


class Surveyor(ABC):
    """It works on the faces' coefficients, before the matrix takes them."""

    row_sums: Vector  # those of the last survey, at its scale, like the next
    flags: Vector

    @abstractmethod
    def write(self, array: Floats, start: int, scale: float) -> bool:
        """As `Engine.write`, to the faces. Returns whether all values are finite and moderate."""

    @abstractmethod
    def survey(self, epsilon: float, scale: float) -> Summary:
        """Of faces that were written with that `scale`."""
