"""A square matrix in OpenFOAM's LDU form."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple, NewType, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..runtime import inputs
from ..runtime.inputs import EPSILON, Floats, Indices, Words
from ..runtime.jit import Ranged, kernel
from ..runtime.team import Team
from .topology import Coefficients, Topology

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray, spmatrix

    SciPyMatrix: TypeAlias = sparray[Any, Any] | spmatrix[Any]
else:  # SciPy takes long to import
    SciPyMatrix = NewType("SciPyMatrix", object)

_BLOCK = 4096  # faces
_ROUNDINGS, _ASSEMBLY_NOISE = 16, 1e-12  # by which the two sides of a symmetric face may differ


class LduMatrix:
    """A diagonal, and an upper and a lower coefficient for each face.

    Face `f` adds `upper[f]` to `A[owner[f], neighbour[f]]` and `lower[f]` to
    `A[neighbour[f], owner[f]]`. Faces may come in any order, reversed, repeated, or join a cell
    to itself. `A @ x` multiplies a vector, or each column of an array.

    Indices are copied. Contiguous float64 coefficients are shared with the caller, and any
    others become read-only copies.

    Args:
        owner: For each face, the number of its first cell.
        neighbour: For each face, the number of its second cell.
        diag: The diagonal, with a value for each cell.
        upper: For each face, the entry in its owner's row.
        lower: For each face, the entry in its neighbour's row. None makes the matrix symmetric.

    Raises:
        ValueError: An array has the wrong length or type, or an index is out of range.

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
        """Another matrix on the same mesh.

        Args:
            diag: The diagonal, with a value for each cell.
            upper: For each face, the entry in its owner's row.
            lower: For each face, the entry in its neighbour's row. None makes the matrix symmetric.

        Returns:
            An `LduMatrix` that shares this one's topology.

        Raises:
            ValueError: An array has the wrong length or type.

        >>> A = LduMatrix([0], [1], diag=[2, 2], upper=[-1])
        >>> A.with_coefficients([3, 3], [-1], [-2]) @ [1, 1]
        array([2., 1.])
        """
        return on_topology(self._topology, diag, upper, lower)

    @property
    def topology(self) -> Topology:
        """Which cells each face joins. It is opaque, and shared by the matrices on one mesh."""
        return self._topology

    @property
    def n_cells(self) -> int:
        """The number of rows."""
        return self._topology.n_cells

    @property
    def n_faces(self) -> int:
        """The number of faces, each of which holds two entries."""
        return self._topology.n_faces

    @property
    def shape(self) -> tuple[int, int]:
        """`(n_cells, n_cells)`."""
        return self.n_cells, self.n_cells

    @property
    def owner(self) -> NDArray[np.int32]:
        """Each face's first cell, read-only."""
        return self._topology.owner.view(np.int32)

    @property
    def neighbour(self) -> NDArray[np.int32]:
        """Each face's second cell, read-only."""
        return self._topology.neighbour.view(np.int32)

    @property
    def diag(self) -> Floats:
        """The diagonal."""
        return self._diag

    @property
    def upper(self) -> Floats:
        """Each face's entry in its owner's row."""
        return self._upper

    @property
    def lower(self) -> Floats:
        """The lower coefficients: `upper` itself if none were given."""
        return self._lower

    @property
    def T(self) -> LduMatrix:
        """The transpose: a view on the same topology, with `upper` and `lower` swapped."""
        return on_topology(self._topology, self._diag, self._lower, self._upper, self._epsilon)

    @property
    def is_symmetric(self) -> bool:
        """Whether the present values are symmetric, to 1e-12 or to the rounding of their type."""
        if self._lower is self._upper:
            return True
        return first_asymmetry(self, self.topology.fold(*values_of(self)), Team()) is None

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
        """Copy the matrix to SciPy.

        Returns:
            A CSR array, with repeated faces summed.

        >>> A = LduMatrix([0], [1], diag=[2, 2], upper=[-1])
        >>> A.to_scipy().toarray().tolist()
        [[2.0, -1.0], [-1.0, 2.0]]
        """
        from scipy.sparse import csr_array

        cells = np.arange(self.n_cells, dtype=np.int32)
        rows = np.concatenate([cells, self.owner, self.neighbour])
        columns = np.concatenate([cells, self.neighbour, self.owner])
        entries = np.concatenate([self._diag, self._upper, self._lower], dtype=np.float64)
        return csr_array((entries, (rows, columns)), shape=self.shape)

    @classmethod
    def from_scipy(cls, M: Any) -> LduMatrix:
        """Copy a matrix from SciPy.

        Duplicates are summed. Explicit zeros stay as faces, so the pattern does not change
        with the values.

        Args:
            M: A square sparse matrix or array, in any format.

        Returns:
            An `LduMatrix`, without a `lower` of its own if `M` is exactly symmetric.

        Raises:
            ValueError: `M` is dense, complex, damaged or not square.

        >>> from scipy.sparse import csr_array
        >>> LduMatrix.from_scipy(csr_array([[2, -1], [-1, 2]]))
        <LduMatrix: 2 cells, 1 faces>
        """
        from .sparse import to_faces

        owner, neighbour, diag, upper, lower, epsilon = to_faces(M)
        matrix = cls(owner, neighbour, diag, upper, lower)
        matrix._epsilon = epsilon
        return matrix


MatrixLike: TypeAlias = LduMatrix | SciPyMatrix


class System(NamedTuple):
    """A linear system `matrix @ x = source`, with an initial guess.

    Attributes:
        matrix: An `LduMatrix`.
        source: The right-hand side.
        x0: The guess.

    >>> import ldusolve as ldu
    >>> system = ldu.gallery.poisson(4)
    >>> ldu.solve(*system).success
    True
    """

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


def first_asymmetry(A: LduMatrix, coefficients: Coefficients, team: Team) -> tuple[int, int] | None:
    """The cells of the first face, on any rank, whose two sides differ by more than rounding."""
    rows, halo = A.topology.rows, A.topology.halo
    diag, upper, lower = coefficients
    folded = np.zeros(A.n_faces, np.bool_)
    folded[rows.loops] = folded[rows.repeats[:, 0] // 2] = True
    owner, neighbour = A.topology.owner, A.topology.neighbour
    slack, diag = max(_ROUNDINGS * A._epsilon, _ASSEMBLY_NOISE), inputs.frozen(halo.extend(diag))
    firsts = np.full(-(-A.n_faces // _BLOCK), A.n_faces)
    arrays = owner, neighbour, diag, upper, lower, folded
    team.run(_first_asymmetry, len(firsts), *arrays, slack, firsts, rows=A.n_faces // 4)
    face = firsts.min(initial=A.n_faces)
    cells = (
        None
        if face == A.n_faces
        else halo.numbers(np.array([owner[face], neighbour[face]])).tolist()
    )
    return next(((row, column) for row, column in filter(None, halo.ranks.gather(cells))), None)


@Ranged
def _first_asymmetry(
    first: int, last: int, owner: Indices, neighbour: Indices, diag: Floats, upper: Floats,
    lower: Floats, folded: NDArray[np.bool_], slack: float, firsts: Words,
) -> None:  # fmt: skip
    """That of these blocks."""
    for face in range(first * _BLOCK, min(last * _BLOCK, len(owner))):
        if upper[face] - lower[face] == 0:
            continue
        # An entry that cancelled to noise is judged against its rows, not against itself.
        scale = max(abs(upper[face]), min(abs(diag[owner[face]]), abs(diag[neighbour[face]])))
        if not (abs(upper[face] - lower[face]) <= slack * scale or folded[face]):
            firsts[first] = face
            break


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
