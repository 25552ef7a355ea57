"""The compilation policy for every Numba kernel.

A kernel and the kernels that it calls stay in one file, because Numba's cache watches
only the caller's file.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar, cast

import numba
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys

Function = TypeVar("Function", bound=Callable[..., Any])


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba's own first loads all that its compiler needs, which cached code does not.

    That takes a third of a short run.
    """

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        return self._load_overload(signature, context)


def compile_lazily(function: Callable[..., Any], **options: Any) -> Any:
    # No fastmath: it reorders sums and hides NaN. No C wrapper: nothing here calls one.
    options.update(nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    dispatcher = numba.njit(function, **options)
    with suppress(RuntimeError):  # no folder for the cache is writable
        dispatcher._cache = _Cache(function)
    return dispatcher


def kernel(function: Function) -> Function:
    """Compile a serial kernel when it is first called."""
    return cast(Function, compile_lazily(function))


def inline(function: Function) -> Function:
    """Compile a small function that only other kernels call."""
    return cast(Function, compile_lazily(function, no_cpython_wrapper=True, forceinline=True))


class Ranged:
    """A kernel `f(first, last, ...)` over independent items, which a `Team` can share out."""

    def __init__(self, function: Callable[..., None]) -> None:
        self.compiled = compile_lazily(function)
