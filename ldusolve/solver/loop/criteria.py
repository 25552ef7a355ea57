"""The options of one solve."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ...krylov.method import NORMS
from ...runtime import inputs
from ...runtime.inputs import Floats


@dataclass(frozen=True)
class Criteria:
    rtol: float
    atol: float
    norm: str
    min_iter: int
    max_iter: int
    callback: Callable[[int, float], object] | None
    watch: Callable[[Floats], object] | None = None  # is given each iteration's x
    transpose: bool = False
    recycles: bool = True
    plain: bool = False  # the tolerance alone decides, as in SciPy

    def __post_init__(self) -> None:
        inputs.require_tolerance("rtol", self.rtol)
        inputs.require_tolerance("atol", self.atol)
        inputs.require_choice("norm", self.norm, NORMS)
        inputs.require_count("min_iter", self.min_iter)
        inputs.require_count("max_iter", self.max_iter)
        if not isinstance(self.transpose, bool | np.bool_):
            raise ValueError(f"transpose must be True or False, not {self.transpose!r}")
        inputs.require_callback(self.callback)

    @property
    def most_iterations(self) -> int:
        """As in OpenFOAM, `min_iter` beats `max_iter`."""
        return max(self.max_iter, self.min_iter)
