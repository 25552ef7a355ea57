"""Has idle cores compile the kernels that a first solve will come to.

Numba compiles one kernel at a time, as each is first called. Here other processes start from the
far end of a list of them, and the solve finds their work in the cache. A list that is out of date
only costs time.
"""

import gc
import pkgutil
import select
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from numba.core import event
from numba.core.sigutils import normalize_signature

from ..runtime.team import available_threads

LIST = Path(__file__).with_name("first_solve.txt")  # lines of a kernel and its argument types

_MOST_HELPERS = 4  # each takes a second to start, and 200 MB


@contextmanager
def compiling_ahead(threads: int | None) -> Iterator[None]:
    """Helpers start if a listed kernel is not in the cache, and end with the block."""
    count = min(threads or available_threads(), available_threads(), _MOST_HELPERS + 1) - 1
    with ExitStack() as helpers:
        if sys.platform != "win32":  # where the cache has no locks
            helpers.enter_context(event.install_listener("numba:compile", _Starter(count, helpers)))
        yield


class _Starter(event.Listener):  # type: ignore[misc]
    def __init__(self, count: int, helpers: ExitStack) -> None:
        self._count, self._helpers = count, helpers

    def on_start(self, compilation: Any) -> None:
        kernel = compilation.data["dispatcher"]
        if not (self._count > 0 and kernel.stats.cache_path):
            return
        if f"{kernel.py_func.__module__}:{kernel.py_func.__name__}" in dict(_listed()):
            count, self._count = self._count, 0
            for number in range(count):
                command = sys.executable, "-P", "-c", _HELPER, _ROOT, str(number), str(count)
                self._helpers.enter_context(
                    subprocess.Popen(
                        command, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL,
                        stderr=subprocess.DEVNULL, start_new_session=True,
                    )
                )  # fmt: skip

    def on_end(self, _: Any) -> None:
        pass


_ROOT = str(Path(__file__).parents[2])  # so that a helper imports this very package
_HELPER = f"import sys; sys.path.insert(0, sys.argv[1]); import {__name__} as ahead; ahead.assist()"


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
