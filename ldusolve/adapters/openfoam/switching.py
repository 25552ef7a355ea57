"""Sends a case's solves to the plug-in, and takes that back. docs/openfoam.md has the rules."""

import json
import re
import shutil
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from ...io import replacing
from . import dictionary
from .build import LIBRARY
from .case import CONTROL, Case
from .dictionary import Entry
from .edits import Draft, Edit, taken_back

PRESSURES = "p", "p_rgh", "pcorr", "ph_rgh", "p_gh", "pd", "pa"
RECORD = "system/ldusolveSwitch.json"

_RECORD_VERSION = 1
_OTHERS = "U", "T", "h", "e", "k", "rho", "Phi", "cellDisplacement"  # often without a file
_LEFTOVERS = "DIC", "FDIC", "DILU"  # in an entry that was switched by hand
_LIBRARY_FILE = f'"lib{LIBRARY}.so"'  # as both forks take it


def switch(case: Case, fields: Sequence[str] | None, backend: str | None) -> list[Edit]:
    """`fields` are names, or ["all"], or None for the pressures. Returns what it changed."""
    earlier, texts, edits = _recorded(case), {}, []
    files, known = solution_files(case), _field_names(case)
    is_all = "all" in (fields or ())
    wanted = [name + final for name in fields or PRESSURES for final in ("", "Final")]
    served: set[str] = set()
    with case.stand_in() as stand_in:
        _copy_dictionaries(case, stand_in)
        for file in files:
            draft = Draft(stand_in, file)
            solvers = draft.in_force.find("solvers") or dictionary.parse("")
            served |= {name for name in wanted if is_linear(solvers.serving(name))}
            keys = [each.key for each in solvers.entries if is_linear(each)]
            served |= {"all"} if is_all and keys else set()
            _send(draft, keys if is_all else _keys_for(draft, wanted, known, backend), backend)
            texts[file] = draft.text
            edits += draft.edits
        _require_served(fields, served)
        texts[CONTROL], listing = _with_library(stand_in)
    if edits := [*listing, *edits]:
        record = {"version": _RECORD_VERSION, "edits": [e._asdict() for e in [*earlier, *edits]]}
        changed = {edit.file: texts[edit.file] for edit in edits}
        _write(case, changed | {RECORD: json.dumps(record, indent=2) + "\n"})
    return edits


def undo(case: Case) -> list[Edit]:
    """Returns the edits that it took back."""
    edits = [edit for edit in _recorded(case) if (case.folder / edit.file).exists()]
    edits.sort(key=lambda edit: edit.file != CONTROL)  # the library goes last
    texts, undone = {e.file: dictionary.read(case.folder / e.file) for e in edits}, []
    for edit in reversed(edits):
        before = texts[edit.file]
        if edit.file != CONTROL:
            texts[edit.file] = taken_back(before, edit)
        elif not uses_plug_in(case, texts):  # in entries of the user's own
            texts[CONTROL] = _without_library(before, edit)
        if texts[edit.file] != before:
            undone.append(edit)
    _write(case, {edit.file: texts[edit.file] for edit in undone})
    (case.folder / RECORD).unlink(missing_ok=True)
    return undone[::-1]


def uses_plug_in(case: Case, texts: dict[str, str]) -> bool:
    """`texts` stand for the files that they name."""

    def names_it(block: Entry) -> bool:
        return any(each.value == "ldusolve" or names_it(each) for each in block.entries)

    files = (texts.get(f) or dictionary.read(case.folder / f) for f in solution_files(case))
    return any(names_it(dictionary.parse(text)) for text in files)


def solution_files(case: Case) -> list[str]:
    """Regions may share one through links."""
    files = {path.resolve() for path in case.folder.glob("system/**/f[va]Solution")}
    for path in files:
        if not path.is_relative_to(case.folder):
            raise ValueError(f"{path} lies outside the case, and may serve others: copy it in")
    return sorted(str(path.relative_to(case.folder)) for path in files)


def _field_names(case: Case) -> set[str]:
    files = [*case.folder.glob("0*/*"), *case.folder.glob("0*/*/*")]
    return {path.name.removesuffix(".gz").removesuffix(".orig") for path in files} | {*_OTHERS}


def _copy_dictionaries(case: Case, stand_in: Case) -> None:
    """What we may edit is copied, and what it may include is linked."""
    edited = {Path(file).parts[0] for file in solution_files(case)} | {"system"}
    for path in case.folder.iterdir():
        if path.name in edited:
            shutil.copytree(path, stand_in.folder / path.name, ignore_dangling_symlinks=True)
        elif path.name != "dynamicCode":
            (stand_in.folder / path.name).symlink_to(path)


def is_linear(entry: Entry | None) -> bool:
    """Whether it names a solver that we can stand in for. A coupled one solves whole vectors."""
    values = {each.key: each.value for each in entry.entries} if entry else {}
    return values.get("solver", "diagonal") != "diagonal" and values.get("type") != "coupled"


def _keys_for(draft: Draft, wanted: list[str], known: set[str], backend: str | None) -> list[str]:
    """A pattern that serves other fields too gets a new entry beside it, for the wanted ones."""
    solvers, keys = draft.in_force.find("solvers") or dictionary.parse(""), []
    for entry in filter(is_linear, solvers.entries):
        spelled = {word.removesuffix("Final") for word in re.findall(r"[\w:]+", entry.key)}
        possible = {name + final for name in known | spelled for final in ("", "Final")}
        ours = [name for name in wanted if solvers.serving(name) is entry]
        values = [draft.value("solvers", entry.key, each) for each in ("solver", "backend")]
        is_done = values[0] == "ldusolve" and backend in (None, values[1])
        if (
            ours
            and not is_done
            and any(solvers.serving(name) is entry for name in possible - {*wanted})
        ):
            key = ours[0] if len(ours) == 1 else f'"({"|".join(ours)})"'
            draft.copy_block(("solvers", key), ours[0])
            keys.append(key)
        elif ours:
            keys.append(entry.key)
    return keys


def _send(draft: Draft, keys: list[str], backend: str | None) -> None:
    """Other entries keep what they inherit from these."""
    solvers = draft.in_force.find("solvers") or dictionary.parse("")
    before = {
        (entry.key, keyword): draft.value("solvers", entry.key, keyword)
        for entry in solvers.entries
        for keyword in ("solver", "preconditioner", "backend")
    }
    for (key, keyword), old in before.items():
        path, new = ("solvers", key, keyword), old
        if key in keys and keyword == "solver":
            new = "ldusolve"
        elif key in keys and keyword == "backend":
            new = backend or old
        elif key in keys and old and (before[key, "solver"] != "ldusolve" or old in _LEFTOVERS):
            new = "auto"
        if new and not old == new == draft.value(*path):
            draft.set(path, old, new)


def _require_served(fields: Sequence[str] | None, served: set[str]) -> None:
    if not fields and not served:
        raise ValueError(
            f"no fvSolution has a solver for a pressure ({', '.join(PRESSURES)}): name the fields"
            " with --fields"
        )
    for name in fields or ():
        if not {name, f"{name}Final"} & served:
            field = "any field" if name == "all" else name
            raise ValueError(f"no fvSolution has a linear solver for {field}")


def _with_library(stand_in: Case) -> tuple[str, list[Edit]]:
    text = dictionary.read(stand_in.folder / CONTROL)
    tree = dictionary.parse(text)
    own = tree.find("libs")
    later = (each for each in tree.entries if own and each.start > own.start)
    is_plain = bool(own and re.fullmatch(r"\([^$#]*\)", own.value))
    is_plain = is_plain and not any(each.key[0] in "$#" for each in later)
    if own and is_plain and LIBRARY not in own.value:
        close = own.value_end - 1
        new = f"{text[:close]} {_LIBRARY_FILE}{text[close:]}"
        value = f"{own.value[:-1]} {_LIBRARY_FILE})"
        return new, [Edit(CONTROL, ["libs"], own.value, value)]
    draft = Draft(stand_in, CONTROL)
    if LIBRARY not in (listed := draft.value("libs") or ""):
        others = re.sub(r"^\d*\s*\(|\)$", "", listed).split()
        draft.set(["libs"], listed or None, f"({' '.join([*others, _LIBRARY_FILE])})")
    return draft.text, draft.edits


def _without_library(text: str, edit: Edit) -> str:
    """The user may have listed others since."""
    text = taken_back(text, edit)
    if own := dictionary.parse(text).find("libs"):
        listed = re.sub(f" ?{re.escape(_LIBRARY_FILE)}", "", dictionary.written(text, own))
        return dictionary.rewritten(text, own, listed)
    return text


def _recorded(case: Case) -> list[Edit]:
    if not (case.folder / RECORD).exists():
        return []
    try:
        record = json.loads((case.folder / RECORD).read_bytes())
        if record["version"] != _RECORD_VERSION:
            raise ValueError(f"its version is {record['version']}, which needs a newer ldusolve")
        return [Edit(**edit) for edit in record["edits"]]
    except (ValueError, KeyError, TypeError) as error:
        raise ValueError(f"{case.folder / RECORD} cannot be read: {error}") from None


def _write(case: Case, texts: dict[str, str]) -> None:
    """No file is replaced until all are written."""
    for file in texts:
        if not (case.folder / file).resolve().is_relative_to(case.folder):
            raise ValueError(f"{file} lies outside the case, and may serve others: copy it in")
    with ExitStack() as drafts:
        for file, text in texts.items():
            draft = drafts.enter_context(replacing(case.folder / file))
            draft.write(dictionary.encoded(text))
            draft.flush()
