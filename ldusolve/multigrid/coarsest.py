"""The coarsest level: how large it may be, and its dense inverse."""

from ..program.engine import Engine
from ..program.operations import Dense, Invert, Matrix, Vector
from ..program.recorder import Recorder

MAX_COARSEST = 160  # cells

# A card inverts this many while `b` crosses the bus, and each level less saves its dispatches.
_MAX_ON_A_CARD, _SHARE_ON_A_CARD = 640, 1 / 16


def coarsest_size(n_cells: int, engine: Engine) -> int:
    """Inverting the coarsest matrix should cost no more than an iteration or two."""
    usual = min(MAX_COARSEST, round(float((20 * n_cells) ** (1 / 3))))
    return max(usual, min(_MAX_ON_A_CARD, int(_SHARE_ON_A_CARD * n_cells)) * engine.is_discrete_gpu)


class DirectSolver:
    def __init__(self, engine: Engine, matrix: Matrix) -> None:
        self._engine, self._matrix, self._inverse = engine, matrix, engine.vector(matrix.size**2)

    def transpose(self, other: "DirectSolver") -> None:
        """Take the transpose of another's inverse, which holds the same cells at zero."""
        inverse = other._engine.read(other._inverse).reshape(self._matrix.size, -1)
        self._engine.write(self._inverse, inverse.T.ravel())

    def refresh(self, k: Recorder) -> None:
        k.emit(Invert(self._inverse, self._matrix))

    def apply(self, k: Recorder, out: Vector, b: Vector) -> None:
        k.emit(Dense(out, self._inverse, b))
