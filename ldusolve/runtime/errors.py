"""The error that backends raise."""


class BackendError(RuntimeError):
    """A backend cannot run here, or cannot hold the problem. The message says what to do.

    >>> import ldusolve as ldu
    >>> try:
    ...     backend = ldu.get_backend("gpu", adapter="a card that is not there")
    ... except ldu.BackendError:
    ...     backend = ldu.get_backend("serial")
    >>> backend.name
    'serial'
    """
