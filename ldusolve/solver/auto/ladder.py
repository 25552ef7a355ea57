"""What `auto` climbs when its first choice fails, and which rung a solver stands on."""

import math
from typing import NamedTuple

from ...matrix.snapshot import HOLLOW, Snapshot

FACTORS = "ilu", "lu"

_USUAL_LIMIT = 1000  # iterations. A smaller `max_iter` is no reason to climb
_LARGE = 200_000  # cells, from which factors cost more than many iterations
_LEAST_HORIZON = 30
_BET = 0.15  # the share of CG on a matrix that is only nearly symmetric
_PATIENCE = 150  # iterations of BiCGStab without a new best residual
_FIRST_REST, _LONGEST_REST = 2, 64  # updates before the first rung is tried again


class Rung(NamedTuple):
    method: str
    preconditioner: str
    share: float = math.inf  # of the iterations left, within which its rate must promise the end
    definite: bool = False  # it ends where CG finds the matrix indefinite

    def __str__(self) -> str:
        return f"{self.method} with {self.preconditioner}"

    @property
    def patience(self) -> float:
        return _PATIENCE if self.method == "bicgstab" else math.inf

    def horizon(self, done: int, most: int) -> float:
        """The last rung has nothing to save iterations for."""
        limit = _USUAL_LIMIT if self.share <= 1 else max(most, _USUAL_LIMIT)
        return max(self.share * max(limit - done, 1), _LEAST_HORIZON)


def rungs_for(
    first: Rung, other: str, snapshot: Snapshot, *, any_method: bool, any_preconditioner: bool
) -> list[Rung]:
    """`other` is the cheap preconditioner that is not `first`'s. What the caller named stays."""
    robust = "gmres" if any_method else first.method
    if first.method == "cg" and snapshot.asymmetry:  # a bet that only multigrid can win
        free = {"any_method": any_method, "any_preconditioner": any_preconditioner}
        return [
            first._replace(share=_BET),
            *rungs_for(first._replace(method="bicgstab"), other, snapshot, **free),
        ]
    if not any_preconditioner:
        return list(dict.fromkeys([first, Rung(robust, first.preconditioner)]))
    last = first._replace(share=4)  # for a matrix that is too large for its factors
    if snapshot.any_flags & HOLLOW:
        return [Rung(robust, "lu", 0.5), Rung(robust, "ilu", 0.5), Rung(robust, "none", 1)]
    share = 0.95 if snapshot.topology.halo.total > _LARGE else 0.5
    cheap = [Rung(first.method, name, share, True) for name in (first.preconditioner, other)]
    stronger = [Rung(robust, name, 0.5) for name in ("amg",) * (robust != first.method) + FACTORS]
    return [*cheap, *stronger, last]


class Ladder:
    """It keeps its height from one matrix to the next, and now and then starts again below."""

    def __init__(self) -> None:
        self.rungs: list[Rung] = []
        self.passed_over: list[str] = []  # why rungs were skipped on the way to this one
        self.has_given_up = False  # every rung failed, so the next solve starts from the first
        self.height, self._rest, self._waited = 0, _FIRST_REST, 0

    @property
    def rung(self) -> Rung:
        return self.rungs[self.height]

    def follow(self, rungs: list[Rung]) -> None:
        """Take the rungs for the next matrix."""
        self._waited += 1
        if rungs != self.rungs or self.has_given_up:
            self.has_given_up = False
            self.rungs, self.height, self._rest, self._waited = rungs, 0, _FIRST_REST, 0
        elif self._waited > self._rest and self.height:
            self.height, self._rest, self._waited = 0, min(2 * self._rest, _LONGEST_REST), 0
        elif not self.height:
            self._rest, self._waited = _FIRST_REST, 0

    def above(self, *, is_indefinite: bool) -> list[int]:
        """The heights that could still help."""
        if self.rung.preconditioner == "lu":
            return []
        higher = list(range(self.height + 1, len(self.rungs)))
        if is_indefinite:  # for which incomplete factors seldom work, and take as long to make
            names = [self.rungs[each].preconditioner for each in higher]
            if tuple(names[:2]) == FACTORS:
                higher[:2] = higher[1::-1]
        return higher
