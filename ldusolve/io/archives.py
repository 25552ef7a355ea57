"""NumPy's files: the project's .npz, SciPy's .npz, and .npy. Nothing is unpickled."""

import math
import os
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import IO, Any

import numpy as np
from numpy.lib import format as npy
from numpy.typing import ArrayLike, NDArray

from ..matrix.blocks import are_plain
from ..matrix.ldu import LduMatrix, MatrixLike, System, as_given, epsilon_of, has_lower, is_complex
from ..runtime import inputs
from ..runtime.inputs import EPSILON
from .replace import replacing

_SCALAR, _GENERAL = VERSIONS = 1, 2  # of the format. The second has blocks or complex values

_MATRIX = "owner", "neighbour", "diag", "upper"
_KEYS = *_MATRIX, "lower", "source", "x0"
_DEFLATE_LIMIT = 1100  # no stream inflates by more


def save(
    path: str | os.PathLike[str], matrix: MatrixLike, source: ArrayLike, x0: ArrayLike | None = None
) -> None:
    """Write a system in the project's .npz format, which every later release reads.

    That is version 1, unless the system has blocks or complex values.

    Args:
        path: Exactly where to write. A failure leaves an earlier file there as it was.
        matrix: An `LduMatrix`, or a square SciPy sparse matrix.
        source: The right-hand side.
        x0: The guess. By default, zero.

    Raises:
        ValueError: A vector does not fit the matrix, or `path` is not a regular file.
        OSError: It cannot be written.

    >>> import ldusolve as ldu
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ldu.save(f"{folder}/box.npz", *ldu.gallery.poisson(2))
    ...     ldu.load(f"{folder}/box.npz").matrix
    <LduMatrix: 8 cells, 12 faces>
    """
    A = as_given(matrix)
    arrays: dict[str, Any] = {"diag": A.diag, "upper": A.upper}
    if has_lower(A):
        arrays["lower"] = A.lower
    if epsilon_of(A) > EPSILON:  # keep the type, which says how closely rows must balance
        with np.errstate(over="ignore"):
            dtype = np.complex64 if is_complex(A) else np.float32
            narrow = {name: array.astype(dtype) for name, array in arrays.items()}
        arrays |= {name: a for name, a in narrow.items() if np.array_equal(a, arrays[name])}
    arrays["source"] = inputs.scalars("source", source, A.shape[0])
    arrays["x0"] = np.zeros(A.shape[0]) if x0 is None else inputs.scalars("x0", x0, A.shape[0])
    version = _SCALAR if are_plain(*arrays.values()) else _GENERAL
    with replacing(path) as file:
        np.savez(file, version=version, owner=A.owner, neighbour=A.neighbour, **arrays)


@contextmanager
def _seekable(given: IO[bytes]) -> Iterator[tuple[IO[bytes], int]]:
    """The file at its start, and its size. A pipe is first copied to a temporary file."""
    with nullcontext(given) if given.seekable() else tempfile.TemporaryFile() as file:
        if file is not given:
            shutil.copyfileobj(given, file)
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        yield file, size


def read_archive(given: IO[bytes], *, needs_source: bool) -> System | LduMatrix:
    with _seekable(given) as (whole, size), zipfile.ZipFile(whole) as archive:
        members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
        members |= _in_other_cases(members)
        room = _DEFLATE_LIMIT * size

        def array(name: str) -> NDArray[Any]:
            if members[name].flag_bits & 1:
                raise ValueError("it is encrypted")
            with archive.open(members[name]) as file:
                return _read_array(name, file, min(members[name].file_size, room))

        if "version" in members and (version := array("version").tolist()) not in VERSIONS:
            raise ValueError(
                f"it has format version {version!r:.20}, but this release reads versions up to"
                f" {VERSIONS[-1]}. Upgrade ldusolve"
            )
        if {"format", "shape", "data"} <= members.keys():
            return _scipy_matrix({name: array(name) for name in members}, whole)
        required = [*_MATRIX, *["source"] * needs_source]
        if missing := [name for name in required if name not in members]:
            raise ValueError(f"it has no {', '.join(missing)}")
        owner, neighbour, diag, upper = map(array, _MATRIX)
        A = LduMatrix(owner, neighbour, diag, upper, array("lower") if "lower" in members else None)
        n = A.shape[0]
        source, x0 = (array(k) if k in members else np.zeros(n) for k in ("source", "x0"))
    source, x0 = inputs.scalars("source", source, n), inputs.scalars("x0", x0, n)
    return System(A, source.copy(), x0.copy())


def _in_other_cases(members: dict[str, zipfile.ZipInfo]) -> dict[str, zipfile.ZipInfo]:
    """Our keys that the archive has only in another letter case."""
    found = {}
    for key in (key for key in _KEYS if key not in members):
        if len(spellings := [name for name in members if name.lower() == key]) > 1:
            raise ValueError(f"it has both {spellings[0]} and {spellings[1]}: name one {key}")
        if spellings:
            warnings.warn(f"the archive's key {spellings[0]} is read as {key}", stacklevel=2)
            found[key] = members[spellings[0]]
    return found


def read_npy(given: IO[bytes]) -> NDArray[Any]:
    with _seekable(given) as (file, size):
        return _read_array("b", file, size)


def _read_array(name: str, file: IO[bytes], room: int) -> NDArray[Any]:
    """An array, once its header is known to ask for no more than the file's `room` bytes."""
    version = npy.read_magic(file)
    read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
    shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise ValueError(f"{name} holds pickled objects, which are never loaded")
    inputs.require_size(count := math.prod(shape))
    if count * dtype.itemsize > room:
        raise ValueError(f"{name} declares {count:,} values, but the file is too short for them")
    file.seek(0)
    return np.asarray(npy.read_array(file, allow_pickle=False))


def _scipy_matrix(arrays: dict[str, NDArray[Any]], file: IO[bytes]) -> LduMatrix:
    import scipy.sparse

    rows = inputs.numeric("shape", arrays["shape"], 2)[0]
    require_rows(int(rows), arrays["data"].size)
    file.seek(0)
    try:
        return LduMatrix.from_scipy(scipy.sparse.load_npz(file))
    except (KeyError, TypeError, AttributeError) as error:
        raise ValueError(f"SciPy cannot read it: {error}") from None


def require_rows(rows: int, entries: int, *, is_triangle: bool = False) -> None:
    """Refuses a shape that the file's entries cannot fill, before memory is taken for it."""
    inputs.require_size(max(rows, entries))
    if rows > entries * (1 + is_triangle):
        raise ValueError(
            f"it declares {rows:,} rows but only {entries:,} entries, so some row is empty"
        )
