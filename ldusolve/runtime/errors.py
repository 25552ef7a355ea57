"""The error that backends raise."""


class BackendError(RuntimeError):
    """A backend cannot run here, or cannot hold the problem. The message says what to do."""
