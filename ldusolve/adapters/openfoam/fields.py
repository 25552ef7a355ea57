"""The fields that a run wrote, and how far two runs differ in them."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np

from ...runtime.inputs import Floats
from . import dictionary

# An array for each rank, with a row for each cell. Where a field is uniform, it has one row.
Fields = dict[str, list[Floats]]

_VALUES = re.compile(r"internalField\s+(?:uniform|nonuniform[^;(]*?(\d+)\s*\()([^;]*)")


def read_fields(folders: Iterable[Path]) -> Fields:
    """From each rank's folder of one time."""
    fields: Fields = {}
    for folder in folders:
        for file in filter(Path.is_file, sorted(folder.rglob("*"))):
            if listed := _VALUES.search(dictionary.read(file)):
                values = np.array(re.sub(r"[()]", " ", listed[2]).split(), float)
                if values.size:
                    rows = values.reshape(int(listed[1] or 1), -1)
                    fields.setdefault(str(file.relative_to(folder)), []).append(rows)
    return fields


def largest_difference(expected: Fields, found: Fields) -> tuple[float, str]:
    """Relative to its field's range, with that field's name. Gradients are often only noise."""
    differences = [(0.0, "")]
    for name, parts in expected.items():
        values = np.concatenate(parts)
        varies = (values != values[0]).any()
        if varies and not Path(name).name.startswith("grad") and name in found:
            spread = max(np.ptp(values), 1e-5 * abs(values).max())
            worst = max(map(_difference, parts, found[name])) / spread
            differences.append((worst, name))
    return max(differences)


def _difference(expected: Floats, found: Floats) -> float:
    if len(expected) != len(found) and min(len(expected), len(found)) > 1:
        return np.inf  # the meshes refined apart
    return float(np.nan_to_num(abs(found - expected).max(), nan=np.inf, posinf=np.inf))
