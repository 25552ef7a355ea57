"""Finds the OpenFOAM applications that run in a case, on this machine."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_VIEWERS = "paraview", "pvserver", "pvpython", "pvbatch"  # which only read


def applications_in(case: Path) -> Iterator[tuple[str, int]]:
    """Each one's name and process. Another user's are hidden from all but root."""
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):  # it has ended, or is not ours to see
            name, *words = os.fsdecode((process / "cmdline").read_bytes()).split("\0")
            named = words[words.index("-case") + 1] if "-case" in words[:-1] else "."
            is_here = (process / "cwd" / named).samefile(case)
            is_viewer = Path(name).name.startswith(_VIEWERS)
            if is_here and not is_viewer and b"libOpenFOAM" in (process / "maps").read_bytes():
                yield Path(name).name, int(process.name)
