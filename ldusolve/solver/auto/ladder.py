"""What `auto` climbs when its first choice fails, and which rung a solver stands on."""

import math
from collections.abc import Sequence
from enum import Enum, Flag, auto
from functools import cache
from typing import NamedTuple

from ...matrix.snapshot import Snapshot
from ...matrix.survey import ZERO_DIAGONAL
from ...multigrid.recipe import why_smoothed
from .options import CHANNEL, KINDS, SMOOTHED, STURDY, Options

_USUAL_LIMIT = 1000  # iterations. A smaller `max_iter` is no reason to climb
_RESERVE = 20  # iterations that the lower rungs leave for complete factors
_LARGE = 200_000  # cells, from which factors cost more than many iterations
_MOST, _HALF = 0.95, 0.5  # shares of the iterations left
_BRIEFLY = 0.15  # CG tolerates slight asymmetry only with multigrid, so it gets a short try
_PLAIN = 0.25  # beyond that, the set-up of a stronger variant is soon repaid
_AT_ONCE = 0.05  # a cycle on blocks leaves BiCGStab few iterations, or throws it off
_HOPEFUL = 4  # the last rung gives up only if it would need several times what is left
_PATIENCE = 150  # iterations of BiCGStab without a new best residual
_FIRST_INTERVAL, _LONGEST_INTERVAL = 2, 64  # updates before the first rung is tried again


class Finding(Flag):
    """What the lower rungs have shown of the matrix."""

    NOTHING = 0
    BAD_PIVOTS = auto()
    INDEFINITE = auto()  # CG has met negative curvature


class Rung(NamedTuple):
    method: str
    preconditioner: str
    share: float = math.inf  # of the iterations left, within which its rate must promise the end
    definite: bool = False  # it ends where CG finds the matrix indefinite
    only_after: Finding = Finding.NOTHING
    not_after: Finding = Finding.NOTHING

    def __str__(self) -> str:
        return f"{self.method} with {self.preconditioner}"

    @property
    def patience(self) -> float:
        return _PATIENCE if self.method == "bicgstab" else math.inf

    def horizon(self, done: int, most: int) -> float:
        """How many more iterations it may take. CG and the last rung may use all of `max_iter`."""
        limit = max(most, _USUAL_LIMIT) if self.share > 1 or self.method == "cg" else _USUAL_LIMIT
        if KINDS[self.preconditioner].is_exact:
            return max(self.share * (limit - done), _RESERVE)
        return self.share * max(limit - _RESERVE - done, 1)


class Traits(NamedTuple):
    """All that the rungs depend on, beyond the first."""

    any_method: bool  # what the caller named stays
    any_preconditioner: bool
    is_symmetric: bool
    has_zero_diagonal: bool
    is_large: bool
    has_blocks: bool = False
    is_smoothed: bool = False  # `amg` takes smoothed aggregates from the start

    @classmethod
    def of(cls, snapshot: Snapshot, options: Options) -> "Traits":
        return cls(
            options.method == "auto", options.preconditioner == "auto", not snapshot.asymmetry,
            bool(snapshot.any_flags & ZERO_DIAGONAL), snapshot.halo.total > _LARGE,
            bool(snapshot.fields), bool(why_smoothed(snapshot)),
        )  # fmt: skip


@cache
def rungs_for(first: Rung, other: str, traits: Traits) -> Sequence[Rung]:
    """`other` is the cheap preconditioner that is not `first`'s."""
    method, robust = first.method, "gmres" if traits.any_method else first.method
    if method == "cg" and traits.any_method and not traits.is_symmetric:
        rest = rungs_for(first._replace(method="bicgstab"), other, traits)
        return [first._replace(share=_BRIEFLY), *rest]
    if first.preconditioner == "schur" and (method == robust or traits.any_preconditioner):
        factors = [Rung(robust, name, _HALF) for name in ("lu", "ilu") if traits.any_preconditioner]
        variants = first._replace(share=_BRIEFLY), Rung(method, CHANNEL, _PLAIN)
        return [*variants, *factors, first._replace(share=_HOPEFUL)]
    if not traits.any_preconditioner:
        if method == robust:
            return [first]
        if KINDS[first.preconditioner].is_symmetric is None:  # it may not suit CG
            first = first._replace(share=_HALF, definite=True)
        return [first, Rung(robust, first.preconditioner)]
    if traits.has_zero_diagonal:
        return [Rung(robust, "lu", _HALF), Rung(robust, "ilu", _HALF), Rung(robust, "none", 1)]

    is_cg = method == "cg"
    share = _MOST if is_cg or traits.is_large else _HALF
    if traits.is_smoothed and first.preconditioner == "amg":
        return _above_smoothed(first, other, robust)
    rungs = []
    for name in first.preconditioner, other:
        if traits.has_blocks and name == "amg" and (method, robust) == ("bicgstab", "gmres"):
            rungs += [Rung(method, name, _AT_ONCE), Rung(robust, name, _HALF)]
            continue
        if name == "amg" and is_cg and not traits.is_smoothed:
            smoothed = Rung(method, SMOOTHED, share, True, not_after=Finding.INDEFINITE)
            rungs += [Rung(method, name, _PLAIN, True), smoothed]
            continue
        rungs.append(Rung(method, name, share, is_cg))
        if name == "dic":
            rungs.append(Rung(method, "jacobi", share, is_cg, only_after=Finding.BAD_PIVOTS))
    # On a definite matrix, GMRES would only be a slower CG. With blocks it has had its turn.
    if robust != method and (is_cg or not traits.has_blocks):
        after = Finding.INDEFINITE if is_cg else Finding.NOTHING
        rungs.append(Rung(robust, "amg", _HALF, only_after=after))
    # Incomplete factors seldom work where CG has not.
    rungs += [Rung(robust, name, _HALF) for name in (("lu", "ilu") if is_cg else ("ilu", "lu"))]
    # For a matrix that is too large for its factors, the first choice gets all that is left.
    if is_cg:
        rungs.append(first._replace(not_after=Finding.INDEFINITE))
    return [*rungs, first._replace(share=_HOPEFUL)]


def _above_smoothed(first: Rung, other: str, robust: str) -> list[Rung]:
    """One level can only do better where the cycle is unsound."""
    method, is_cg, unsound = first.method, first.method == "cg", Finding.INDEFINITE
    after = unsound if is_cg else Finding.NOTHING
    return [
        first._replace(share=_HALF, definite=is_cg),
        Rung(method, other, _HALF, is_cg, only_after=after),
        *[Rung(robust, "amg", _HALF, only_after=after)] * (robust != method),
        *(Rung(robust, name, _HALF) for name in ("lu", "ilu")),
        *[Rung(method, STURDY, _HOPEFUL, not_after=unsound)] * is_cg,
        first._replace(share=_HOPEFUL),
    ]


class Standing(Enum):
    UNTRIED = auto()  # no solve has ended on this rung
    WORKS = auto()
    EXHAUSTED = auto()  # every rung has failed, so the next solve starts from the first


class Ladder:
    """It keeps its height from one matrix to the next, and now and then starts again below."""

    def __init__(self) -> None:
        self.rungs: Sequence[Rung] = []
        self.passed_over: list[str] = []  # why rungs were skipped on the way to this one
        self.standing, self.findings = Standing.UNTRIED, Finding.NOTHING
        self.height, self._retry_interval, self._updates = 0, _FIRST_INTERVAL, 0

    @property
    def rung(self) -> Rung:
        return self.rungs[self.height]

    def refresh(self, rungs: Sequence[Rung]) -> None:
        """Take the rungs for the next matrix."""
        self._updates += 1
        if rungs != self.rungs or self.standing is Standing.EXHAUSTED:
            self.rungs, self._retry_interval = rungs, _FIRST_INTERVAL
            self.start_again()
        elif self._updates > self._retry_interval and self.height:
            self._retry_interval = min(2 * self._retry_interval, _LONGEST_INTERVAL)
            self.start_again()
        elif not self.height:
            self._retry_interval, self._updates = _FIRST_INTERVAL, 0

    def start_again(self) -> None:
        self.standing, self.findings = Standing.UNTRIED, Finding.NOTHING
        self.height = self._updates = 0

    def record(self, *, success: bool, is_stuck: bool) -> None:
        """How a solve has ended. One that only ran out of iterations says nothing of the rung."""
        if success:
            self.standing = Standing.WORKS
        elif is_stuck and self.height:
            self.standing = Standing.EXHAUSTED

    def next_height(self) -> int | None:
        """The next rung that could help, if there is one."""
        for height in range(self.height + 1, len(self.rungs)):
            rung = self.rungs[height]
            if rung.only_after in self.findings and not rung.not_after & self.findings:
                return height
        return None
