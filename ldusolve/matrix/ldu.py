"""A square matrix in OpenFOAM's LDU form."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..runtime import inputs
from ..runtime.inputs import EPSILON, Floats, Indices
from ..runtime.jit import kernel
from .topology import Topology

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray, spmatrix

MatrixLike: TypeAlias = "LduMatrix | sparray[Any, Any] | spmatrix[Any]"

SYMMETRY_SLACK = 16  # roundings by which the two sides of a face may differ


class LduMatrix:
    """A diagonal, and an upper and a lower coefficient for each face.

    Face `f` adds `upper[f]` to `A[owner[f], neighbour[f]]` and `lower[f]` to
    `A[neighbour[f], owner[f]]`. Without `lower` the matrix is symmetric. Faces may come in
    any order, reversed, repeated, or join a cell to itself.

    Indices are copied. Contiguous float64 coefficients are shared with the caller, and any
    others become read-only copies.

    >>> A = LduMatrix([0, 1], [1, 2], diag=[2, 2, 2], upper=[-1, -1])
    >>> A @ [1, 1, 1]
    array([1., 0., 1.])
    """

    def __init__(
        self,
        owner: ArrayLike,
        neighbour: ArrayLike,
        diag: ArrayLike,
        upper: ArrayLike,
        lower: ArrayLike | None = None,
    ) -> None:
        topology = Topology(owner, neighbour, len(inputs.numeric("diag", diag)))
        self._hold(topology, diag, upper, lower)

    def _hold(
        self, topology: Topology, diag: ArrayLike, upper: ArrayLike, lower: ArrayLike | None
    ) -> None:
        self._topology = topology
        self._epsilon = EPSILON  # the rounding that the caller's values have been through
        self._diag = self._share("diag", diag, topology.n_cells)
        self._upper = self._share("upper", upper, topology.n_faces)
        self._lower = self._upper
        if lower is not None and lower is not upper:
            self._lower = self._share("lower", lower, topology.n_faces)

    def _share(self, name: str, values: ArrayLike, size: int) -> Floats:
        array = inputs.shared(name, values, size)
        self._epsilon = max(self._epsilon, inputs.rounding_of(np.asarray(values)))
        return array

    def with_coefficients(
        self, diag: ArrayLike, upper: ArrayLike, lower: ArrayLike | None = None
    ) -> LduMatrix:
        """Another matrix on the same mesh. It shares this one's topology."""
        return on_topology(self._topology, diag, upper, lower)

    @property
    def topology(self) -> Topology:
        return self._topology

    @property
    def n_cells(self) -> int:
        return self._topology.n_cells

    @property
    def n_faces(self) -> int:
        return self._topology.n_faces

    @property
    def shape(self) -> tuple[int, int]:
        return self.n_cells, self.n_cells

    @property
    def owner(self) -> NDArray[np.int32]:
        return self._topology.owner.view(np.int32)

    @property
    def neighbour(self) -> NDArray[np.int32]:
        return self._topology.neighbour.view(np.int32)

    @property
    def diag(self) -> Floats:
        return self._diag

    @property
    def upper(self) -> Floats:
        return self._upper

    @property
    def lower(self) -> Floats:
        """The lower coefficients: `upper` itself if none were given."""
        return self._lower

    @property
    def is_symmetric(self) -> bool:
        """Whether the present values are symmetric, to the rounding of their type."""
        return self._lower is self._upper or first_asymmetry(self) is None

    def __matmul__(self, x: ArrayLike) -> Floats:
        block = np.asarray(x)
        if block.ndim == 2 and len(block) == self.n_cells:
            return np.reshape([self @ column for column in block.T], block.shape[::-1]).T
        vector, result = inputs.floats("x", x, self.n_cells), np.empty(self.n_cells)
        _multiply(self._topology.owner, self._topology.neighbour, *values_of(self), vector, result)
        return result

    def __repr__(self) -> str:
        return f"<LduMatrix: {self.n_cells:,} cells, {self.n_faces:,} faces>"

    def to_scipy(self) -> csr_array[np.float64]:
        """A copy as a SciPy CSR array, with repeated faces summed."""
        from scipy.sparse import csr_array

        cells = np.arange(self.n_cells, dtype=np.int32)
        rows = np.concatenate([cells, self.owner, self.neighbour])
        columns = np.concatenate([cells, self.neighbour, self.owner])
        entries = np.concatenate([self._diag, self._upper, self._lower], dtype=np.float64)
        return csr_array((entries, (rows, columns)), shape=self.shape)

    @classmethod
    def from_scipy(cls, M: Any) -> LduMatrix:
        """A copy of a square SciPy sparse matrix or array, in any format.

        Duplicates are summed. Explicit zeros stay as faces, so the pattern does not change
        with the values.
        """
        from .sparse import to_faces

        owner, neighbour, diag, upper, lower, epsilon = to_faces(M)
        matrix = cls(owner, neighbour, diag, upper, lower)
        matrix._epsilon = epsilon
        return matrix


class System(NamedTuple):
    """A linear system `matrix @ x = source`, with an initial guess."""

    matrix: LduMatrix
    source: Floats
    x0: Floats


def on_topology(
    topology: Topology,
    diag: ArrayLike,
    upper: ArrayLike,
    lower: ArrayLike | None,
    epsilon: float = EPSILON,
) -> LduMatrix:
    """`epsilon` is that of a narrower type, if the values have been through one."""
    matrix = object.__new__(LduMatrix)
    matrix._hold(topology, diag, upper, lower)
    matrix._epsilon = max(matrix._epsilon, epsilon)
    return matrix


def as_matrix(A: MatrixLike) -> LduMatrix:
    return A if isinstance(A, LduMatrix) else LduMatrix.from_scipy(A)


def epsilon_of(A: LduMatrix) -> float:
    """The machine epsilon of the type in which the coefficients were given."""
    return A._epsilon


def values_of(A: LduMatrix) -> tuple[Floats, Floats, Floats]:
    """Read-only views of diag, upper and lower. The last two are one object if shared."""
    upper = inputs.frozen(A.upper)
    return inputs.frozen(A.diag), upper, upper if A.lower is A.upper else inputs.frozen(A.lower)


def require_finite(A: LduMatrix) -> None:
    for name, values in zip(("diag", "upper", "lower"), values_of(A), strict=True):
        finite = np.isfinite(values)
        if not finite.all():
            first = np.argmin(finite)
            row = first if name == "diag" else (A.owner if name == "upper" else A.neighbour)[first]
            raise ValueError(f"non-finite {name}[{first}] = {values[first]}, in row {row}")


def first_asymmetry(A: LduMatrix) -> tuple[int, int] | None:
    """The cells of the first face, on any rank, whose two sides differ by more than rounding."""
    rows, halo = A.topology.rows, A.topology.halo
    diag, upper, lower = A.topology.fold(*values_of(A))
    folded = np.zeros(A.n_faces, np.bool_)
    folded[rows.loops] = folded[rows.repeats[:, 0] // 2] = True
    owner, neighbour = A.topology.owner, A.topology.neighbour
    slack, diag = SYMMETRY_SLACK * A._epsilon, inputs.frozen(halo.extend(diag))
    face = _first_asymmetry(owner, neighbour, diag, upper, lower, folded, slack)
    cells = None if face < 0 else halo.numbers(np.array([owner[face], neighbour[face]])).tolist()
    return next(((row, column) for row, column in filter(None, halo.ranks.gather(cells))), None)


@kernel
def _first_asymmetry(
    owner: Indices,
    neighbour: Indices,
    diag: Floats,
    upper: Floats,
    lower: Floats,
    folded: NDArray[np.bool_],
    slack: float,
) -> int:
    for face in range(len(owner)):
        # An entry that cancelled to noise is judged against its rows, not against itself.
        scale = max(abs(upper[face]), min(abs(diag[owner[face]]), abs(diag[neighbour[face]])))
        if not (abs(upper[face] - lower[face]) <= slack * scale or folded[face]):
            return face
    return -1


@kernel
def _multiply(
    owner: Indices,
    neighbour: Indices,
    diag: Floats,
    upper: Floats,
    lower: Floats,
    x: Floats,
    out: Floats,
) -> None:
    for cell in range(len(out)):
        out[cell] = diag[cell] * x[cell]
    for face in range(len(owner)):
        out[neighbour[face]] += lower[face] * x[owner[face]]
        out[owner[face]] += upper[face] * x[neighbour[face]]
