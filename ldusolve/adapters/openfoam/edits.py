"""Edits of a case's dictionaries that OpenFOAM has confirmed, and that can be taken back."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple, get_args

from ...runtime.names import PreconditionerName
from . import dictionary
from .case import Case
from .dictionary import Entry, appended, parse, removed, restored, revalued, written

_OURS_ALONE = set(get_args(PreconditionerName)) - {"none"}


class Edit(NamedTuple):
    file: str
    path: Sequence[str]  # of keys
    old: str | None  # the value in force before, if any
    new: str
    typed: str | None = None  # what followed the keyword before, if we replaced that
    added: int = 0  # levels of the path, from the innermost. With neither, a macro gives `new`
    had_macros: bool = False  # anywhere in the file


class Draft:
    """A file's text, edited in a stand-in for the case, where OpenFOAM reads it after each edit."""

    def __init__(self, stand_in: Case, file: str) -> None:
        self._case, self._file = stand_in, file
        self.edits: list[Edit] = []
        self._readings: dict[str, Entry] = {}
        self.text = dictionary.read(stand_in.folder / file)
        self.in_force = self._read(self.text)

    def value(self, *path: str) -> str | None:
        entry = self.in_force.find(*path)
        return " ".join(entry.value.split()) if entry else None

    def set(self, path: Sequence[str], old: str | None, new: str) -> None:
        """By the smallest edit that takes effect. An included file is overridden, never edited."""
        edit = Edit(self._file, path, old, new)
        line = _line(path[-1], new)
        ways = [
            (text, edit._replace(added=n + 1)) for text, n in self._additions(path[:-1], [line])
        ]
        if own := parse(self.text).find(*path):
            typed = written(self.text, own)
            ways.insert(0, (revalued(self.text, own, new), edit._replace(typed=typed)))
        for text, made in [(self.text, edit), *ways]:
            found = self._read(text).find(*path)
            if found and _words(found.value) == _words(new) and self._keeps(text, path[-1]):
                return self._accept(text, made)
        raise ValueError(f"no edit of {self._file} would set {'/'.join(path)} and keep the rest")

    def copy_block(self, path: Sequence[str], name: str) -> None:
        """Add a block like the one that serves `name`. Beside that, a macro follows its edits."""
        around = self.in_force.find(*path[:-1])
        assert around
        original = around.serving(name)
        assert original
        spelled = [_line(each.key, each.value) for each in original.entries]
        ways = [way for way in self._additions(path, [f"${name};"]) if way[1] == 1]
        for text, added in [*ways, *self._additions(path, spelled)]:
            with suppress(ValueError):  # the macro may not reach it
                found, block = self._read(text).find(*path), parse(text).find(*path)
                is_alike = found and found.value.split() == original.value.split()
                if block and is_alike and self._keeps(text, path[-1]):
                    return self._accept(
                        text, Edit(self._file, path, None, block.value, None, added)
                    )
        raise ValueError(f"no edit of {self._file} would add {'/'.join(path)}")

    def _additions(self, path: Sequence[str], lines: list[str]) -> Iterator[tuple[str, int]]:
        """Texts with these lines in a block, and the blocks that each makes, the fewest first."""
        tree = parse(self.text)
        for depth in reversed(range(len(path) + 1)):
            if (block := tree.find(*path[:depth])) and block.is_block:
                yield appended(self.text, block, path[depth:], lines), len(path) - depth

    def _keeps(self, text: str, key: str) -> bool:
        """Whether all else stays in force. Under `#inputMode overwrite`, a block ousts its twin."""
        after = self._read(text).values()
        return all(
            key in keys or after.get(keys) == v for keys, v in self.in_force.values().items()
        )

    def _accept(self, text: str, edit: Edit) -> None:
        self.text, self.in_force = text, self._read(text)
        if edit.old != edit.new or edit.added:
            self.edits.append(edit._replace(had_macros=parse(text).has_macros))

    def _read(self, text: str) -> Entry:
        if text not in self._readings:
            (self._case.folder / self._file).write_bytes(dictionary.encoded(text))
            self._readings[text] = self._case.expanded(self._file)
        return self._readings[text]


def following_renames(text: str, edits: list[Edit], pressures: Sequence[str]) -> list[Edit]:
    """A file's edits, under the names that their entries have now.

    An entry that is gone has been renamed if a new one of ours serves its field, or is the only
    new one of its kind: a pressure's, or another's.
    """
    solvers = parse(text).block("solvers")
    keys = {edit.path[1] for edit in edits if edit.path[0] == "solvers"}
    in_text = {edit.path[1] for edit in edits if edit.path[1:] and (edit.typed or edit.added)}
    gone = sorted(key for key in keys & in_text if not solvers.find(key))
    new = [
        entry for entry in solvers.entries
        if entry.key not in keys and (own := entry.find("solver")) and own.value == "ldusolve"
    ]  # fmt: skip

    def serves(key: str, names: Sequence[str]) -> bool:
        block = parse(f"{key} {{}}")
        return any(block.serving(name) for name in names)

    names: dict[str, str] = {}
    for key in gone:
        free = [entry.key for entry in new if entry.key not in names.values()]
        heirs = [each for each in free if serves(each, [key]) or serves(key, [each])]
        alike = [each for each in free if serves(each, pressures) == serves(key, pressures)]
        if len(found := heirs or alike) == 1:
            names[key] = found[0]
    return [
        edit._replace(path=["solvers", names[edit.path[1]], *edit.path[2:]])
        if edit.path[1:] and edit.path[1] in names else edit
        for edit in edits
    ]  # fmt: skip


def taken_back(text: str, edit: Edit) -> str:
    """If the user has changed the entry since, it stays as it is."""
    tree = parse(text)
    entry = tree.find(*edit.path)
    if edit.old and _strands_the_solver(tree, edit):
        block = tree.find(*edit.path[:-1])
        assert block
        if not entry:
            return appended(text, block, [], [_line(edit.path[-1], edit.old)])
    elif not entry or _words(entry.value) != _words(edit.new):
        return text
    if edit.typed is not None:
        return restored(text, entry, edit.typed)
    if edit.had_macros and not tree.has_macros:  # as after `foamDictionary -set`
        return revalued(text, entry, edit.old) if edit.old else removed(text, entry)
    for depth in range(1, edit.added):
        if (around := tree.find(*edit.path[:-depth])) and around.entries == [entry]:
            entry = around
    return removed(text, entry) if edit.added else text


def _strands_the_solver(tree: Entry, edit: Edit) -> bool:
    """Whether OpenFOAM's solver, once it is back, would find no preconditioner that it knows."""
    solver, named = (tree.find(*edit.path[:-1], key) for key in ("solver", "preconditioner"))
    if edit.path[-1] != "preconditioner" or not solver or solver.value != "ldusolve":
        return False
    return named.value in _OURS_ALONE if named else edit.typed is not None


def _line(key: str, value: str) -> str:
    return f"{key:15} {value}{';' * (not value.startswith('{'))}"


def _words(value: str) -> list[str]:
    return value.replace('"', " ").replace("(", " ").replace(")", " ").split()
