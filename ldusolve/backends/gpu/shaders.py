"""Loads the WGSL sources."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np

from ...program.columns import WIDTH

_PACKAGE = Path(__file__).parents[2]
# A wheel carries the folder inside the package; a checkout has it alongside.
FOLDER = next(f for f in (_PACKAGE / "kernels", _PACKAGE.parent / "kernels") if f.is_dir())

_WGSL_TYPES = {np.float32: "f32", np.float64: "f64", np.uint32: "u32"}

Aliases = Mapping[str, type[np.number] | int]  # of types, and of sizes


def source(
    name: str,
    aliases: Aliases,
    split: Mapping[str, int],
    wide: Collection[str] = (),
) -> str:
    """The aliases, the files that the kernel's `// uses:` line names, and the kernel.

    `split` gives the number of pieces of each array that has several. The `wide` arrays hold
    all columns, one after the other.
    """
    kernel = _read(name)
    used = re.findall(r"^// uses: (.*)$", kernel, re.MULTILINE)
    header = [
        f"const {name} = {each}u;"
        if isinstance(each, int)
        else f"alias {name} = {_WGSL_TYPES[each]};"
        for name, each in aliases.items()
    ]
    code = "\n".join([*header, *map(_read, " ".join(used).split()), kernel])
    for array in wide:
        start = f"own_column * (arrayLength(&{array}) / {WIDTH}u)"
        code = re.sub(_indexed(array), rf"{array}[{start} + (\1)]", re.sub(r"//.*", "", code))
    for array, count in split.items():
        code = _in_pieces(re.sub(r"//.*", "", code), array, count)
    return code


def bindings(code: str) -> dict[int, tuple[str, int]]:
    """For each binding's number, its name in the kernel's source, and which piece it is."""
    found = re.findall(r"@binding\((\d+)\) var<[^>]*> (\w+?)(?:_piece(\d+))?:", code)
    return {int(number): (name, int(piece or 0)) for number, name, piece in found}


def _in_pieces(code: str, name: str, count: int) -> str:
    """Binds each piece, and turns each load and store into a call that finds its piece."""
    declared = re.search(rf"@group.* (var<storage.*>) {name}: array<(.*)>;", code)
    if not declared:  # the kernel has no use for it
        return code
    space, element, first = declared[1], declared[2], max(bindings(code)) + 1
    pieces = [f"{name}_piece{k}" for k in range(count)]
    lines = [
        f"@group(0) @binding({first + k}) {space} {piece}: array<{element}>;"
        for k, piece in enumerate(pieces)
    ]

    def search(action: str) -> str:
        tries = "".join(f"if i < n {{ {action.format(piece)} }} i -= n; " for piece in pieces[:-1])
        return f"var i = at; let n = arrayLength(&{pieces[0]}); {tries}{action.format(pieces[-1])}"

    lines.append(f"fn load_{name}(at: u32) -> {element} {{ {search('return {}[i];')} }}")
    if "read_write" in space:
        stores = search("{}[i] = value; return;")
        lines.append(f"fn store_{name}(at: u32, value: {element}) {{ {stores} }}")
    code = re.sub(rf"{_indexed(name)} = ([^;]*);", rf"store_{name}(\1, \2);", code)
    return re.sub(_indexed(name), rf"load_{name}(\1)", code).replace(declared[0], "\n".join(lines))


def _indexed(name: str) -> str:
    """A pattern for `name[index]`, whose index may hold brackets of its own."""
    return rf"(?<![\w.]){name}\[((?:[^\[\]]|\[[^\[\]]*\])*)\]"


def _read(name: str) -> str:
    return (FOLDER / f"{name}.wgsl").read_text(encoding="utf-8")
