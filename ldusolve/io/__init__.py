"""Reads and writes systems. A file's first bytes say what it is, whatever its name."""

import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ..matrix.ldu import LduMatrix, System
from ..runtime import inputs
from ..runtime.inputs import Floats
from . import archives, text
from .archives import save
from .replace import replacing

__all__ = ["as_system", "load", "load_vector", "read", "replacing", "save"]

_DAMAGE = EOFError, OverflowError, NotImplementedError, zipfile.BadZipFile, zlib.error


def load(path: str | os.PathLike[str]) -> System:
    """Read a system from a file, whose first bytes say what it is.

    Args:
        path: The project's .npz, SciPy's .npz, or Matrix Market, plain or gzipped.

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
    return System(contents, np.ones(contents.n_cells), np.zeros(contents.n_cells))


def read(path: str | os.PathLike[str]) -> System | LduMatrix:
    """A system, or a matrix if the file holds no more."""
    with _reading(path, "a system") as start:
        return archives.read_archive(path) if start.startswith(b"PK") else text.read_matrix(path)


def load_vector(path: str | os.PathLike[str], size: int, name: str = "b") -> Floats:
    """Read `size` values from .npy, Matrix Market, or one number a line."""
    with _reading(path, "a right-hand side" if name == "b" else "a vector") as start:
        is_npy = start.startswith(b"\x93NUMPY")
        values = archives.read_npy(path) if is_npy else text.read_vector(path, size)
        vector = inputs.floats(name, values, size)
        inputs.require_finite(name, vector)
        return vector


@contextmanager
def _reading(path: str | os.PathLike[str], wanted: str) -> Iterator[bytes]:
    """Gives the file's first bytes, and puts its name into any complaint."""
    with Path(path).open("rb") as file:
        start = file.read(8)
    try:
        if not start:
            raise ValueError("it is empty")
        yield start
    except ValueError as error:
        raise ValueError(f"{path} is not {wanted}: {error}") from None
    except (*_DAMAGE, OSError) as error:
        raise ValueError(f"{path} is truncated or damaged: {error}") from None
