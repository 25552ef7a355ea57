"""Which files of a case OpenFOAM reads, and copies in which it reads the same."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from . import dictionary

_INCLUDES = "#include", "#sinclude", "#includeIfPresent"


def solution_paths(case: Path) -> list[Path]:
    """Each region's fvSolution and faSolution. Other folders under system/ are backups."""
    listing = case / "constant/regionProperties"
    listed = re.findall(r"[^\s()]+", _values(listing)) if listing.is_file() else []

    def is_region(name: str) -> bool:
        places = "constant", "processor*/constant", "0*"
        folders = (path / name for place in places for path in case.glob(place))
        return name in listed or any(folder.is_dir() for folder in folders)

    regions = [each for each in (case / "system").iterdir() if is_region(each.name)]
    names = "fvSolution", "faSolution", "finite-area/faSolution", "finite-area/*/faSolution"
    found = {
        path for each in (case / "system", *regions) for name in names for path in each.glob(name)
    }
    return sorted(filter(Path.is_file, found))


def _values(file: Path) -> str:
    return " ".join(dictionary.parse(dictionary.read(file)).values().values())


def with_includes(case: Path, texts: Mapping[Path, str]) -> Iterator[tuple[Path, str]]:
    """The solution files and all that they may include, in any branch of an `#if`.

    `texts` stand for the files that they name. A path with a macro may be any file of that name.
    """
    waiting, seen = solution_paths(case), set[Path]()
    while waiting:
        if (path := Path(os.path.normpath(waiting.pop()))) in seen or not path.is_file():
            continue
        seen.add(path)
        yield path, (text := texts.get(path.resolve()) or dictionary.read(path))
        for entry in dictionary.parse(text).walk():
            if entry.key in _INCLUDES and (quoted := re.match(r'"([^"]+)"', entry.value)):
                name = re.sub(r"<(system|constant)>", r"<case>/\1", quoted[1])
                name = re.sub(r"<case>|\$\{?FOAM_CASE\b\}?", lambda _: str(case), name)
                named = path.parent / os.path.expandvars(re.sub("^~/", "$HOME/", name))
                guesses = (each for each in case.glob("[sc]*/**/*") if each.name == named.name)
                waiting += [named] if named.exists() or "$" not in quoted[1] else guesses


def copy_files(paths: Iterable[Path], case: Path, copy: Path) -> None:
    """A link between two of them stays one. Any other is followed, so nothing writes through it."""
    links: list[Path] = []

    def follow(path: Path, around: tuple[Path, ...]) -> None:
        target = copy / path.relative_to(case)
        links.extend([path] * path.is_symlink())
        if path.is_file():
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, target)
        elif path.is_dir() and path.resolve() not in around:
            target.mkdir(parents=True, exist_ok=True)
            for each in path.iterdir():
                follow(each, (*around, path.resolve()))

    for path in paths:
        follow(path, (case,))
    for link in reversed(links):  # those inside a linked folder come first
        original, own = Path(os.path.realpath(link)), copy / link.relative_to(case)
        if not original.is_relative_to(case):
            continue
        twin = copy / original.relative_to(case)
        is_copied = twin.exists() and twin.resolve().is_relative_to(copy.resolve())
        if is_copied or not original.exists():  # which meshing may yet make
            remove(own)
            own.symlink_to(twin)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
