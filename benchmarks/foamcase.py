"""A copy of one of OpenFOAM's tutorials, to edit and run. OpenFOAM must be active."""

import os
import re
import shutil
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ldusolve.runtime.inputs import Floats

CONTROL, SOLUTION = "system/controlDict", "system/fvSolution"


def tutorials() -> Path:
    if not os.environ.get("WM_PROJECT_DIR"):
        raise ValueError("OpenFOAM is not active: WM_PROJECT_DIR is not set")
    return Path(os.environ.get("FOAM_TUTORIALS") or Path(os.environ["WM_PROJECT_DIR"], "tutorials"))


def on_ranks(n_ranks: int, *command: str) -> list[str]:
    return ["mpirun", "-np", str(n_ranks), *command, "-parallel"] if n_ranks > 1 else [*command]


class Case:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    @classmethod
    def copy(cls, original: Path, folder: Path) -> "Case":
        case = cls(Path(shutil.copytree(original, folder)))
        case.restore_fields()
        case.append(CONTROL, "#remove functions")
        return case

    def restore_fields(self) -> None:
        for folder in self.folder, *self.folder.glob("processor*"):
            if (self.folder / "0.orig").exists():
                shutil.copytree(self.folder / "0.orig", folder / "0", dirs_exist_ok=True)

    @contextmanager
    def edited(self) -> Iterator[None]:
        """Edits to the controls and the solvers last as long as this block."""
        texts = {file: (self.folder / file).read_bytes() for file in (CONTROL, SOLUTION)}
        try:
            yield
        finally:
            for file, text in texts.items():
                (self.folder / file).write_bytes(text)

    def entry(self, file: str, key: str) -> str:
        """The last value of a plain entry."""
        return str(re.findall(rf"\b{key}\s+(\S+);", (self.folder / file).read_text())[-1])

    def append(self, file: str, entries: str) -> None:
        """Later entries override earlier ones, and dictionaries merge."""
        with (self.folder / file).open("a") as dictionary:
            print(f"\n{entries}", file=dictionary)

    def substitute(self, file: str, pattern: str, text: str) -> None:
        path = self.folder / file
        path.write_text(re.sub(pattern, text, path.read_text()))

    def switch(self, entries: str = "") -> None:
        """Send every field to the plug-in, with its choice of preconditioner and these entries."""
        self.substitute(SOLUTION, r"\bpreconditioner\s*(\w+;|\{[^}]*\})", "")
        self.substitute(SOLUTION, r"\bsolver\s+(?!diagonal)\w+;", f"solver ldusolve; {entries}")

    def decompose(self, n_ranks: int) -> None:
        """Into blocks, as near to cubes as the number allows."""
        counts = [1, 1, 1]
        for factor in range(2, n_ranks + 1):
            while n_ranks // (counts[0] * counts[1] * counts[2]) % factor == 0:
                counts[counts.index(min(counts))] *= factor
        (self.folder / "system/decomposeParDict").write_text(
            "FoamFile { version 2.0; format ascii; class dictionary; object decomposeParDict; }"
            f" numberOfSubdomains {n_ranks}; method hierarchical;"
            f" coeffs {{ n ({' '.join(map(str, counts))}); }}"
        )
        if n_ranks > 1:
            self.run("decomposePar")

    def prepare(self) -> None:
        """Follow the tutorial's own script, with an application that does nothing."""
        script = next((s for s in ("Allrun.pre", "Allrun") if (self.folder / s).exists()), None)
        with tempfile.TemporaryDirectory() as stand_ins:
            for name in self.entry(CONTROL, "application"), "decomposePar", "mpirun":
                Path(stand_ins, name).symlink_to(str(shutil.which("true")))
            path = os.pathsep.join([stand_ins, os.environ["PATH"]])
            command = ["bash", f"./{script}"] if script else ["blockMesh"]
            subprocess.run(
                command, cwd=self.folder, env=os.environ | {"PATH": path}, capture_output=True
            )

    def last_fields(self, n_ranks: int = 1) -> dict[str, Floats]:
        """The cells' values at the last time, which must have been written as text."""
        fields: dict[str, Floats] = {}
        for part in sorted(self.folder.glob("processor[0-9]*")) if n_ranks > 1 else [self.folder]:
            times = (time for time in part.iterdir() if re.fullmatch(r"[\d.e-]+", time.name))
            for file in max(times, key=lambda time: float(time.name)).iterdir():
                text = file.read_text() if file.is_file() else ""
                if listed := re.search(r"(?s)internalField\s+nonuniform[^;(]*\(([^;]*)", text):
                    values = np.array(re.sub(r"[()]", " ", listed[1]).split(), float)
                    fields[file.name] = np.append(fields.get(file.name, []), values)
        return fields

    def run(self, *command: str) -> str:
        """Run an application in the case, and return its log."""
        return "".join(line for _, line in self.timed(*command))

    def timed(self, *command: str) -> list[tuple[float, str]]:
        """The same, with the moment at which each line came."""
        with subprocess.Popen(
            command, cwd=self.folder, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            lines = [(time.perf_counter(), line) for line in process.stdout or ()]
        if process.returncode:
            raise ValueError(f"{command[0]} failed: {''.join(line for _, line in lines)[-3000:]}")
        return lines
