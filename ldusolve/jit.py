"""The compilation policy for every Numba kernel.

A kernel and the kernels that it calls stay in one file, because Numba's cache watches
only the caller's file.
"""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def compile_lazily(function: Callable[..., Any], **options: Any) -> Any:
    # No fastmath: it reorders sums and hides NaN. No C wrapper: nothing here calls one.
    options.update(nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    try:
        return numba.njit(function, cache=True, **options)
    except RuntimeError:  # no folder for the cache is writable
        return numba.njit(function, **options)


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
