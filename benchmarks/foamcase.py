"""A copy of one of OpenFOAM's tutorials, to edit and run. OpenFOAM must be active."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ldusolve.adapters.openfoam import case
from ldusolve.adapters.openfoam.case import CONTROL, SOLUTION


def tutorials() -> Path:
    if not os.environ.get("WM_PROJECT_DIR"):
        raise ValueError("OpenFOAM is not active: WM_PROJECT_DIR is not set")
    return Path(os.environ.get("FOAM_TUTORIALS") or Path(os.environ["WM_PROJECT_DIR"], "tutorials"))


class Case(case.Case):
    @classmethod
    def copy(cls, original: Path, folder: Path) -> "Case":
        copy = cls(Path(shutil.copytree(original, folder)))
        copy.restore_fields()
        copy.append(CONTROL, "#remove functions")
        return copy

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

    def substitute(self, file: str, pattern: str, text: str) -> None:
        path = self.folder / file
        path.write_text(re.sub(pattern, text, path.read_text()))

    def switch(self, entries: str = "") -> None:
        """Send every field to the plug-in, with its choice of preconditioner and these entries."""
        self.substitute(SOLUTION, r"\bpreconditioner\s*(\w+;|\{[^}]*\})", "")
        self.substitute(SOLUTION, r"\bsolver\s+(?!diagonal)\w+;", f"solver ldusolve; {entries}")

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
