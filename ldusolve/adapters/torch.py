"""A solve that PyTorch can differentiate."""

import itertools
from collections.abc import Callable
from functools import reduce
from typing import Any, cast
from weakref import WeakValueDictionary

import numpy as np
import torch
from torch import Tensor
from torch.autograd import forward_ad

from ..matrix.ldu import MatrixLike
from ._adjoint import Solves

__all__ = ["differentiable"]

_registry = WeakValueDictionary[str, Solves]()  # a graph holds their keys, and would vary a number
_keys = itertools.count()


def _on_host(key: str, is_derivative: bool, transpose: bool, tensors: list[Tensor]) -> Tensor:
    """`x = A⁻¹b` or `A⁻ᵀb`, from the faces' cells, `b` and the coefficients.

    Leading axes are batches, and blocks are flattened.
    """
    arrays = (each.numpy(force=True) for each in tensors[1:])
    x = _registry[key](*arrays, is_derivative=is_derivative, transpose=transpose)
    return torch.from_numpy(x).to(tensors[1].device).contiguous()


def _keep(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.key, _, ctx.transpose, tensors = inputs
    ctx.solves = _registry[ctx.key]  # which so lasts as long as the graph
    ctx.save_for_backward(output, *tensors)


def _block_size(diag: Tensor, x: Tensor) -> int:
    return diag.shape[-1] // x.shape[-1] if x.shape[-1] else 1


def _gradients(ctx: Any, cotangent: Tensor) -> list[Tensor | None]:
    """The backward pass is the transposed solve, so it has gradients too."""
    x, ends, b, *coefficients = ctx.saved_tensors
    adjoint = _solve(ctx.key, True, not ctx.transpose, ends, cotangent, *coefficients)
    size = _block_size(coefficients[0], x)
    of_rows, of_columns = (x, adjoint) if ctx.transpose else (adjoint, x)
    of_rows = -torch.unflatten(of_rows, -1, (-1, size, 1))
    of_columns = torch.unflatten(of_columns, -1, (-1, 1, size))
    upper = of_rows[..., ends[0], :, :] * of_columns[..., ends[1], :, :]
    lower = of_rows[..., ends[1], :, :] * of_columns[..., ends[0], :, :]
    faces = (upper, lower) if len(coefficients) == 3 else (upper + lower.mT,)
    flat = (blocks.flatten(-3) for blocks in (of_rows * of_columns, *faces))
    pairs = zip((adjoint, *flat), (b, *coefficients), strict=True)
    return [None, *(gradient.sum_to_size(given.shape) for gradient, given in pairs)]


def _primal(dual: Tensor) -> Tensor:
    return cast(Tensor, forward_ad.unpack_dual(dual).primal)  # type: ignore[no-untyped-call]


def _multiply(ends: Tensor, coefficients: list[Tensor], x: Tensor, *, transpose: bool) -> Tensor:
    size, (owner, neighbour) = _block_size(coefficients[0], x), ends
    diag, upper, *own = (torch.unflatten(each, -1, (-1, size, size)) for each in coefficients)
    lower, x = own[0] if own else upper.mT, torch.unflatten(x, -1, (-1, 1, size))
    if transpose:
        diag, upper, lower = diag.mT, lower.mT, upper.mT
    y = (diag * x).sum(-1).index_add(-2, owner, (upper * x[..., neighbour, :, :]).sum(-1))
    return y.index_add(-2, neighbour, (lower * x[..., owner, :, :]).sum(-1)).flatten(-2)


class _Solve(torch.autograd.Function):
    """For autograd and for `torch.func`."""

    @staticmethod
    def forward(key: str, is_derivative: bool, transpose: bool, *tensors: Tensor) -> Any:
        solve = _operator if torch.compiler.is_compiling() else _on_host
        return solve(key, is_derivative, transpose, list(tensors))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _keep(ctx, (*inputs[:3], inputs[3:]), output)
        ctx.save_for_forward(output, *inputs[3:])

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        return None, None, None, *_gradients(ctx, cotangent)

    @staticmethod
    def jvp(ctx: Any, *tangents: Tensor) -> Tensor:
        """`A dx = db − dA x`."""
        db, *changes = tangents[4:]
        # PyTorch turns forward derivatives off here, which would silently drop an outer one.
        with forward_ad._set_fwd_grad_enabled(True):
            x, ends, _, *coefficients = (_primal(each) for each in ctx.saved_tensors)
            source = db - _multiply(ends, changes, x, transpose=ctx.transpose)
            return _solve(ctx.key, True, ctx.transpose, ends, source, *coefficients)

    @staticmethod
    def vmap(_: Any, axes: tuple[int | None, ...], *inputs: Any) -> tuple[Tensor, int]:
        pairs = zip(inputs[4:], axes[4:], strict=True)
        batched = (each[None] if axis is None else each.movedim(axis, 0) for each, axis in pairs)
        return _solve(*inputs[:4], *batched), 0


# The same as one opaque operator, for `torch.compile`.
_operator = torch.library.custom_op("ldusolve::solve", _on_host, mutates_args=())
_operator.register_fake(lambda *inputs: torch.empty_like(inputs[3][1]))
_operator.register_autograd(
    lambda ctx, cotangent: (None, None, None, _gradients(ctx, cotangent)), setup_context=_keep
)


def _solve(*inputs: Any) -> Tensor:
    """A compiled graph cannot hold an operator under `torch.func`, so there it breaks the graph."""
    solve: Callable[..., Tensor] = _Solve.apply
    if not torch.compiler.is_compiling():
        return solve(*inputs)
    if torch._C._are_functorch_transforms_active():
        return cast(Tensor, torch.compiler.disable(solve)(*inputs))  # type: ignore[no-untyped-call]
    return cast(Tensor, _operator(*inputs[:3], list(inputs[3:])))


def differentiable(
    A: MatrixLike, **options: Any
) -> Callable[[Tensor, Tensor, Tensor | None, Tensor], Tensor]:
    """The solution of `Ax = b`, as a function of the coefficients and of `b`.

    Its gradient takes one transposed solve, to `rtol` alone. It keeps its set-up between calls.
    It works under `torch.compile`, and under `torch.func`'s transforms.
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
    _registry[key := str(next(_keys))] = solves
    with torch.inference_mode(False):  # or no later backward pass could keep it
        ends = torch.from_numpy(np.array([solves.matrix.owner, solves.matrix.neighbour], np.int64))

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
        copies = [each.to(device, dtype, copy=True).flatten() for each in tensors.values()]
        return _solve(key, False, False, ends.to(device), *copies)

    return f
