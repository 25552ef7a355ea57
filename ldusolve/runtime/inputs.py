"""Turns what callers pass into what kernels take, or says what is wrong with it."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from .jit import Ranged
from .team import started_team

Floats: TypeAlias = NDArray[np.floating[Any]]
Indices: TypeAlias = NDArray[np.uint32]
Scalars: TypeAlias = NDArray[Any]  # float64 or complex128
Words: TypeAlias = NDArray[np.int64]

EPSILON = float(np.finfo(np.float64).eps)
EPSILON_32 = float(np.finfo(np.float32).eps)
NOWHERE = 2**32 - 1  # an index that points at nothing
MAX_ENTRIES = 2**31 - 64  # indices have 31 bits, and arrays are padded

_THREADED = 1 << 19  # indices, from which threads check them


def frozen(array: NDArray[Any]) -> NDArray[Any]:
    """A read-only view. Kernels get callers' arrays this way, so that Numba sees one type."""
    view = array.view()
    view.flags.writeable = False
    return view


def numbers(name: str, values: ArrayLike) -> NDArray[Any]:
    """`values` as a real or complex array of its own type and shape."""
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise ValueError(f"{name} is not an array of numbers: {error}") from None
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked values; fill them first")
    if hasattr(values, "toarray"):
        raise ValueError(f"{name} is sparse, but must be dense: pass {name}.toarray()")
    if array.dtype.kind not in "biufc":
        raise ValueError(f"{name} must hold numbers, not {array.dtype.name}")
    return array


def numeric(name: str, values: ArrayLike, size: int | None = None) -> NDArray[Any]:
    """`values` as a real vector of its own type."""
    if (array := vector(name, values, size)).dtype.kind == "c":
        raise ValueError(f"{name} is complex, but must be real")
    return array


def vector(name: str, values: ArrayLike, size: int | None = None) -> NDArray[Any]:
    """`values` as a real or complex vector of its own type. A single column counts as one."""
    array = numbers(name, values)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{name} must be one-dimensional, but has shape {array.shape}")
    if size is not None and len(array) != size:
        raise ValueError(f"{name} has length {len(array)}, but must have length {size}")
    return array


def contiguous(array: NDArray[Any], dtype: DTypeLike = np.float64) -> NDArray[Any]:
    """The array itself, if kernels can read it as it is."""
    return np.array(array, dtype, order="C", copy=None if array.flags.aligned else True)


def floats(name: str, values: ArrayLike, size: int | None = None) -> Floats:
    """`values` as a read-only, contiguous float64 vector: a view if it is one already."""
    return frozen(contiguous(numeric(name, values, size)))


def scalars(name: str, values: ArrayLike, size: int | None = None) -> NDArray[Any]:
    """As `floats`, but complex ones stay complex."""
    array = vector(name, values, size)
    return frozen(contiguous(array, np.complex128 if array.dtype.kind == "c" else np.float64))


def rounding_of(array: NDArray[Any]) -> float:
    """The machine epsilon of the type in which values were given."""
    is_narrow = array.itemsize < {"f": 8, "c": 16}.get(array.dtype.kind, 0)
    return EPSILON_32 if is_narrow and array.size else EPSILON


def indices(name: str, values: ArrayLike, limit: int, size: int | None = None) -> Indices:
    """A copy of `values` as unsigned indices, each checked to be below `limit`."""
    array = numeric(name, values, size)
    if len(array) and array.dtype.kind not in "iu":
        raise ValueError(f"{name} must hold integers, not {array.dtype.name}")
    copy = np.empty(len(array), np.uint32)
    if len(array) >= _THREADED and array.dtype in (np.int32, np.int64) and array.flags.aligned:
        fits = np.ones(1, np.bool_)
        started_team().run(_copy_indices, len(array), frozen(array), limit, copy, fits)
    else:
        copy[:], fits = array, np.array([not len(array) or 0 <= array.min() <= array.max() < limit])
    if not fits[0]:
        first = np.argmax((array < 0) | (array >= limit))
        raise ValueError(
            f"{name}[{first}] = {array[first]} is out of range: it must be at least 0"
            f" and below {limit}"
        )
    return copy


@Ranged
def _copy_indices(
    first: int, last: int, array: NDArray[Any], limit: int, copy: Indices, fits: NDArray[np.bool_]
) -> None:
    given, own, is_outside = array[first:last], copy[first:last], False
    for i in range(len(own)):
        own[i] = given[i]
        is_outside |= (given[i] < 0) | (given[i] >= limit)
    if is_outside:
        fits[0] = False


def output(out: Floats | None, *shape: int, dtype: DTypeLike = np.float64) -> Floats:
    """The caller's, once it is checked, or else a new one."""
    if out is None:
        return np.empty(shape, dtype, order="F")
    require_output(out, shape, dtype)
    return out


def require_output(out: object, shape: tuple[int, ...], dtype: DTypeLike = np.float64) -> None:
    dtype = np.dtype(dtype)
    fits = isinstance(out, np.ndarray) and out.dtype == dtype and out.shape == shape
    if not (fits and np.asarray(out).flags.writeable):
        raise ValueError(f"out must be a writable {dtype} array of shape {shape}")


def require_finite(name: str, array: NDArray[Any]) -> None:
    finite = np.isfinite(array)
    if not finite.all():
        first = np.argmin(finite)
        raise ValueError(f"non-finite {name}[{first}] = {array[first]}")


def require_size(entries: int) -> None:
    if entries > MAX_ENTRIES:
        raise ValueError(
            f"the matrix needs {entries:,} entries, but 32-bit indices set a limit of"
            f" {MAX_ENTRIES:,}"
        )


def require_choice(name: str, value: object, choices: Collection[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"unknown {name} {value!r}: choose from {', '.join(choices)}")


def require_count(name: str, value: object, least: int = 0, most: float = np.inf) -> None:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, not {value!r}")
    if int(value) > most:
        raise ValueError(f"{name} is {value}, but the limit is {most}")


def require_callback(value: object) -> None:
    if value is not None and not callable(value):
        raise ValueError(f"callback must be callable, not {value!r}")


def require_tolerance(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) < np.inf:
        raise ValueError(f"{name} must be a finite number of at least 0, not {value!r}")


def require_positive(name: str, value: object) -> None:
    if not isinstance(value, Real) or not 0 < float(value) < np.inf:
        raise ValueError(f"{name} must be a finite number above 0, not {value!r}")
