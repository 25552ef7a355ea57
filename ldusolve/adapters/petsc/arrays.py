"""A PETSc matrix's rows, as SciPy's CSR on PETSc's own memory.

petsc4py would copy them row by row, which takes as long as several iterations.
"""

import ctypes
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray
from petsc4py import PETSc
from scipy.sparse import csr_array

_library = ctypes.CDLL(PETSc.__file__)
_Int = np.ctypeslib.as_ctypes_type(PETSc.IntType)
_ASSEMBLED = "aij", "dense", "sell", "diagonal"  # words in the names of such types


def blocks_of(mat: Any) -> list[Any]:
    """A nest's, or none."""
    rows, columns = mat.getNestSize() if mat.getType() == "nest" else (0, 0)
    blocks = (mat.getNestSubMatrix(i, j) for i in range(rows) for j in range(columns))
    return [each for each in blocks if each]


def is_assembled(mat: Any) -> bool:
    if mat.getType() == "nest":
        return all(map(is_assembled, blocks_of(mat)))
    return mat.getType() == "is" or any(word in mat.getType() for word in _ASSEMBLED)


@contextmanager
def rows_of(mat: Any) -> Iterator[tuple[Any, Any]]:
    """The square of this rank's own columns, and the rest or None. They last for this block."""
    with ExitStack() as stack:
        if mat.getType() not in ("seqaij", "mpiaij"):
            stack.callback((mat := mat.convert("aij", PETSc.Mat())).destroy)
        (n, total), handle = (mat.getLocalSize()[0], mat.getSize()[1]), ctypes.c_void_p(mat.handle)
        if mat.getType() == "seqaij":
            yield csr_array(_arrays(handle, stack), shape=(n, n)), None
            return
        own, other, numbers = (ctypes.c_void_p() for _ in range(3))
        _call("MatMPIAIJGetSeqAIJ", handle, own, other, numbers)
        values, columns, offsets = _arrays(other, stack)
        columns = _view(numbers, columns.max(initial=-1) + 1, PETSc.IntType)[columns]
        square = csr_array(_arrays(own, stack), shape=(n, n))
        yield square, csr_array((values, columns, offsets), shape=(n, total))


def _arrays(handle: ctypes.c_void_p, stack: ExitStack) -> tuple[Any, Any, Any]:
    """Of a sequential AIJ matrix: its values, columns and offsets."""
    n, is_done = _Int(), ctypes.c_int()
    offsets, columns, values = (ctypes.c_void_p() for _ in range(3))
    pattern = handle, 0, 0, 0, n, offsets, columns, is_done
    _call("MatGetRowIJ", *pattern)
    stack.callback(_call, "MatRestoreRowIJ", *pattern)
    _call("MatSeqAIJGetArrayRead", handle, values)
    stack.callback(_call, "MatSeqAIJRestoreArrayRead", handle, values)
    starts = _view(offsets, n.value + 1, PETSc.IntType)
    return (
        _view(values, starts[-1], PETSc.ScalarType),
        _view(columns, starts[-1], PETSc.IntType),
        starts,
    )


def _call(name: str, handle: ctypes.c_void_p, *arguments: Any) -> None:
    """All but plain numbers are results."""
    passed = (_Int(each) if isinstance(each, int) else ctypes.byref(each) for each in arguments)
    if code := getattr(_library, name)(handle, *passed):
        raise PETSc.Error(code)


def _view(address: ctypes.c_void_p, count: int, dtype: DTypeLike) -> NDArray[Any]:
    if not address.value:
        return np.zeros(count, dtype)
    memory = (ctypes.c_char * (int(count) * np.dtype(dtype).itemsize)).from_address(address.value)
    return np.frombuffer(memoryview(memory), dtype)
