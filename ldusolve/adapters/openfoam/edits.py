"""Edits of a case's dictionaries that OpenFOAM has confirmed, and that can be taken back."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from . import dictionary
from .case import Case
from .dictionary import Entry, appended, parse, removed, revalued, rewritten, written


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
        line = f"{path[-1]:15} {new}{';' * (not new.endswith('}'))}"
        ways = [
            (text, edit._replace(added=n + 1)) for text, n in self._additions(path[:-1], [line])
        ]
        if own := parse(self.text).find(*path):
            typed = written(self.text, own)
            ways.insert(0, (revalued(self.text, own, new), edit._replace(typed=typed)))
        for text, made in [(self.text, edit), *ways]:
            found = self._read(text).find(*path)
            if found and _words(found.value) == _words(new):
                return self._accept(text, made)
        raise ValueError(f"no edit of {self._file} would set {'/'.join(path)}")

    def copy_block(self, path: Sequence[str], name: str) -> None:
        """Add a block like the one that serves `name`. Beside that, a macro follows its edits."""
        around = self.in_force.find(*path[:-1])
        assert around
        original = around.serving(name)
        assert original
        spelled = [f"{e.key:15} {e.value}{';' * (not e.is_block)}" for e in original.entries]
        ways = [way for way in self._additions(path, [f"${name};"]) if way[1] == 1]
        for text, added in [*ways, *self._additions(path, spelled)]:
            with suppress(ValueError):  # the macro may not reach it
                found, block = self._read(text).find(*path), parse(text).find(*path)
                if found and block and found.value.split() == original.value.split():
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

    def _accept(self, text: str, edit: Edit) -> None:
        self.text, self.in_force = text, self._read(text)
        if edit.old != edit.new or edit.added:
            self.edits.append(edit._replace(had_macros=parse(text).has_macros))

    def _read(self, text: str) -> Entry:
        if text not in self._readings:
            (self._case.folder / self._file).write_bytes(dictionary.encoded(text))
            self._readings[text] = self._case.expanded(self._file)
        return self._readings[text]


def taken_back(text: str, edit: Edit) -> str:
    """If the user has changed the entry since, it stays as it is."""
    tree = parse(text)
    entry = tree.find(*edit.path)
    if not entry or _words(entry.value) != _words(edit.new):
        return text
    if edit.typed is not None:
        return rewritten(text, entry, edit.typed)
    if edit.had_macros and not tree.has_macros:  # as after `foamDictionary -set`
        return revalued(text, entry, edit.old) if edit.old else removed(text, entry)
    for depth in range(1, edit.added):
        if (around := tree.find(*edit.path[:-depth])) and around.entries == [entry]:
            entry = around
    return removed(text, entry) if edit.added else text


def _words(value: str) -> list[str]:
    return value.replace('"', " ").replace("(", " ").replace(")", " ").split()
