"""Sends a case's solves to the plug-in, and takes that back. docs/openfoam.md has the rules."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ...io import replace_all
from . import dictionary, layout
from .build import LIBRARY
from .case import CONTROL, Case
from .dictionary import Entry
from .edits import Draft, Edit, following_renames, taken_back
from .running import applications_in

PRESSURES = "p", "p_rgh", "pcorr", "ph_rgh", "p_gh", "pd", "pa"
RECORD = "system/ldusolveSwitch.json"

_RECORD_VERSION = 1
_OTHERS = "U", "T", "h", "e", "k", "rho", "Phi", "cellDisplacement"  # often without a file
_LEFTOVERS = "DIC", "FDIC", "DILU"  # in an entry that was switched by hand
_LIBRARY_FILE = f'"lib{LIBRARY}.so"'  # as both forks take it


class Outcome(NamedTuple):
    edits: list[Edit]  # that were made, or taken back
    leftovers: list[str]  # what stays as it was, though the user may not expect that


def switch(
    case: Case, fields: Sequence[str] | None, backend: str | None, *, dry_run: bool = False
) -> Outcome:
    """`fields` are names, or ["all"], or None for the pressures."""
    earlier, texts, edits = _recorded(case), {}, []
    files, known = solution_files(case), _field_names(case)
    is_all = "all" in (fields or ())
    wanted = _with_finals(fields or PRESSURES)
    served: set[str] = set()
    with case.stand_in() as stand_in:
        _copy_dictionaries(case, stand_in)
        for file in files:
            draft = Draft(stand_in, file)
            if selected := draft.value("select"):
                raise ValueError(
                    f"{file} selects {selected}/solvers, which must be switched by hand"
                )
            solvers = draft.in_force.block("solvers")
            served |= {name for name in wanted if is_linear(solvers.serving(name))}
            keys = [each.key for each in solvers.entries if is_linear(each)]
            served |= {"all"} if is_all and keys else set()
            _send(draft, keys if is_all else _keys_for(draft, wanted, known, backend), backend)
            texts[file] = draft.text
            edits += draft.edits
        _require_served(fields, served)
        texts[CONTROL], listing = _with_library(stand_in)
        leftovers = list(_still_native(stand_in, texts, None if is_all else wanted))
    if edits := [*listing, *edits]:
        record = {"version": _RECORD_VERSION, "edits": [e._asdict() for e in [*earlier, *edits]]}
        # In this order the case runs, and can be taken back, even if the machine stops in between.
        changed = {edit.file: texts[edit.file] for edit in edits}
        _write(case, {RECORD: json.dumps(record, indent=2) + "\n"} | changed, dry_run=dry_run)
    return Outcome(edits, leftovers)


def _with_finals(names: Sequence[str]) -> list[str]:
    return [name + final for name in names for final in ("", "Final")]


def _still_native(stand_in: Case, texts: dict[str, str], wanted: list[str] | None) -> Iterator[str]:
    """As each region reads the edited files, under each application that they test for."""
    for file, text in texts.items():
        (stand_in.folder / file).write_bytes(dictionary.encoded(text))
    readers = {stand_in.application}
    for _, text in layout.with_includes(stand_in.folder, {}):
        for line in re.findall(r"(?m)^\s*#(?:el)?if(.*FOAM_EXECUTABLE.*)", text):
            readers |= set(re.findall(r"\b\w*[a-z]\w*", line.removeprefix("eq").split("//")[0]))
    for path in layout.solution_paths(stand_in.folder):
        file = str(path.relative_to(stand_in.folder))
        for reader in sorted(readers, key=str):
            solvers = stand_in.expanded(file, reader).block("solvers")
            entries = filter(None, map(solvers.serving, wanted)) if wanted else solvers.entries
            for key, entry in {entry.key: entry for entry in entries}.items():
                if solver := _native_solver(entry):
                    under = f" under {reader}" * (reader != stand_in.application)
                    yield f"{file}: solvers/{key} stays with {solver}{under}."


def _native_solver(entry: Entry) -> str | None:
    """OpenFOAM still takes the old form, `p PCG { ... };`."""
    if old_form := re.match(r"(\w+)\s*\{", entry.value):
        return old_form[1]
    named = entry.find("solver")
    return named.value if named and is_linear(entry) and named.value != "ldusolve" else None


def undo(case: Case, *, dry_run: bool = False) -> Outcome:
    recorded = [edit for edit in _recorded(case) if (case.folder / edit.file).exists()]
    texts, undone = {e.file: dictionary.read(case.folder / e.file) for e in recorded}, []
    for file in sorted(texts, key=lambda file: file == CONTROL):  # the library goes last
        edits = [edit for edit in recorded if edit.file == file]
        if file == CONTROL and files_naming_us(case, texts):
            continue
        for edit in reversed(following_renames(texts[file], edits, _with_finals(PRESSURES))):
            before = texts[file]
            texts[file] = (_without_library if file == CONTROL else taken_back)(before, edit)
            undone += [edit] * (texts[file] != before)
    naming = files_naming_us(case, texts)
    if (case.folder / RECORD).exists():
        _write(
            case,
            {**{edit.file: texts[edit.file] for edit in undone}, RECORD: None},
            dry_run=dry_run,
        )
    leftovers = [f"{file} names ldusolve by hand, so the library stays." for file in naming]
    return Outcome(undone[::-1], leftovers)


def files_naming_us(case: Case, texts: dict[str, str]) -> list[str]:
    """`texts` stand for the files that they name."""
    given = {(case.folder / file).resolve(): text for file, text in texts.items()}
    return [
        os.path.relpath(path, case.folder)
        for path, text in layout.with_includes(case.folder, given)
        if any(entry.value.strip('"') == "ldusolve" for entry in dictionary.parse(text).walk())
    ]


def solution_files(case: Case) -> list[str]:
    """Regions may share one through links."""
    files = {path.resolve() for path in layout.solution_paths(case.folder)}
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
    layout.copy_files([case.folder / name for name in edited], case.folder, stand_in.folder)
    for path in case.folder.iterdir():
        if path.name not in {*edited, "dynamicCode"}:
            (stand_in.folder / path.name).symlink_to(path)


def is_linear(entry: Entry | None) -> bool:
    """Whether it names a solver that we can stand in for. A coupled one solves whole vectors."""
    values = {each.key: each.value for each in entry.entries} if entry else {}
    return values.get("solver", "diagonal") != "diagonal" and values.get("type") != "coupled"


def _keys_for(draft: Draft, wanted: list[str], known: set[str], backend: str | None) -> list[str]:
    """A pattern that serves other fields too gets a new entry beside it, for the wanted ones."""
    solvers, keys = draft.in_force.block("solvers"), []
    for entry in filter(is_linear, solvers.entries):
        spelled = {word.removesuffix("Final") for word in re.findall(r"[\w:]+", entry.key)}
        possible = set(_with_finals([*known, *spelled]))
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
    solvers = draft.in_force.block("solvers")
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


def _write(case: Case, texts: Mapping[str, str | None], *, dry_run: bool) -> None:
    for file in texts:
        if not (case.folder / file).resolve().is_relative_to(case.folder):
            raise ValueError(f"{file} lies outside the case, and may serve others: copy it in")
    if dry_run:
        return
    for name, process in applications_in(case.folder):
        raise ValueError(
            f"{name} is running in this case, as process {process}. It would reread fvSolution but"
            " load no library, and could die of that. Stop it or let it finish first"
        )
    replace_all(
        {
            case.folder / f: None if text is None else dictionary.encoded(text)
            for f, text in texts.items()
        }
    )
