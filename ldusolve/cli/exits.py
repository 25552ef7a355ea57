"""How a command ends, if not with a solve's success (0) or failure (1)."""

from ..runtime.errors import BackendError

BAD_INPUT, INTERRUPTED = 2, 130
REFUSALS = ValueError, OSError, BackendError, MemoryError  # which give one line, and BAD_INPUT
