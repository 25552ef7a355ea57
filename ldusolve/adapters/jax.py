"""A solve that JAX can differentiate, compile and map."""

from collections.abc import Callable
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir
from jax.typing import ArrayLike

from ..matrix.ldu import MatrixLike
from ..runtime.log import logger
from ._adjoint import Array, Solves

__all__ = ["differentiable"]

_Coefficients = tuple[jax.Array, ...]  # flattened: diag, upper, and lower unless it mirrors upper


def _at_once(*arrays: Any, solve: Callable[..., Array]) -> jax.Array:
    """Outside `jit`, where Python can raise."""
    try:
        x = solve(*arrays)
    except Exception as error:
        raise jax.errors.JaxRuntimeError(f"{type(error).__name__}: {error}") from error
    places = [each.sharding for each in arrays if getattr(each, "committed", False)]
    home = places[0] if places and len(places[0].device_set) == 1 else None
    return cast(jax.Array, jax.device_put(x, home))


def _in_compiled_code(*arrays: Any, solve: Callable[..., Array]) -> Any:
    """There an exception is undefined behaviour, so a failure is logged, and gives NaN."""
    result = _shaped(*arrays)

    def call(*given: Array) -> Array:
        try:
            return solve(*given)
        except Exception as error:
            logger.error("a solve in compiled code failed, and gives NaN: %s", error)
            return np.full(result.shape, np.nan, result.dtype)

    return jax.pure_callback(call, jax.ShapeDtypeStruct(result.shape, result.dtype), *arrays)


def _shaped(b: Any, *coefficients: Any, **_: object) -> Any:
    batch = np.broadcast_shapes(*(each.shape[:-1] for each in (b, *coefficients)))
    return jax.core.ShapedArray((*batch, b.shape[-1]), b.dtype)


def _mapped(arrays: Any, axes: Any, **how: Any) -> tuple[Any, int]:
    pairs = zip(arrays, axes, strict=True)
    moved = (each[None] if axis is None else jnp.moveaxis(each, axis, 0) for each, axis in pairs)
    return _solve.bind(*moved, **how), 0


_solve = Primitive("ldusolve")  # of b and the coefficients, whose leading axes are batches
_solve.def_impl(_at_once)
_solve.def_abstract_eval(_shaped)
mlir.register_lowering(_solve, mlir.lower_fun(_in_compiled_code, multiple_results=False))
batching.primitive_batchers[_solve] = _mapped


def differentiable(
    A: MatrixLike, **options: Any
) -> Callable[[ArrayLike, ArrayLike, ArrayLike | None, ArrayLike], jax.Array]:
    """The solution of `Ax = b`, as a function of the coefficients and of `b`.

    Its gradient takes one transposed solve, to `rtol` alone. It keeps its set-up between calls.
    The solves run outside JAX, so arrays on a CUDA device cross the host.

    Args:
        A: An `LduMatrix`, or a square SciPy sparse matrix. Only its faces count.
        options: Those of `Solver` and of its `solve`, but `check`, `out`, `x0`, `callback` and
            `transpose`.

    Returns:
        `f(diag, upper, lower, b)`, which gives `x` in its arguments' precision. `lower=None` is
        symmetric. A failed solve raises JAX's runtime error, with our message. In compiled
        code, as under `jit` or `scan`, it logs that message as an error, and gives NaN.

    Raises:
        ValueError: An option is refused or bad.

    >>> import ldusolve as ldu
    >>> f = differentiable(ldu.LduMatrix([0], [1], diag=[2, 2], upper=[-1]))
    >>> total = lambda b: f([2.0, 2.0], [-1.0], None, b).sum()
    >>> jax.grad(total)(jnp.zeros(2)).tolist()
    [1.0, 1.0]
    """
    solves = Solves(A, options)
    owner, neighbour, size = solves.matrix.owner, solves.matrix.neighbour, solves.matrix.block_size

    def on_host(coefficients: _Coefficients, b: jax.Array, **how: Any) -> Any:
        return _solve.bind(b, *coefficients, solve=partial(solves, **how))

    def multiply(coefficients: _Coefficients, x: jax.Array) -> jax.Array:
        diag, upper, *own = (each.reshape(-1, size, size) for each in coefficients)
        lower, x = own[0] if own else upper.mT, x.reshape(-1, 1, size)
        y = (diag * x).sum(-1).at[owner].add((upper * x[neighbour]).sum(-1))
        return y.at[neighbour].add((lower * x[owner]).sum(-1)).ravel()

    @jax.custom_jvp
    def solve(coefficients: _Coefficients, b: jax.Array) -> Any:
        return on_host(coefficients, b)

    @solve.defjvp
    def _(primals: Any, tangents: Any) -> Any:
        """`A dx = db − dA x`. JAX transposes that for a gradient."""
        (coefficients, b), (changes, db) = primals, tangents
        x, derive = solve(coefficients, b), partial(on_host, coefficients, is_derivative=True)
        return x, jax.lax.custom_linear_solve(
            partial(multiply, coefficients), db - multiply(changes, x),
            solve=lambda _, r: derive(r), transpose_solve=lambda _, r: derive(r, transpose=True),
        )  # fmt: skip

    def f(diag: ArrayLike, upper: ArrayLike, lower: ArrayLike | None, b: ArrayLike) -> jax.Array:
        given = {"b": b, "diag": diag, "upper": upper, "lower": lower}
        arrays = {name: jnp.asarray(each) for name, each in given.items() if each is not None}
        solves.require_shapes(**arrays)
        dtype = jnp.result_type(float, *arrays.values())
        if dtype not in (jnp.float32, jnp.float64):
            raise ValueError(f"the arrays must be real, in float32 or float64, not {dtype}")
        source, *coefficients = (array.astype(dtype).ravel() for array in arrays.values())
        x: jax.Array = solve(tuple(coefficients), source)
        return x

    return f
