"""A user's `LinearOperator`, whose products are checked."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Protocol

import numpy as np

from ..runtime import inputs
from ..runtime.inputs import Floats

if TYPE_CHECKING:
    from typing_extensions import TypeIs

_PROBES = 3  # products, with which hardly any row seems a hundred times too small
_SKEW = 1e-12  # of their terms, by which u·Av and v·Au may differ for a symmetric operator


class LinearOperator(Protocol):
    """SciPy's, or anything with these members."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    def matvec(self, x: Any, /) -> Any: ...


def is_operator(A: object) -> TypeIs[LinearOperator]:
    return hasattr(A, "matvec") and hasattr(A, "shape")


@dataclass(frozen=True)
class UserOperator:
    name: str  # of the argument
    given: LinearOperator
    member: str = "matvec"

    def __post_init__(self) -> None:
        if len(shape := self.given.shape) != 2 or shape[0] != shape[1]:
            raise ValueError(f"{self.name} must be square, but has shape {shape}")
        inputs.require_size(self.n_cells)

    @property
    def n_cells(self) -> int:
        return int(self.given.shape[0])

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_cells, self.n_cells

    @property
    def T(self) -> UserOperator:
        return replace(self, member="rmatvec")

    def __call__(self, x: Floats) -> Floats:
        """The user may keep or change `x`."""
        if not np.isfinite(x).all():  # a method has broken down, which is not the operator's fault
            return np.full(len(x), np.nan)
        name = f"{self.name}.{self.member}(x)"
        multiply: Callable[[Floats], Any] = getattr(self.given, self.member, _undefined)
        try:
            result = multiply(x)
        except NotImplementedError:
            raise ValueError(f"this solve needs {name}, which is not defined") from None
        except ValueError as error:
            if "cannot reshape" not in str(error):  # as SciPy says of a result's wrong length
                raise
            raise ValueError(f"{name} must have length {self.n_cells}: {error}") from error
        checked = inputs.scalars if x.dtype.kind == "c" else inputs.floats
        inputs.require_finite(name, values := checked(name, result, self.n_cells))
        return values


class Probed:
    """An operator's symmetry and the sizes of its rows, from products with random vectors.

    Bradley and Murray (2011) equilibrate operators so.
    """

    def __init__(self, A: UserOperator) -> None:
        probes = np.random.default_rng(0).standard_normal((_PROBES, A.n_cells))
        products = np.array([A(probe.copy()).copy() for probe in probes])
        self.A, self.rows, self.signs = A, np.abs(products).mean(axis=0), np.sign(probes[0])
        if not self.rows.all():
            raise ValueError(f"row {np.argmin(self.rows)} of {A.name} is empty, so it is singular")
        self.magnitude = float(np.median(self.rows)) if A.n_cells else 1.0
        gram, terms = probes @ products.T / self.magnitude, self.rows / self.magnitude
        self.is_symmetric = bool(np.all(abs(gram - gram.T) <= _SKEW * np.linalg.norm(terms)))


def _undefined(_: Floats) -> Any:
    raise NotImplementedError
