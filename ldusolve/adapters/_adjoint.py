"""What the JAX and PyTorch adapters share: solves that each bring their coefficients."""

import inspect
import threading
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..matrix.ldu import LduMatrix, MatrixLike, as_real
from ..runtime.inputs import Floats
from ..solver.hints import Hints
from ..solver.local import Local
from ..solver.loop.criteria import Criteria
from ..solver.solver import Solver

Array = NDArray[Any]

_REFUSED = "check", "out", "x0", "callback", "transpose"
_OF_SOLVE = {"rtol": 1e-8, "atol": 0.0, "norm": "l2", "min_iter": 0, "max_iter": 1000}


class Solves:
    """One solver on `A`'s faces, for any number of threads. It takes blocks flattened."""

    def __init__(self, A: MatrixLike, options: dict[str, Any]) -> None:
        for name in options:
            if name in _REFUSED:
                raise ValueError(f"differentiable takes no {name}: it sets that itself")
            if name not in {*_OF_SOLVE, *inspect.signature(Solver).parameters}:
                raise TypeError(f"differentiable got an unexpected keyword argument {name!r}")
        self._criteria: dict[str, Any] = {
            name: options.pop(name, usual) for name, usual in _OF_SOLVE.items()
        }
        Criteria(**self._criteria, callback=None)
        self.matrix, self._options = as_real(A), options
        if self.matrix is not A and options.get("block_size") is None:
            options["block_size"] = Hints(None, options.get("preconditioner", "auto")).find(A)
        faces = self.matrix.upper.shape
        self._shapes = {"diag": self.matrix.diag.shape, "upper": faces, "lower": faces}
        self._solver: Solver | None = None
        self._taken: list[Array] = []  # copies of the solver's coefficients
        self._lock = threading.Lock()

    def require_shapes(self, **arrays: Any) -> None:
        for name, array in arrays.items():
            shape = self._shapes.get(name, self.matrix.shape[:1])
            if array is not None and tuple(array.shape) != shape:
                raise ValueError(f"{name} has shape {tuple(array.shape)}, but must have {shape}")

    def __call__(
        self, b: Array, *coefficients: Array, is_derivative: bool = False, transpose: bool = False
    ) -> Array:
        """Leading axes are batches, and broadcast. An `atol` would turn a small derivative to 0."""
        options = self._criteria | ({"atol": 0.0} if is_derivative else {})
        b, coefficients = np.asarray(b), tuple(map(np.asarray, coefficients))
        batch = np.broadcast_shapes(*(array.shape[:-1] for array in (b, *coefficients)))
        b = np.broadcast_to(b, batch + b.shape[-1:])
        with self._lock:
            if all(array.size == array.shape[-1] for array in coefficients):
                solver = self._given([array.ravel() for array in coefficients])
                x = self._solve(
                    solver, b.reshape(np.prod(batch, dtype=int), b.shape[-1]), options, transpose
                )
                return x.reshape(b.shape).astype(b.dtype)
            x, wide = (
                np.empty(b.shape, b.dtype),
                [np.broadcast_to(array, batch + array.shape[-1:]) for array in coefficients],
            )
            for index in np.ndindex(batch):
                solver = self._given([array[index] for array in wide])
                x[index] = self._solve(solver, b[index][None], options, transpose)[0]
            return x

    def _given(self, coefficients: list[Array]) -> Solver:
        is_same = len(coefficients) == len(self._taken) and all(
            new.dtype == old.dtype and np.array_equal(new, old)
            for new, old in zip(coefficients, self._taken, strict=True)
        )
        if not (self._solver and is_same):
            self._taken, copies = [], [np.array(array) for array in coefficients]
            A: LduMatrix = self.matrix.with_coefficients(
                *map(np.reshape, copies, self._shapes.values())
            )
            if self._solver:
                self._solver.update(A)
            self._solver, self._taken = self._solver or Solver(A, **self._options), copies
        return self._solver

    def _solve(
        self, solver: Solver, rows: Array, options: dict[str, Any], transpose: bool
    ) -> Array:
        if transpose:
            rows = np.array([_without_means(solver, row) for row in rows]).reshape(rows.shape)
        if len(rows) == 1:
            return solver.solve(rows[0], transpose=transpose, **options).x[None]
        out = np.empty(rows.shape)
        solver.solve_many(rows.T, out=out.T, transpose=transpose, **options)
        return out


def _without_means(solver: Solver, cotangent: Floats) -> Floats:
    """A floating region's mean stays at 0, so nothing depends on it."""
    assert isinstance(solver._workspace, Local)
    if regions := solver._workspace.equation.regions:
        for _ in range(2):  # the first leaves the rounding of a large mean
            cotangent = np.subtract(cotangent, regions.of_x.spread(regions.of_x.means(cotangent)))
    return cotangent
