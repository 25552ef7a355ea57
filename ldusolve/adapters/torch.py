"""A solve that PyTorch can differentiate."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import torch
from torch import Tensor

from ..matrix.ldu import MatrixLike
from ._adjoint import Solves

__all__ = ["differentiable"]


class _Solve(torch.autograd.Function):
    """`x = A⁻¹b` or `A⁻ᵀb`. Its backward pass is the other of the two, so it has gradients too."""

    @staticmethod
    def forward(solves: Solves, how: dict[str, Any], b: Tensor, *coefficients: Tensor) -> Tensor:
        arrays = (each.numpy(force=True) for each in (b, *coefficients))
        return torch.from_numpy(solves(*arrays, **how)).to(b.device)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        ctx.solves, ctx.how, _, *coefficients = inputs
        ctx.save_for_backward(output, *coefficients)

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        x, *coefficients = ctx.saved_tensors
        how = {"is_derivative": True, "transpose": not ctx.how.get("transpose")}
        adjoint = _solve(ctx.solves, how, cotangent, *coefficients)
        of_rows, of_columns = (adjoint, x) if how["transpose"] else (x, adjoint)
        A = ctx.solves.matrix
        owner, neighbour = (torch.tensor(ends, device=x.device) for ends in (A.owner, A.neighbour))
        upper = -of_rows[owner] * of_columns[neighbour]
        lower = -of_rows[neighbour] * of_columns[owner]
        faces = (upper, lower) if len(coefficients) == 3 else (upper + lower,)
        return None, None, adjoint, -adjoint * x, *faces


_solve: Callable[..., Tensor] = _Solve.apply


def differentiable(
    A: MatrixLike, **options: Any
) -> Callable[[Tensor, Tensor, Tensor | None, Tensor], Tensor]:
    """The solution of `Ax = b`, as a function of the coefficients and of `b`.

    Its gradient takes one transposed solve, to `rtol` alone. It keeps its set-up between calls.
    The solves run outside PyTorch, so arrays on a CUDA device cross the host.

    Args:
        A: An `LduMatrix`, or a square SciPy sparse matrix. Only its faces count.
        options: Those of `Solver` and of its `solve`, but `check`, `out`, `x0`, `callback` and
            `transpose`.

    Returns:
        `f(diag, upper, lower, b)`, which gives `x` in its arguments' precision. `lower=None` is
        symmetric. A failed solve raises `ConvergenceError`, in either pass.

    Raises:
        ValueError: An option is refused or bad.

    >>> import ldusolve as ldu
    >>> f = differentiable(ldu.LduMatrix([0], [1], diag=[2, 2], upper=[-1]))
    >>> b = torch.zeros(2, requires_grad=True)
    >>> f(torch.tensor([2.0, 2.0]), torch.tensor([-1.0]), None, b).sum().backward()
    >>> b.grad
    tensor([1., 1.])
    """
    solves = Solves(A, options)

    def f(diag: Tensor, upper: Tensor, lower: Tensor | None, b: Tensor) -> Tensor:
        given = {"b": b, "diag": diag, "upper": upper, "lower": lower}
        tensors = {name: torch.as_tensor(each) for name, each in given.items() if each is not None}
        solves.require_shapes(**tensors)
        dtype = reduce(
            torch.promote_types, (each.dtype for each in tensors.values()), torch.float32
        )
        if dtype.is_complex:
            raise ValueError(f"the tensors must be real, not {dtype}")
        device = tensors["b"].device
        # Copies, since the caller may refill the coefficients before the backward pass.
        return _solve(solves, {}, *(each.to(device, dtype, copy=True) for each in tensors.values()))

    return f
