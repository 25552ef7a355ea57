"""Reads and writes systems. A file's first bytes say what it is, whatever its name."""

import csv
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

import numpy as np

from ..matrix.ldu import LduMatrix, System
from ..runtime import inputs
from ..runtime.inputs import Scalars, Words
from . import archives, text
from .archives import save
from .replace import replace_all, replacing, writing

__all__ = [
    "as_system",
    "load",
    "load_fields",
    "load_table",
    "load_vector",
    "read",
    "replace_all",
    "replacing",
    "save",
    "writing",
]

_DAMAGE = EOFError, OverflowError, NotImplementedError, zipfile.BadZipFile, zlib.error


def load(path: str | os.PathLike[str]) -> System:
    """Read a system from a file, whose first bytes say what it is.

    Args:
        path: The project's .npz, SciPy's .npz, or Matrix Market, plain or gzipped. It may be
            a pipe.

    Returns:
        A `System`. Without a guess in the file, `x0` is zero. Without a source, that is all ones.

    Raises:
        ValueError: The file is damaged, or holds no system. The message says where.
        OSError: It cannot be opened.

    >>> import ldusolve as ldu
    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     ldu.save(f"{folder}/box.npz", *ldu.gallery.poisson(2))
    ...     ldu.load(f"{folder}/box.npz").matrix
    <LduMatrix: 8 cells, 12 faces>
    """
    return as_system(read(path))


def as_system(contents: System | LduMatrix) -> System:
    if isinstance(contents, System):
        return contents
    return System(contents, np.ones(contents.shape[0]), np.zeros(contents.shape[0]))


def read(path: str | os.PathLike[str], *, needs_source: bool = True) -> System | LduMatrix:
    """A system, or a matrix if the file holds no more."""
    with _reading(path, "a system") as file:
        if file.peek().startswith(b"PK"):
            return archives.read_archive(file, needs_source=needs_source)
        return text.read_matrix(file)


def load_vector(path: str | os.PathLike[str], size: int, name: str = "b") -> Scalars:
    """Read `size` values from .npy, Matrix Market, or a column or a row of numbers."""
    with _reading(path, "a right-hand side" if name == "b" else "a vector") as file:
        is_npy = file.peek().startswith(b"\x93")
        values = archives.read_npy(file) if is_npy else text.read_vector(file, size)
        vector = inputs.scalars(name, values[0] if values.shape == (1, size) else values, size)
        inputs.require_finite(name, vector)
        return vector


def load_fields(path: str | os.PathLike[str], size: int) -> Words:
    """The same for whole numbers, in whatever type they were saved."""
    labels = load_vector(path, size, "fields")
    if len(bad := np.flatnonzero((labels != np.round(labels.real)) | (abs(labels) > 2**53))):
        raise ValueError(f"{path} must hold integers, but fields[{bad[0]}] = {labels[bad[0]]}")
    return np.asarray(labels.real, np.int64)


def load_table(path: str | os.PathLike[str], size: int) -> Scalars:
    """The same for a column of `size` values for each of several vectors."""
    with _reading(path, "a table of vectors") as file:
        is_npy = file.peek().startswith(b"\x93")
        return archives.read_npy(file) if is_npy else text.read_table(file, size)


@contextmanager
def _reading(path: str | os.PathLike[str], wanted: str) -> Iterator[BufferedReader]:
    """Opens the file once, since it may be a pipe, and puts its name into any complaint."""
    with Path(path).open("rb") as file:
        try:
            if not file.peek():
                raise ValueError("it is empty")
            yield file
        except (ValueError, csv.Error) as error:
            raise ValueError(f"{path} is not {wanted}: {error}") from None
        except (*_DAMAGE, OSError) as error:
            raise ValueError(f"{path} is truncated or damaged: {error}") from None
