"""Reads and writes systems in the project's .npz format."""

import os
import secrets
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import ArrayLike

from . import inputs
from .inputs import EPSILON
from .matrix import LduMatrix, MatrixLike, System, as_matrix, epsilon_of

FORMAT_VERSION = 1
_REQUIRED = ("owner", "neighbour", "diag", "upper", "source")


def load(path: str | os.PathLike[str]) -> System:
    """Read a system. Without a guess in the file, `x0` is zero."""
    try:
        with zipfile.ZipFile(path), np.load(path, allow_pickle=False) as archive:
            return _system(dict(archive))
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} is not a system: {error}") from None


def _system(arrays: dict[str, Any]) -> System:
    if missing := [name for name in _REQUIRED if name not in arrays]:
        raise ValueError(f"it has no {', '.join(missing)}")
    owner, neighbour, diag, upper = (arrays[name] for name in _REQUIRED[:4])
    matrix = LduMatrix(owner, neighbour, diag, upper, arrays.get("lower"))
    source = inputs.floats("source", arrays["source"], matrix.n_cells)
    x0 = inputs.floats("x0", arrays.get("x0", np.zeros(matrix.n_cells)), matrix.n_cells)
    return System(matrix, source.copy(), x0.copy())


def save(
    path: str | os.PathLike[str], matrix: MatrixLike, source: ArrayLike, x0: ArrayLike | None = None
) -> None:
    """Write a system to exactly `path`. A failure leaves an earlier file there as it was."""
    A = as_matrix(matrix)
    arrays: dict[str, Any] = {"diag": A.diag, "upper": A.upper}
    if A.lower is not A.upper:
        arrays["lower"] = A.lower
    if (
        epsilon_of(A) > EPSILON
    ):  # float32 input stays so, because it floats and is symmetric to that
        narrow = {name: array.astype(np.float32) for name, array in arrays.items()}
        arrays |= {name: a for name, a in narrow.items() if np.array_equal(a, arrays[name])}
    arrays["source"] = inputs.floats("source", source, A.n_cells)
    arrays["x0"] = np.zeros(A.n_cells) if x0 is None else inputs.floats("x0", x0, A.n_cells)
    with replacing(path) as file:
        np.savez(file, version=FORMAT_VERSION, owner=A.owner, neighbour=A.neighbour, **arrays)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[IO[bytes]]:
    """A file that takes the place of `path` only once it is whole."""
    target = Path(path).resolve()
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with draft.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)
    except OSError as error:
        raise type(error)(error.errno, error.strerror or str(error), str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def load_vector(path: str | os.PathLike[str]) -> inputs.Floats:
    """Read a right-hand side from a .npy file."""
    try:
        with Path(path).open("rb") as file:
            return inputs.floats("the vector", np.lib.format.read_array(file, allow_pickle=False))
    except ValueError as error:
        raise ValueError(f"{path} is not a vector: {error}") from None
