"""Whether a rung is getting anywhere, by the passes that it has run."""

from ...krylov.monitor import Ending

_PROGRESS = 0.7  # a pass has progressed if it leaves less than this share of the best residual
_SETBACK = 1e3  # by which an unfinished pass may raise the residual and still be kept
_IDLE_PASSES = 3  # in a row without progress, after which a method has failed

Residuals = tuple[float, float]  # plain and equilibrated. Progress in either counts


class Progress:
    def __init__(self, start: Residuals) -> None:
        self._best = start
        self.ending: Ending | None = None  # of the last pass, by its own residual
        self.idle_passes = 0  # in a row, up to the last
        self.has_idled = False
        self.is_at_limit = False  # a pass has reached its own target, and the true residual stayed
        self._was_dropped = False

    def keeps(self, trial: Residuals, ending: Ending) -> bool:
        """Whether to keep a pass's correction, though it may not have helped."""
        return ending is Ending.REACHED or self.is_below(trial, _SETBACK)

    def is_below(self, residuals: Residuals, factor: float) -> bool:
        return any(each < factor * best for each, best in zip(residuals, self._best, strict=True))

    def record(self, residuals: Residuals, ending: Ending, *, kept: bool) -> None:
        is_idle = not self.is_below(residuals, _PROGRESS)
        self.ending, self._was_dropped = ending, not kept
        self.idle_passes = (self.idle_passes + 1) * is_idle
        self.has_idled |= is_idle
        self.is_at_limit |= is_idle and ending is Ending.REACHED
        self._best = min(self._best[0], residuals[0]), min(self._best[1], residuals[1])

    def has_failed(self, *, has_fallback: bool) -> bool:
        """Whether another restart is useless, or promises less than the next rung."""
        return (
            self._was_dropped
            or self.idle_passes >= _IDLE_PASSES
            or self.ending is Ending.SLOW
            or (self.ending is Ending.STALLED and has_fallback)
        )
