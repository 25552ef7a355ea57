"""Loads the WGSL sources."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np

_PACKAGE = Path(__file__).parents[2]
# A wheel carries the folder inside the package; a checkout has it alongside.
FOLDER = next(f for f in (_PACKAGE / "kernels", _PACKAGE.parent / "kernels") if f.is_dir())

_WGSL_TYPES = {np.float32: "f32", np.float64: "f64", np.uint32: "u32"}


def source(name: str, aliases: Mapping[str, type[np.number]]) -> str:
    """The type aliases, the files that the kernel's `// uses:` line names, and the kernel."""
    kernel = _read(name)
    used = re.findall(r"^// uses: (.*)$", kernel, re.MULTILINE)
    header = [f"alias {alias} = {_WGSL_TYPES[dtype]};" for alias, dtype in aliases.items()]
    return "\n".join([*header, *map(_read, " ".join(used).split()), kernel])


def bindings(code: str) -> dict[str, int]:
    """The number of each binding, by its name in the source."""
    found = re.findall(r"@binding\((\d+)\) var<[^>]*> (\w+)", code)
    return {name: int(number) for number, name in found}


def _read(name: str) -> str:
    return (FOLDER / f"{name}.wgsl").read_text(encoding="utf-8")
