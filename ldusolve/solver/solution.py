"""What a solve returns or raises."""

from dataclasses import dataclass, field
from enum import StrEnum

from ..runtime.inputs import Floats


class Status(StrEnum):
    """How a solve ended."""

    CONVERGED = "converged"
    ROUNDOFF = "roundoff"
    MAX_ITERATIONS = "max_iterations"
    STAGNATED = "stagnated"
    BREAKDOWN = "breakdown"
    INCONSISTENT = "inconsistent"


@dataclass(frozen=True, eq=False, kw_only=True)
class Solution:
    """The answer and its evidence. `final_residual` is recomputed from `x` in float64."""

    x: Floats = field(repr=False)
    status: Status
    message: str
    iterations: int
    initial_residual: float
    final_residual: float
    history: Floats = field(repr=False)
    method: str
    preconditioner: str
    backend: str

    @property
    def success(self) -> bool:
        """Whether `x` meets the tolerance, or is as good as float64 allows."""
        return self.status in (Status.CONVERGED, Status.ROUNDOFF)


class ConvergenceError(RuntimeError):
    """A solve did not succeed. `solution` holds what it reached."""

    def __init__(self, solution: Solution) -> None:
        super().__init__(solution)
        self.solution = solution

    def __str__(self) -> str:
        return self.solution.message
