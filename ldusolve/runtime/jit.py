"""The compilation policy for every Numba kernel.

A kernel and the kernels that it calls stay in one file, because the cache watches only
the caller's file, and those of `_SHARED`.
"""

import gc
import sys
import zlib
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

from .compiler import Compiler, RangedCompiler
from .ties import FunctionCache, misfit, rtsys

Function = TypeVar("Function", bound=Callable[..., Any])

_SHARED = "compiler", "foreign", "forkjoin", "jit", "lanes", "small", "sorting", "ties"


@cache
def _shared_source() -> int:
    """A checksum of the modules that shape any kernel's machine code."""
    specs: list[Any] = [find_spec(f".{name}", __package__) for name in _SHARED]
    return zlib.crc32(str([spec.loader.get_source(spec.name) for spec in specs]).encode())


class _Cache(FunctionCache):  # type: ignore[misc]
    """Numba's own first loads all that its compiler needs, which cached code does not.

    That takes a third of a short run. And where processes miss the same kernel at once, as MPI's
    ranks do, one compiles it and the others wait.
    """

    def __init__(self, function: Callable[..., Any], compile: Callable[[Any], Any]) -> None:
        super().__init__(function)
        self._compile, self._held = compile, ExitStack()
        self._lock_file = Path(self.cache_path, f"{self._impl.filename_base}.lock")

    def compile(self, signature: Any) -> Any:
        """Numba's compilation, which looks here first. It ends by releasing any lock."""
        with ExitStack() as stack, self._held:
            if gc.isenabled():  # it would walk the compiler's many lasting objects again and again
                gc.disable()
                stack.callback(gc.enable)
            return self._compile(signature)

    def _index_key(self, *what: Any) -> tuple[Any, ...]:
        return *super()._index_key(*what), _shared_source()

    def load_overload(self, signature: Any, context: Any) -> Any:
        rtsys.initialize(context)
        if found := self._load_overload(signature, context):
            return found
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):  # a file system without locks
                lock = self._held.enter_context(self._lock_file.open("w"))
                fcntl.lockf(lock, fcntl.LOCK_EX)
        with suppress(OSError):
            self._drop_outdated()
        return self._load_overload(signature, context)

    def _drop_outdated(self) -> None:
        """Numba lists an entry before it writes it, so another process could load the old one."""
        if not self._cache_file._load_index():
            for path in Path(self.cache_path).glob(f"{self._impl.filename_base}.*.nbc"):
                path.unlink()


def _compile_lazily(function: Callable[..., Any], compiler: type[Compiler], **options: Any) -> Any:
    # No fastmath: it reorders sums and hides NaN. No C wrapper: nothing here calls one.
    options.update(nogil=True, error_model="numpy", no_cfunc_wrapper=True)
    return numba.njit(function, pipeline_class=compiler, **options)


def _cached(dispatcher: Any) -> Any:
    try:
        dispatcher._cache = _Cache(dispatcher.py_func, dispatcher.compile)
        dispatcher.compile = dispatcher._cache.compile
    except RuntimeError:  # no folder for the cache is writable
        pass
    except AttributeError as error:
        raise misfit(error) from None
    return dispatcher


def kernel(function: Function) -> Function:
    """Compile a serial kernel when it is first called."""
    return cast(Function, _cached(_compile_lazily(function, Compiler)))


def inline(function: Function) -> Function:
    """Compile a small function that only other kernels call. It can make no array."""
    options = {"no_cpython_wrapper": True, "forceinline": True, "_nrt": False}
    return cast(Function, _compile_lazily(function, Compiler, **options))


class Ranged:
    """A kernel `f(first, last, ...)` over independent items, which a `Team` can share out."""

    def __init__(self, function: Callable[..., bool | None]) -> None:
        self.compiled = _cached(_compile_lazily(function, RangedCompiler))
        self.name = function.__name__.lstrip("_")
        self.arguments = function.__code__.co_varnames[2 : function.__code__.co_argcount]


@cache
def address_of(dispatcher: Any, signature: tuple[Any, ...]) -> int:
    """A kernel's machine code for these types, compiled now if need be."""
    dispatcher.compile(signature)
    compiled = dispatcher.overloads[signature]
    return int(compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name))
