"""Has idle cores compile the kernels that a first solve will come to.

Numba compiles one kernel at a time, as each is first called. Here other processes start from the
far end of a list of them, and the solve finds their work in the cache. A list that is out of date
only costs time.
"""

import gc
import pkgutil
import select
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from subprocess import DEVNULL, PIPE, Popen
from typing import Any

from numba.core import event
from numba.core.sigutils import normalize_signature

from ..runtime.team import available_threads

LIST = files(__package__) / "first_solve.txt"  # lines of a kernel and its argument types

_MOST_HELPERS = 4  # each takes a second to start, and 200 MB
_ROOT = str(Path(__file__).parents[2])  # so that a helper imports this very package
_HELPER = f"import sys; sys.path.insert(0, sys.argv[1]); import {__name__} as ahead; ahead.assist()"


@contextmanager
def compiling_ahead(threads: int | None) -> Iterator[None]:
    """Helpers start if a listed kernel is not in the cache, and end with the block."""
    cores = min(threads or available_threads(), available_threads(), _MOST_HELPERS + 1)
    starter = _Starter(0 if sys.platform == "win32" else cores - 1)  # there the cache has no locks
    try:
        with event.install_listener("numba:compile", starter):
            yield
    finally:
        for helper in starter.helpers:
            helper.stdin.close()
        for helper in starter.helpers:
            helper.wait()


class _Starter(event.Listener):  # type: ignore[misc]
    def __init__(self, count: int) -> None:
        self._count, self.helpers = count, list[Any]()

    def on_start(self, compilation: Any) -> None:
        kernel = compilation.data["dispatcher"]
        name = f"{kernel.py_func.__module__}:{kernel.py_func.__name__}"
        if self._count > 0 and kernel.stats.cache_path and name in dict(_listed()):
            count, self._count = self._count, 0
            with suppress(OSError):  # the solve does without
                self.helpers.extend(_start(number, count) for number in range(count))

    def on_end(self, _: Any) -> None:
        pass


def _start(number: int, count: int) -> Any:
    """In a session of its own, which Ctrl-C does not reach."""
    command = sys.executable, "-P", "-c", _HELPER, _ROOT, str(number), str(count)
    return Popen(command, stdin=PIPE, stdout=DEVNULL, stderr=DEVNULL, start_new_session=True)


def _listed() -> list[tuple[str, str]]:
    return [line.partition(" ")[::2] for line in LIST.read_text().splitlines()]


def assist() -> None:
    """Until its input closes. To kill it could leave half an entry in the cache."""
    gc.disable()
    number, count = map(int, sys.argv[2:])
    for name, signature in _listed()[::-1][number::count]:
        if select.select([sys.stdin], [], [], 0)[0]:
            break
        kernel = pkgutil.resolve_name(name)
        getattr(kernel, "compiled", kernel).compile(normalize_signature(signature)[0])
    gc.freeze()
