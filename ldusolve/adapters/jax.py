"""A solve that JAX can differentiate, compile and map."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from ..matrix.ldu import MatrixLike
from ._adjoint import Solves

__all__ = ["differentiable"]

_Coefficients = tuple[jax.Array, ...]  # diag, upper, and lower unless it is upper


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
        symmetric. A failed solve raises, as JAX's runtime error with our message.

    Raises:
        ValueError: An option is refused or bad.

    >>> import ldusolve as ldu
    >>> f = differentiable(ldu.LduMatrix([0], [1], diag=[2, 2], upper=[-1]))
    >>> total = lambda b: f([2.0, 2.0], [-1.0], None, b).sum()
    >>> jax.grad(total)(jnp.zeros(2)).tolist()
    [1.0, 1.0]
    """
    solves = Solves(A, options)
    owner, neighbour = solves.matrix.owner, solves.matrix.neighbour

    def on_host(coefficients: _Coefficients, b: jax.Array, **how: Any) -> Any:
        result = jax.ShapeDtypeStruct(b.shape, b.dtype)
        return jax.pure_callback(
            partial(solves, **how), result, b, *coefficients, vmap_method="expand_dims"
        )

    def multiply(coefficients: _Coefficients, x: jax.Array) -> jax.Array:
        diag, upper, lower = coefficients[0], coefficients[1], coefficients[-1]
        return (diag * x).at[owner].add(upper * x[neighbour]).at[neighbour].add(lower * x[owner])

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
        source, *coefficients = (array.astype(dtype) for array in arrays.values())
        x: jax.Array = solve(tuple(coefficients), source)
        return x

    return f
