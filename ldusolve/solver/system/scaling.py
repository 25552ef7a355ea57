"""Every factor between the caller's numbers and the engine's.

| The engine holds | Times |
| --- | --- |
| `A` | `of_matrix`, which brings an ordinary diagonal to order one |
| `b`, and so the residual | `of_b`, which is 1 unless `b` or `x0` is extreme |
| `x` | `of_x = of_b / of_matrix` |

Those are powers of two, so they change no bits. A pass scales its residual once more, and a
float32 engine has its own copy of `A`.
"""

import math
from dataclasses import dataclass, replace

_ORDINARY = 1e30  # sizes within this factor of 1 need no scaling
_MAX_EXPONENT = 1000  # of any factor, so that its inverse is finite too


@dataclass(frozen=True)
class Scaling:
    magnitude: float = 1.0  # of an ordinary diagonal
    matrix_exponent: int = 0
    b_exponent: int = 0
    x_underflows: bool = False  # unless the matrix is nearly singular
    loses_b: bool = False  # its scaled values underflow

    @classmethod
    def for_matrix(cls, magnitude: float) -> "Scaling":
        return cls(magnitude, math.frexp(magnitude)[1])

    def for_ordinary_vectors(self) -> "Scaling":
        return Scaling(self.magnitude, self.matrix_exponent)

    def suits(self, *sizes: float) -> bool:
        """Whether vectors of these scaled sizes are far from overflow and underflow."""
        return all(1 / _ORDINARY < size < _ORDINARY for size in (*sizes, self.of_x))

    def for_vectors(self, largest_b: float, largest_x: float) -> "Scaling":
        """The scaling that brings the larger of `b` and `A x0` to order one."""
        matrix, b, x = self.matrix_exponent, math.frexp(largest_b)[1], math.frexp(largest_x)[1]
        exponent = max([b] * (largest_b > 0) + [matrix + x] * (largest_x > 0), default=matrix)
        for centre in matrix, 0:
            exponent = min(max(exponent, centre - _MAX_EXPONENT), centre + _MAX_EXPONENT)
        # A b that is itself about to underflow may well give zero.
        x_underflows = largest_b > 0 and -950 < b < matrix - _MAX_EXPONENT
        loses_b = largest_b > 0 and b - exponent < -900
        return replace(self, b_exponent=exponent, x_underflows=x_underflows, loses_b=loses_b)

    @property
    def of_matrix(self) -> float:
        return 2.0**-self.matrix_exponent

    @property
    def of_b(self) -> float:
        return 2.0**-self.b_exponent

    @property
    def of_x(self) -> float:
        return 2.0 ** (self.matrix_exponent - self.b_exponent)

    @property
    def x_may_overflow(self) -> bool:
        return self.of_x < 2.0**-500

    def of_residual(self, norm: str, norm_factor: float) -> float:
        """The engine's norm of a residual, over the one that the caller is told."""
        return self.of_b if norm == "l2" else norm_factor + 1e-20 * self.of_b

    @staticmethod
    def of_pass(residual_l1: float, n_cells: int) -> float:
        """Brings a residual's mean magnitude to 1, where float32 and all squares are safe."""
        return n_cells / max(residual_l1, 1e-290)

    @property
    def of_float32_matrix(self) -> float:
        """Not a power of two, so that float32 rounds every multiple of `A` alike."""
        return 1 / self.magnitude

    @property
    def from_float32_correction(self) -> float:
        """Turns a correction by that matrix into one by the float64 matrix."""
        return 1 / (self.magnitude * self.of_matrix)
