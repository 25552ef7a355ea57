"""Text files, plain or gzipped: Matrix Market, and a column or a row of numbers.

SciPy parses Matrix Market. It reads "1,5" or "1.5D3" as 1 or 1.5 without a word, and some
endings crash it, so each line is checked and the text made regular first.
"""

import csv
import gzip
import io
import re
import warnings
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..matrix.ldu import LduMatrix
from ..runtime import inputs
from .archives import require_rows

_BANNER = "%%matrixmarket"
_SLACK = 1 << 24  # characters for the header and comments
_PER_ENTRY = 256  # and for each entry
_WIDEST = 64  # columns of a table

_INTEGER = r"[-+]?\d++"
_REAL = r"[-+]?(?:(?:\d++\.?\d*+|\.\d++)(?:[eEdD][-+]?\d++)?|(?i:nan|inf(?:inity)?))"
_IGNORED = re.compile(r"^[ \t]*+(?:[%#].*)?\n", re.MULTILINE)
_CELL_ERROR = r"#(?:N/A|DIV/0!|(?:NULL|NUM|REF|VALUE|SPILL|CALC|ERROR)!|NAME\?)"  # a spreadsheet's
_COMMENT = rf"(?!{_CELL_ERROR})[%#].*"
_LINES = (  # by their count of fields
    "one number", "two numbers", "a row, a column and a number", "a row, a column and two numbers"
)  # fmt: skip
_FORTRAN = str.maketrans("dD", "eE")


class _Header(NamedTuple):
    layout: str
    field: str
    symmetry: str
    shape: tuple[int, int]
    entries: int
    lines: int


def read_matrix(raw: io.BufferedReader) -> LduMatrix:
    import scipy.sparse

    with _open(raw) as file:
        header = _read_header(file)
        if isinstance(header, str):
            raise ValueError(
                "it is neither an .npz archive nor UTF-8 text that starts with %%MatrixMarket"
            )
        if header.shape[0] != header.shape[1]:
            raise ValueError(f"its matrix must be square, but has shape {header.shape}")
        require_rows(header.shape[0], header.entries, is_triangle=header.symmetry != "general")
        matrix: Any = scipy.sparse.coo_array(_read_entries(file, header, raw.name))
    if header.symmetry != "general" and header.layout == "coordinate":
        below, above = scipy.sparse.tril(matrix, -1), scipy.sparse.triu(matrix, 1)
        rows, columns = below.multiply(above.T).nonzero()
        if len(rows):
            i, j = rows[0] + 1, columns[0] + 1
            raise ValueError(
                f"it says {header.symmetry}, but lists both triangles: ({i}, {j}) and ({j}, {i})."
                " List one, or say general"
            )
        mirrored = (below + above).T
        matrix = matrix + (mirrored.conj() if header.symmetry == "hermitian" else mirrored)
    return LduMatrix.from_scipy(matrix)


def read_vector(raw: io.BufferedReader, size: int) -> NDArray[Any]:
    with _open(raw) as file:
        header = _read_header(file)
        if isinstance(header, str):
            column = _as_column(header + _read_rest(file, size) + "\n")
            return np.array(_checked(column, [_REAL], size, 0).split(), np.float64)
        if header.shape not in ((size, 1), (1, size)):
            raise ValueError(f"it has shape {header.shape}, but the matrix has {size:,} rows")
        values = _read_entries(file, header, raw.name)
    return np.ravel(values if header.layout == "array" else values.toarray())


def read_table(raw: io.BufferedReader, size: int) -> NDArray[Any]:
    """`size` rows of numbers."""
    with _open(raw) as file:
        header = _read_header(file)
        if not isinstance(header, str):
            if header.shape[0] != size or header.shape[1] > _WIDEST:
                raise ValueError(
                    f"it has shape {header.shape}, but must be {size:,} by at most {_WIDEST}"
                )
            values = _read_entries(file, header, raw.name)
            return np.asarray(values if header.layout == "array" else values.toarray())
        rows, _ = _as_rows(header + _read_rest(file, 8 * size) + "\n")
    width = len(next(row for row in reversed(rows) if row))
    body = _checked(
        "".join(f"{' '.join(each or '?' for each in row)}\n" for row in rows),
        [_REAL] * min(width, _WIDEST),
        size,
        0,
    )
    return np.array(body.split(), np.float64).reshape(size, -1)


def _as_rows(text: str) -> tuple[list[list[str]], str]:
    """A spreadsheet's export without its comments, heading and index, and its delimiter."""
    lines = ["" if re.fullmatch(_COMMENT, line.strip()) else line for line in text.split("\n")]
    lines = ["nan" if line == '""' else line for line in lines]  # as pandas writes a gap
    last = next((line for line in reversed(lines) if line.strip()), "")
    delimiter = next((mark for mark in ";\t," if mark in last), " ")
    rows = [
        [cell.strip() for cell in row]
        for row in csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    ]
    _drop_index([row for row in rows if any(row)])
    for row in rows:
        while row and not row[-1]:
            row.pop()
    filled = [row for row in rows if row]
    if len(filled) > 1 and _is_heading(filled[0][0]):
        filled[0].clear()
    if not filled:
        raise ValueError("it holds no numbers")
    return rows, delimiter


def _as_column(text: str) -> str:
    """Such an export as one number a line. `_checked` refuses what else remains."""
    if not _first_bad_line(text, _REAL):
        return text
    rows, delimiter = _as_rows(text)
    filled = [row for row in rows if row]
    if len(filled) > 1:
        return "".join(f"{delimiter.join(row)}\n" for row in rows)
    cells = filled[0][_is_heading(filled[0][0]) and len(filled[0]) > 1 :] if filled else []
    for column, cell in enumerate(cells, 1):
        if not re.fullmatch(_REAL, cell, re.ASCII):
            raise ValueError(
                f"line {rows.index(filled[0]) + 1} must hold numbers, such as -1.5e3, but its"
                f" value {column} reads {cell!r:.60}"
            )
    return "".join(f"{cell}\n" for cell in cells)


def _drop_index(rows: list[list[str]]) -> None:
    """pandas and R count their rows in a first column, whose heading is empty.

    Only that heading tells the count from the whole part before a decimal comma.
    """
    if len(rows) < 2 or rows[0][0]:
        return
    heading, *body = rows
    while not heading[-1]:
        heading.pop()
    index = [row[0] for row in body]
    if any(index == [str(n) for n in range(first, first + len(body))] for first in (0, 1)):
        for row in body:
            row[:] = [cell or "nan" for cell in row[1 : len(heading)]] + row[len(heading) :]
        heading.clear()


def _is_heading(cell: str) -> bool:
    return bool(re.match(r"[^-+.,#\d]", cell)) and not re.fullmatch(_REAL, cell)


def _open(raw: io.BufferedReader) -> IO[str]:
    binary: Any = gzip.GzipFile(fileobj=raw) if raw.peek().startswith(b"\x1f") else raw
    return io.TextIOWrapper(binary, encoding="utf-8-sig", errors="replace")


def _read_header(file: IO[str]) -> _Header | str:
    """The banner and the sizes. If the file is not Matrix Market, the text that was read."""
    banner: list[str] = []
    lines, left = 0, _SLACK
    while left > 0 and lines < 100_000 and (line := file.readline(left)):
        lines, left, words = lines + 1, left - len(line), line.lower().split()
        if words and not banner and words[0] == _BANNER:
            banner = words
        elif words and not re.fullmatch(_COMMENT, line.strip()):
            return _parse_header(banner, words, lines) if banner else "\n" * (lines - 1) + line
    if banner:
        raise ValueError("it is truncated, or its comments are too long: it has no line of sizes")
    return "\n" * lines


def _parse_header(banner: list[str], sizes: list[str], lines: int) -> _Header:
    if len(banner) != 5 or banner[1] != "matrix":
        raise ValueError("its banner must be like '%%MatrixMarket matrix coordinate real general'")
    layout, field, symmetry = banner[2:]
    inputs.require_choice("layout", layout, ("coordinate", "array"))
    inputs.require_choice("field", field, ("real", "double", "integer", "complex"))
    inputs.require_choice("symmetry", symmetry, ("general", "symmetric", "hermitian"))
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


def _read_entries(file: IO[str], header: _Header, name: object) -> Any:
    """What the file lists. Of a symmetric coordinate file, that is one triangle."""
    import scipy.io

    sparse = header.layout == "coordinate"
    field = "complex" if header.field == "complex" else "real"
    value = {"integer": [_INTEGER], "complex": [_REAL, _REAL]}.get(header.field, [_REAL])
    fields = [_INTEGER, _INTEGER] * sparse + value
    rest = _read_rest(file, header.entries)
    body = _checked(f"{rest}\n", fields, header.entries, header.lines)
    if rest[-1:].strip():
        warnings.warn(
            f"{name} does not end with a newline, so its last number may have been cut short",
            stacklevel=2,
        )
    kind = f"coordinate {field} general" if sparse else f"array {field} {header.symmetry}"
    sizes = " ".join(map(str, [*header.shape, *[header.entries] * sparse]))
    regular = f"%%MatrixMarket matrix {kind}\n{sizes}\n{body.replace('+', '')}"
    try:
        return scipy.io.mmread(io.BytesIO(regular.encode()))
    except ValueError as error:  # its line numbers are those of the regular text
        cause = re.sub(r"^Line (\d+)", lambda line: f"entry {int(line[1]) - 2}", str(error))
        raise ValueError(cause) from None


def _read_rest(file: IO[str], entries: int) -> str:
    limit, parts = _SLACK + _PER_ENTRY * entries, []
    while part := file.read(_SLACK):
        parts.append(part)
        if len(parts) * _SLACK > limit + _SLACK:
            raise ValueError(f"it is oversized: {entries:,} entries may take {limit:,} characters")
    return "".join(parts)


def _first_bad_line(body: str, entry: str) -> re.Match[str] | None:
    return re.search(rf"^(?![ \t]*+(?:{entry}[ \t]*+|{_COMMENT})?$).+", body, re.M | re.ASCII)


def _checked(body: str, fields: list[str], entries: int, lines_before: int) -> str:
    """Exactly `entries` lines of `fields`, without comments or blanks."""
    if bad := _first_bad_line(body, r"[ \t]++".join(fields)):
        line = lines_before + 1 + body.count("\n", 0, bad.start())
        wanted = (
            _LINES[len(fields) - 1] if lines_before or len(fields) < 3 else f"{len(fields)} numbers"
        )
        cause = "it is truncated: " * (lines_before > 0 and bad.end() == len(body) - 1)
        raise ValueError(
            f"{cause}line {line} must hold {wanted}, such as -1.5e3, but reads {bad[0]!r:.60}"
        )
    body = _IGNORED.sub("", body)
    if (found := body.count("\n")) != entries:
        cause = "it is truncated" if found < entries else "it is too long"
        is_headed = found == entries + 1 and body.startswith("0\n")
        hint = ". If its first line is pandas' heading, save it with header=False" * is_headed
        raise ValueError(f"{cause}: it has {found:,} entries, but must have {entries:,}{hint}")
    return body.translate(_FORTRAN)
