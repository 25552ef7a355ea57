"""Text files, plain or gzipped: Matrix Market, and one number a line.

SciPy parses Matrix Market. It reads "1,5" or "1.5D3" as 1 or 1.5 without a word, and some
endings crash it, so each line is checked and the text made regular first.
"""

import gzip
import io
import os
import re
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..matrix.ldu import LduMatrix
from ..runtime import inputs
from .archives import require_diagonal

_BANNER = "%%matrixmarket"
_SLACK = 1 << 24  # characters for the header and comments
_PER_ENTRY = 256  # and for each entry

_INTEGER = r"[-+]?\d++"
_REAL = r"[-+]?(?:(?:\d++\.?\d*+|\.\d++)(?:[eEdD][-+]?\d++)?|(?i:nan|inf(?:inity)?))"
_IGNORED = re.compile(r"^[ \t]*+(?:[%#].*)?\n", re.MULTILINE)
_FORTRAN = str.maketrans("dD", "eE")


class _Header(NamedTuple):
    layout: str
    field: str
    symmetry: str
    shape: tuple[int, int]
    entries: int
    lines: int


def read_matrix(path: str | os.PathLike[str]) -> LduMatrix:
    import scipy.sparse

    with _open(path) as file:
        header = _read_header(file)
        if header is None:
            raise ValueError(
                "it is neither an .npz archive nor UTF-8 text that starts with %%MatrixMarket"
            )
        if header.shape[0] != header.shape[1]:
            raise ValueError(f"its matrix must be square, but has shape {header.shape}")
        require_diagonal(header.shape[0], header.entries)
        matrix: Any = scipy.sparse.coo_array(_read_entries(file, header))
    if header.symmetry != "general" and header.layout == "coordinate":
        below, above = scipy.sparse.tril(matrix, -1), scipy.sparse.triu(matrix, 1)
        rows, columns = below.multiply(above.T).nonzero()
        if len(rows):
            i, j = rows[0] + 1, columns[0] + 1
            raise ValueError(
                f"it says symmetric, but lists both triangles: ({i}, {j}) and ({j}, {i}). List one,"
                " or say general"
            )
        matrix = matrix + below.T + above.T
    return LduMatrix.from_scipy(matrix)


def read_vector(path: str | os.PathLike[str], size: int) -> NDArray[Any]:
    with _open(path) as file:
        header = _read_header(file)
        if header is None:
            file.seek(0)
            return np.array(_read_body(file, [_REAL], size, 0).split(), np.float64)
        if header.shape not in ((size, 1), (1, size)):
            raise ValueError(f"it has shape {header.shape}, but the matrix has {size:,} rows")
        values = _read_entries(file, header)
    return np.ravel(values if header.layout == "array" else values.toarray())


def _open(path: str | os.PathLike[str]) -> IO[str]:
    with Path(path).open("rb") as file:
        opener: Any = gzip.open if file.read(2) == b"\x1f\x8b" else open
    text: IO[str] = opener(path, "rt", encoding="utf-8-sig", errors="replace")
    return text


def _read_header(file: IO[str]) -> _Header | None:
    """The banner and the sizes, or None if the file is not Matrix Market."""
    banner: list[str] = []
    lines, left = 0, _SLACK
    while left > 0 and lines < 100_000 and (line := file.readline(left)):
        lines, left, words = lines + 1, left - len(line), line.lower().split()
        if words and not banner:
            if words[0] != _BANNER:
                return None
            banner = words
        elif words and not words[0].startswith("%"):
            return _parse_header(banner, words, lines)
    if banner:
        raise ValueError("it is truncated, or its comments are too long: it has no line of sizes")
    return None


def _parse_header(banner: list[str], sizes: list[str], lines: int) -> _Header:
    if len(banner) != 5 or banner[1] != "matrix":
        raise ValueError("its banner must be like '%%MatrixMarket matrix coordinate real general'")
    layout, field, symmetry = banner[2:]
    if field == "complex":
        raise ValueError("it is complex, and complex values are not supported")
    inputs.require_choice("layout", layout, ("coordinate", "array"))
    inputs.require_choice("field", field, ("real", "double", "integer"))
    inputs.require_choice("symmetry", symmetry, ("general", "symmetric"))
    wanted = 3 if layout == "coordinate" else 2
    if len(sizes) != wanted or not all(size.isdecimal() and len(size) < 30 for size in sizes):
        raise ValueError(
            f"line {lines} must hold {wanted} sizes, but reads {' '.join(sizes)!r:.60}"
        )
    rows, columns, *listed = map(int, sizes)
    dense = rows * columns if symmetry == "general" else rows * (rows + 1) // 2
    header = _Header(
        layout, field, symmetry, (rows, columns), listed[0] if listed else dense, lines
    )
    inputs.require_size(max(rows, columns, header.entries))
    if not (rows and columns):
        raise ValueError(f"it is empty: its shape is {header.shape}")
    return header


def _read_entries(file: IO[str], header: _Header) -> Any:
    """What the file lists. Of a symmetric coordinate file, that is one triangle."""
    import scipy.io

    sparse = header.layout == "coordinate"
    fields = [_INTEGER, _INTEGER] * sparse + [_INTEGER if header.field == "integer" else _REAL]
    body = _read_body(file, fields, header.entries, header.lines)
    kind = "coordinate real general" if sparse else f"array real {header.symmetry}"
    sizes = " ".join(map(str, [*header.shape, *[header.entries] * sparse]))
    regular = f"%%MatrixMarket matrix {kind}\n{sizes}\n{body.replace('+', '')}"
    try:
        return scipy.io.mmread(io.BytesIO(regular.encode()))
    except ValueError as error:  # its line numbers are those of the regular text
        cause = re.sub(r"^Line (\d+)", lambda line: f"entry {int(line[1]) - 2}", str(error))
        raise ValueError(cause) from None


def _read_body(file: IO[str], fields: list[str], entries: int, lines_before: int) -> str:
    """The rest of the file: exactly `entries` lines of `fields`, without comments or blanks."""
    limit, parts = _SLACK + _PER_ENTRY * entries, []
    while part := file.read(_SLACK):
        parts.append(part)
        if len(parts) * _SLACK > limit + _SLACK:
            raise ValueError(f"it is oversized: {entries:,} entries may take {limit:,} characters")
    body = "".join([*parts, "\n"])

    entry = r"[ \t]++".join(fields)
    if bad := re.search(
        rf"^(?![ \t]*+(?:{entry}[ \t]*+|[%#].*)?$).+", body, re.MULTILINE | re.ASCII
    ):
        line = lines_before + 1 + body.count("\n", 0, bad.start())
        wanted = "one number" if len(fields) == 1 else "a row, a column and a number"
        cause = "it is truncated: " * (bad.end() == len(body) - 1)
        raise ValueError(
            f"{cause}line {line} must hold {wanted}, such as -1.5e3, but reads {bad[0]!r:.60}"
        )
    body = _IGNORED.sub("", body)
    if (found := body.count("\n")) != entries:
        cause = "it is truncated" if found < entries else "it is too long"
        raise ValueError(f"{cause}: it has {found:,} entries, but must have {entries:,}")
    return body.translate(_FORTRAN)
