"""A copy of one of OpenFOAM's tutorials, to edit and run. OpenFOAM must be active."""

import os
import re
import shutil
import subprocess
from pathlib import Path


def tutorials() -> Path:
    if not os.environ.get("WM_PROJECT_DIR"):
        raise ValueError("OpenFOAM is not active: WM_PROJECT_DIR is not set")
    return Path(os.environ.get("FOAM_TUTORIALS") or Path(os.environ["WM_PROJECT_DIR"], "tutorials"))


class Case:
    def __init__(self, original: Path, folder: Path) -> None:
        self.folder = Path(shutil.copytree(original, folder))
        if (folder / "0.orig").exists():
            shutil.copytree(folder / "0.orig", folder / "0", dirs_exist_ok=True)
        self.append("system/controlDict", "#remove functions")

    def append(self, file: str, entries: str) -> None:
        """Later entries override earlier ones, and dictionaries merge."""
        with (self.folder / file).open("a") as dictionary:
            print(f"\n{entries}", file=dictionary)

    def substitute(self, file: str, pattern: str, text: str) -> None:
        path = self.folder / file
        path.write_text(re.sub(pattern, text, path.read_text()))

    def run(self, *command: str) -> str:
        """Run an application in the case, and return its log."""
        result = subprocess.run(command, cwd=self.folder, capture_output=True, text=True)
        if result.returncode:
            raise ValueError(f"{command[0]} failed: {result.stdout[-500:]}{result.stderr[-2000:]}")
        return result.stdout + result.stderr
