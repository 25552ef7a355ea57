"""What a solve returns or raises."""

from dataclasses import dataclass, field
from enum import StrEnum

from ..runtime.inputs import Floats


class Status(StrEnum):
    """How a solve ended. Each member equals its name in lower case.

    Attributes:
        CONVERGED: The tolerance is met.
        ROUNDOFF: It is not, but `x` is as good as float64 allows. This too is a success.
        MAX_ITERATIONS: `max_iter` ran out.
        STAGNATED: It made too little progress.
        BREAKDOWN: The method broke down or diverged, and restarts did not help.
        INCONSISTENT: The matrix is singular, and the source does not balance.

    >>> import ldusolve as ldu
    >>> ldu.solve(*ldu.gallery.poisson(4)).status == "converged"
    True
    """

    CONVERGED = "converged"
    ROUNDOFF = "roundoff"
    MAX_ITERATIONS = "max_iterations"
    STAGNATED = "stagnated"
    BREAKDOWN = "breakdown"
    INCONSISTENT = "inconsistent"


SUCCESSES = Status.CONVERGED, Status.ROUNDOFF


@dataclass(frozen=True, eq=False, kw_only=True)
class Solution:
    """What a solve returns.

    Attributes:
        x: The answer: `out`, or a new array.
        status: How the solve ended, as a `Status`.
        message: That in a few sentences, with any remedy.
        iterations: How many ran, over all restarts and fallbacks.
        initial_residual: The true residual of `x0`, in the chosen norm.
        final_residual: That of `x`, recomputed in float64.
        history: `iterations + 1` residuals, the initial one first.
        method: The name of the method that ran last.
        preconditioner: That of the preconditioner.
        backend: That of the backend.

    >>> import ldusolve as ldu
    >>> solution = ldu.solve(*ldu.gallery.poisson(4), rtol=1e-6)
    >>> solution.success, solution.final_residual <= 1e-6 * solution.initial_residual
    (True, True)
    """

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
        return self.status in SUCCESSES


class ConvergenceError(RuntimeError):
    """A solve did not succeed.

    Attributes:
        solution: The `Solution` that it reached.

    >>> import ldusolve as ldu
    >>> try:
    ...     ldu.solve(*ldu.gallery.poisson(4), max_iter=1)
    ... except ldu.ConvergenceError as error:
    ...     print(error.solution.status)
    max_iterations
    """

    def __init__(self, solution: Solution) -> None:
        super().__init__(solution)
        self.solution = solution

    def __str__(self) -> str:
        return self.solution.message
