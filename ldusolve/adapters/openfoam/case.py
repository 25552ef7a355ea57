"""A case's folder, and OpenFOAM's applications run in it. OpenFOAM must be active."""

import os
import re
import subprocess
import tempfile
import time
from collections.abc import Generator, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from . import dictionary, layout
from .fields import Fields, read_fields

CONTROL, SOLUTION = "system/controlDict", "system/fvSolution"

_LEVELS_ABOVE = 3  # that a stand-in's `#include "../file"` can reach
_NUMBER = re.compile(r"-?[\d.]+(e[-+]?\d+)?")


def on_ranks(n_ranks: int, *command: str) -> list[str]:
    return ["mpirun", "-np", str(n_ranks), *command, "-parallel"] if n_ranks > 1 else [*command]


def times(folder: Path) -> list[Path]:
    """The folders that hold a time's fields, the earliest first."""
    found = (path for path in folder.iterdir() if _NUMBER.fullmatch(path.name) and path.is_dir())
    return sorted(found, key=lambda path: float(path.name))


class Case:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def at(cls, folder: Path) -> "Case":
        if not (folder / CONTROL).is_file():
            raise ValueError(f"{folder} is not an OpenFOAM case: it has no {CONTROL}")
        return cls(folder.resolve())

    @contextmanager
    def stand_in(self) -> Iterator["Case"]:
        """An empty temporary case, with links to this one's neighbours around it.

        OpenFOAM refuses a path with spaces or quotes, so its own has only the user's plain names.
        """
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            for own in reversed([self.folder, *self.folder.parents[:-1]][:_LEVELS_ABOVE]):
                with suppress(PermissionError):
                    for neighbour in own.parent.iterdir():
                        (folder / neighbour.name).symlink_to(neighbour)
                if own == self.folder and re.fullmatch(r"[\w.-]+", own.name, re.ASCII):
                    (folder := folder / own.name).unlink(missing_ok=True)  # it is $FOAM_CASENAME
                    folder.mkdir()
                else:
                    folder = Path(tempfile.mkdtemp(dir=folder))
            yield Case(folder)

    def parts(self) -> list[Path]:
        """The folders of a decomposed case."""
        found = (path for path in self.folder.glob("processor*") if path.name[9:].isdecimal())
        return sorted(found, key=lambda path: int(path.name[9:]))

    def n_parts(self) -> int:
        """Collated ones too. 0 if the case is not decomposed."""
        collated = (re.match(r"processors(\d+)", path.name) for path in self.folder.iterdir())
        return len(self.parts()) or max((int(found[1]) for found in collated if found), default=0)

    def has_mesh(self) -> bool:
        """A whole one, and not only its parts."""
        return any(self.folder.glob("constant/**/polyMesh/faces*"))

    def remove(self, file: str, *path: str) -> None:
        """An entry that the file itself holds."""
        text = dictionary.read(self.folder / file)
        if entry := dictionary.parse(text).find(*path):
            (self.folder / file).write_bytes(dictionary.encoded(dictionary.removed(text, entry)))

    @cached_property
    def application(self) -> str | None:
        """The one that controlDict names."""
        controls = self.expanded(CONTROL, "foamDictionary")
        if named := controls.find("application"):
            return named.value.strip('"')
        if controls.find("regionSolvers"):  # openfoam.org's
            return "foamMultiRun"
        return "foamRun" if controls.find("solver") else None

    def expanded(self, file: str, reader: str | None = None) -> dictionary.Entry:
        """As an application reads the file, after its macros and directives: by default the case's.

        A file can branch on `$FOAM_EXECUTABLE`, which is the name that a program is called by.
        """
        command = reader or self.application or "foamDictionary", "-expand", file
        lines = self.timed(*command, program="foamDictionary")
        return dictionary.parse("".join(line for _, line in lines))

    def append(self, file: str, entries: str) -> None:
        """Later entries override earlier ones, and dictionaries merge."""
        with (self.folder / file).open("a") as text:
            print(f"\n{entries}", file=text)

    def decompose(self, n_ranks: int) -> None:
        """Into blocks, as near to cubes as the number allows."""
        counts = [1, 1, 1]
        for factor in range(2, n_ranks + 1):
            while n_ranks // (counts[0] * counts[1] * counts[2]) % factor == 0:
                counts[counts.index(min(counts))] *= factor
        for system in {path.parent for path in layout.solution_paths(self.folder)}:
            (system / "decomposeParDict").unlink(missing_ok=True)  # it may be a link
            (system / "decomposeParDict").write_text(
                "FoamFile { version 2.0; format ascii; class dictionary; object decomposeParDict; }"
                f" numberOfSubdomains {n_ranks}; method hierarchical;"
                f" hierarchicalCoeffs {{ n ({' '.join(map(str, counts))}); order xyz; }}"
            )
        if n_ranks > 1:
            self.split()

    def split(self) -> None:
        """As the case's own decomposeParDict says."""
        has_regions = any(self.folder.glob("constant/*/polyMesh"))
        self.run("decomposePar", "-latestTime", *(["-allRegions"] if has_regions else []))

    def last_fields(self, n_ranks: int = 1) -> Fields:
        """At the last time, which must have been written as text."""
        return read_fields(
            times(part)[-1] for part in (self.parts() if n_ranks > 1 else [self.folder])
        )

    def run(self, *command: str) -> str:
        """Run an application in the case, and return its log."""
        return "".join(line for _, line in self.timed(*command))

    def timed(
        self, *command: str, program: str | None = None
    ) -> Generator[tuple[float, str], None, None]:
        """The same, line by line, with the moment at which each came."""
        log, program = [], program or command[0]
        env = os.environ | {"PWD": str(self.folder), "FOAM_FILEHANDLER": "uncollated"}
        with subprocess.Popen(
            command, executable=program, cwd=self.folder, env=env, errors="replace",
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        ) as process:  # fmt: skip
            try:
                for line in process.stdout or ():
                    log.append(line)
                    yield time.perf_counter(), line
            except BaseException:
                process.terminate()
                raise
        if process.returncode:
            whole = "".join(log).replace(f"{self.folder}/", "")
            fatal = whole.find("--> FOAM FATAL")
            raise ValueError(f"{program} failed: {whole[fatal if fatal >= 0 else -1000 :][:1000]}")
