"""What surrounds each call of a `Solver`."""

import threading


class Turn:
    """Admits one call at a time, and lets a callback's exception leave as it was raised."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    def __enter__(self) -> None:
        if not self._lock.acquire(blocking=False):
            raise RuntimeError(
                "the solver is in use: it serves one call, and one thread, at a time"
            )

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._lock.release()
        # A solve is a generator, which wraps a `StopIteration` that passes through it.
        if isinstance(error, RuntimeError) and isinstance(error.__cause__, StopIteration):
            raise error.__cause__ from None
