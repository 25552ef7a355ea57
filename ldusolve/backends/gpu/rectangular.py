"""The dispatches for compressed rows."""

from typing import Any, NamedTuple

from ...program.layout import first_ghost
from ...program.operands import Precision, Rectangular
from ...program.operations import Compose, Multiply
from .device import GROUP, RESIDENT, groups_for

_MOST_PARTS = 32


class Launch(NamedTuple):
    kernel: str
    groups: int
    words: tuple[int, ...]
    real: Precision
    types: dict[str, Precision | int]
    buffers: dict[str, Any]
    turns: int  # of one thread's loops, at most


def multiply(op: Multiply, height: int) -> Launch:
    """`height` is that of the engine's slices."""
    matrix, rows, size, n, parts = op.matrix, op.matrix.rows, op.out.size, op.x.size, 1
    while parts < _MOST_PARTS and parts * size <= RESIDENT and 4 * parts < rows.longest:
        parts *= 2
    words = size, parts, rows.n_rows + 1, n, first_ghost(n, height) - n, op.adds
    shape = {"H": matrix.height, "W": matrix.width}
    vectors = {"values": matrix.values, "x": op.x, "out": op.out}
    return Launch(
        "multiply", groups_for(-(-size // (GROUP // parts)) * GROUP), words, matrix.values.dtype,
        {"Wide": op.x.dtype, "Out": op.out.dtype, **shape},
        {"pattern": matrix.pattern, **{name: each.data for name, each in vectors.items()}},
        rows.longest // parts,
    )  # fmt: skip


def compose(op: Compose) -> Launch:
    out, left, right, rows = op.out, op.left, op.right, op.rows
    blocks = int(out.rows.offsets[rows.stop] - out.rows.offsets[rows.start])
    words = *_parts(out), *_parts(left), *_parts(right), rows.start, rows.stop, 0, 0
    shape = {"H": out.height, "K": left.width, "W": out.width}
    buffers = {"pattern": out.pattern, "out": out.values.data}
    for name, each in ("left", left), ("right", right):
        buffers |= {name: each.values.data, f"{name}_pattern": each.pattern}
    return Launch(
        "compose", groups_for(blocks * out.width), words, left.values.dtype,
        {"Wide": right.values.dtype, "Out": out.values.dtype, **shape}, buffers,
        left.rows.longest * (2 + right.rows.longest.bit_length() + left.width),
    )  # fmt: skip


def _parts(matrix: Rectangular) -> tuple[int, int, int, int]:
    columns = matrix.rows.n_rows + 1
    places = columns + matrix.rows.n_entries if len(matrix.rows.places) else 0
    return columns, places, matrix.first_block, matrix.holds_sums
