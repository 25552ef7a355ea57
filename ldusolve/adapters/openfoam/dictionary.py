"""OpenFOAM's dictionaries as text: where each entry stands, and edits that touch nothing else.

Macros and directives are stepped over, not followed. Only OpenFOAM says what they come to.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

_TOKEN = re.compile(
    r"""(?P<blank> [\s\ufeff]+ | //[^\r\n]* | /\*.*?\*/ )
    | \#\{.*?\#\} | "(?:\\.|[^"\\])*" | \$\{[^{}]*\} | \$[^\s;{}()"]* | [^\s;{}()"/]+ | .""",
    re.DOTALL | re.VERBOSE,
)
_LINE_COMMENT = re.compile(r"[ \t]*//[^\r\n]*?(?=[ \t]*(?:[\r\n]|\Z))")
_POSIX_CLASSES = {
    "alpha": "a-zA-Z", "alnum": "a-zA-Z0-9", "digit": "0-9", "lower": "a-z", "upper": "A-Z",
    "space": r"\s", "punct": r"!-/:-@\[-`{-~", "xdigit": "0-9a-fA-F",
}  # fmt: skip


@dataclass
class Entry:
    """A keyword with its value or its block of entries, or a macro, or a directive."""

    key: str
    start: int
    value_start: int
    end: int  # past its semicolon or brace
    value_end: int = 0  # past its last word
    value: str = ""  # without comments
    entries: list["Entry"] = field(default_factory=list)
    is_block: bool = False

    @property
    def has_macros(self) -> bool:
        """Or directives, at any depth."""
        return any(entry.key[0] in "$#" for entry in self.walk())

    def values(self) -> dict[tuple[str, ...], str]:
        """Of all plain entries at any depth, by their keys."""
        if not self.is_block:
            return {(): self.value}
        return {(e.key, *keys): value for e in self.entries for keys, value in e.values().items()}

    def find(self, *path: str) -> "Entry | None":
        """The last entry of that name, quoted or not, in the last block of each name before it."""
        if not path:
            return self
        found = [entry for entry in self.entries if entry.key.strip('"') == path[0].strip('"')]
        return found[-1].find(*path[1:]) if found else None

    def block(self, name: str) -> "Entry":
        """The same, or an empty one if there is none."""
        return self.find(name) or parse("")

    def serving(self, name: str) -> "Entry | None":
        """The entry that OpenFOAM takes for `name`: its own, or the last pattern that fits."""
        patterns = [each for each in self.entries if each.key[0] == '"']
        fitting = (each for each in patterns[::-1] if _fits(each.key[1:-1], name))
        return self.find(name) or next(fitting, None)

    def walk(self) -> Iterator["Entry"]:
        """All entries inside it, at any depth."""
        for entry in self.entries:
            yield entry
            yield from entry.walk()


def _fits(pattern: str, name: str) -> bool:
    """A pattern may have POSIX classes. In a prefix `(?…)`, `!` negates and `i` folds case."""
    flags = prefix[0] if (prefix := re.match(r"\(\?[^)]*\)", pattern)) else ""
    plain = pattern.removeprefix(flags)
    spelled = re.sub(r"\[:(\w+):\]", lambda named: _POSIX_CLASSES.get(named[1], ""), plain)
    try:
        return bool(re.fullmatch(spelled, name, re.IGNORECASE * ("i" in flags))) != ("!" in flags)
    except re.error as error:
        raise ValueError(f'the pattern "{pattern}" cannot be read: {error}') from None


def read(path: Path) -> str:
    """With its line ends, and with bytes that are not UTF-8, as they are."""
    return path.read_bytes().decode(errors="surrogateescape")


def encoded(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def parse(text: str) -> Entry:
    tokens = [token for token in _TOKEN.finditer(text) if not token["blank"]][::-1]
    return Entry("", 0, 0, len(text), entries=list(_entries(text, tokens)), is_block=True)


def _entries(text: str, tokens: list[re.Match[str]]) -> Iterator[Entry]:
    """Takes tokens from the list's end, up to a closing brace."""
    while tokens and tokens[-1][0] != "}":
        if (key := tokens.pop())[0] == ";":
            continue
        entry = Entry(key[0], key.start(), tokens[-1].start() if tokens else key.end(), key.end())
        following = tokens[-1][0] if tokens else ""
        if following == "{" and key[0][0] != "#":
            tokens.pop()
            entry.entries, entry.is_block = list(_entries(text, tokens)), True
            if not tokens:
                line = text.count("\n", 0, entry.start) + 1
                raise ValueError(f"the block {entry.key} of line {line} is never closed")
            entry.end = tokens.pop().end()
        elif key[0][0] != "$" or following == ";":
            entry.end = _end_of_value(text, tokens, key)
        entry.value_end, entry.value = _value(text, entry)
        yield entry


def _value(text: str, entry: Entry) -> tuple[int, str]:
    """Where it ends, and its words. A blank stands for each comment."""
    tokens = list(_TOKEN.finditer(text, entry.value_start, entry.end))
    while tokens and (tokens[-1]["blank"] or tokens[-1][0] == ";"):
        tokens.pop()
    words = "".join(" " if token["blank"] else token[0] for token in tokens)
    return tokens[-1].end() if tokens else entry.value_start, words


def _end_of_value(text: str, tokens: list[re.Match[str]], key: re.Match[str]) -> int:
    """A value ends at its semicolon, and a directive with its line."""
    end, depth = key.end(), 0
    while tokens:
        token = tokens[-1]
        is_past = key[0][0] == "#" and token[0] not in "({" and "\n" in text[end : token.start()]
        if not depth and (is_past or token[0] == "}"):
            break
        end, depth = tokens.pop().end(), depth + (token[0] in "({") - (token[0] in ")}")
        if token[0] == ";" and not depth:
            break
    return end


def written(text: str, entry: Entry) -> str:
    """What follows the keyword, as the user typed it."""
    return text[entry.start + len(entry.key) : entry.end]


def rewritten(text: str, entry: Entry, following: str) -> str:
    return text[: entry.start + len(entry.key)] + following + text[entry.end :]


def revalued(text: str, entry: Entry, value: str) -> str:
    """A plain value keeps its column, and the comments around it."""
    if entry.is_block or value.startswith("{"):
        return rewritten(text, entry, f" {value}{'' if value.startswith('{') else ';'}")
    return text[: entry.value_start] + value + text[entry.value_end :]


def restored(text: str, entry: Entry, typed: str) -> str:
    """`typed` is what `written` gave for an earlier state of the entry."""
    earlier = entry.key + typed
    was = parse(earlier).entries[0]
    if was.is_block or entry.is_block:
        return rewritten(text, entry, typed)
    return revalued(text, entry, earlier[was.value_start : was.value_end])


def appended(text: str, block: Entry, path: Sequence[str], lines: Sequence[str]) -> str:
    """Adds `lines` to the end of `block`, inside a new block for each key of `path`."""
    for key in reversed(path):
        lines = [key, "{", *(f"    {line}" for line in lines), "}"]
    place = block.entries[-1].end if block.entries else block.value_start + bool(block.key)
    if comment := _LINE_COMMENT.match(text, place):
        place = comment.end()
    if block.key and "\n" not in text[block.value_start : block.end]:
        return f"{text[:place]} {' '.join(' '.join(lines).split())}{text[place:]}"
    last = block.entries[-1] if block.entries else block
    margin = text[text.rfind("\n", 0, last.start) + 1 : last.start]
    newline = "\r\n" if "\r\n" in text else "\n"
    lead = newline + margin[: len(margin) - len(margin.lstrip(" \t"))]
    gap = newline if path or not block.key else ""
    return text[:place] + gap + "".join(lead + line for line in lines) + text[place:]


def removed(text: str, entry: Entry) -> str:
    """The inverse of `appended`. What follows it never joins a comment on the line above."""
    before, after = text[: entry.start].rstrip(), text[entry.end :]
    follows_comment = "//" in before[before.rfind("\n") + 1 :]
    if _LINE_COMMENT.match(after) or (follows_comment and after.partition("\n")[0].strip()):
        return text[: entry.start] + after.lstrip(" \t")
    return before + after
