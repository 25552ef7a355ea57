"""Checks the arguments of the graph functions, and finds the kernels of their backend."""

from numbers import Real

import numpy as np
from numpy.typing import ArrayLike

from ..backends import Backend, open_engine, resolve
from ..matrix.halo import Halo
from ..runtime import inputs
from ..runtime.inputs import Floats, Indices, frozen
from .cpu import CpuKernels
from .kernels import INFINITY, Combine, Fold, Kernels, Values


def kernels_for(backend: str | Backend, work: int) -> Kernels:
    engine = open_engine(resolve(backend, Halo(work)))
    if not engine.queues:
        return CpuKernels(engine.team)
    from ..backends.gpu.engine import GpuEngine
    from .gpu import GpuKernels

    assert isinstance(engine, GpuEngine)
    return GpuKernels(engine.device, engine.dtype)


def fold(op: str) -> Fold:
    inputs.require_choice("op", op, [each.name.lower() for each in Fold])
    return Fold[op.upper()]


def values(name: str, given: ArrayLike, size: int | None = None) -> Values:
    """float32 and uint32 stay as they are, and other real types become float64."""
    array = inputs.numeric(name, given, size)
    dtype = array.dtype.type if array.dtype.type in (np.float32, np.uint32) else np.float64
    inputs.require_size(len(array))
    if np.isnan(array.min(initial=0)):
        raise ValueError(f"{name}[{np.argmax(np.isnan(array))}] is NaN")
    return frozen(np.require(array, dtype, ["C", "A"]))


def require_defined(values: Values, how: Combine, columns: Indices, x: Values) -> None:
    """A minimum would silently pass over 0 × inf or inf − inf."""
    if np.isinf(values).any() or np.isinf(x).any():
        with np.errstate(invalid="ignore", over="ignore"):
            is_nan = np.isnan(values + x[columns] if how is Combine.ADD else values * x[columns])
        if is_nan.any():
            k = is_nan.argmax()
            raise ValueError(f"values[{k}] = {values[k]} with x = {x[columns[k]]} gives NaN")


def finite(name: str, given: ArrayLike, size: int | None = None) -> Floats:
    array = inputs.floats(name, given, size)
    inputs.require_size(len(array))
    inputs.require_finite(name, array)
    return array


def number(name: str, value: object, *, may_be_infinite: bool = False) -> float:
    result = float(value) if isinstance(value, Real) else np.nan
    if np.isnan(result) or (np.isinf(result) and not may_be_infinite):
        raise ValueError(
            f"{name} must be a {'finite ' * (not may_be_infinite)}number, not {value!r}"
        )
    return result


def indices(name: str, given: ArrayLike, limit: int, size: int | None = None) -> Indices:
    return frozen(inputs.indices(name, given, limit, size))


def offsets(given: ArrayLike, of: str, n_entries: int, n_rows: int | None = None) -> Indices:
    array = indices("offsets", given, n_entries + 1, None if n_rows is None else n_rows + 1)
    if not len(array) or array[0] != 0 or array[-1] != n_entries:
        raise ValueError(f"offsets must begin with 0 and end with {n_entries}, the length of {of}")
    if (falls := array[1:] < array[:-1]).any():
        at = np.argmax(falls) + 1
        raise ValueError(f"offsets must not fall, but offsets[{at}] = {array[at]} does")
    return array


def tropical(name: str, given: ArrayLike) -> Indices:
    array = np.asarray(given)
    if array.ndim != 2:
        raise ValueError(f"{name} must be two-dimensional, but has shape {array.shape}")
    if array.size and array.dtype.kind == "f":
        raise ValueError(f"{name} must hold integers, with 0xFFFFFFFF for infinity")
    return indices(f"{name}.flat", array.ravel(), INFINITY + 1).reshape(array.shape)
