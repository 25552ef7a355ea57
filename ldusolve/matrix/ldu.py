"""A square matrix in OpenFOAM's LDU form."""

from __future__ import annotations

from copy import copy
from typing import TYPE_CHECKING, Any, NamedTuple, NewType, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..runtime import inputs
from ..runtime.inputs import EPSILON, Floats, Indices, Scalars
from ..runtime.jit import kernel
from ..runtime.team import Team
from . import blocks
from .symmetry import first_asymmetry
from .topology import Topology

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray, spmatrix

    SciPyMatrix: TypeAlias = sparray[Any, Any] | spmatrix[Any]
else:  # SciPy takes long to import
    SciPyMatrix = NewType("SciPyMatrix", object)


class LduMatrix:
    """A diagonal, and an upper and a lower coefficient for each face.

    Face `f` adds `upper[f]` to `A[owner[f], neighbour[f]]` and `lower[f]` to
    `A[neighbour[f], owner[f]]`. Faces may come in any order, reversed, repeated, or join a cell
    to itself. `A @ x` multiplies a vector, or each column of an array.

    Coefficients may be complex, and may be k×k blocks, in arrays of shape `(count, k, k)`. Vectors
    then stay flat, with a cell's k unknowns together.

    Indices are copied. Contiguous float64 coefficients, or complex128 if any is complex, are shared
    with the caller. Any others become read-only copies.

    Args:
        owner: For each face, the number of its first cell.
        neighbour: For each face, the number of its second cell.
        diag: The diagonal, with a value for each cell.
        upper: For each face, the entry in its owner's row.
        lower: For each face, the entry in its neighbour's row. None makes it `upper` transposed,
            and never conjugated.

    Raises:
        ValueError: An array has the wrong length or type, or an index is out of range.

    >>> A = LduMatrix([0, 1], [1, 2], diag=[2, 2, 2], upper=[-1, -1])
    >>> A @ [1, 1, 1]
    array([1., 0., 1.])
    """

    _parts = 1  # rows for each of the user's: 2 in the real form of a complex matrix

    def __init__(
        self,
        owner: ArrayLike,
        neighbour: ArrayLike,
        diag: ArrayLike,
        upper: ArrayLike,
        lower: ArrayLike | None = None,
    ) -> None:
        given = inputs.numbers("diag", diag)
        n_cells = len(given if given.ndim == 3 else inputs.vector("diag", given))
        topology = Topology(owner, neighbour, n_cells)
        self._hold(topology, diag, upper, lower)

    def _hold(
        self, topology: Topology, diag: ArrayLike, upper: ArrayLike, lower: ArrayLike | None
    ) -> None:
        given = {"diag": diag, "upper": upper}
        if lower is not None and (lower is not upper or np.ndim(lower) == 3):
            given["lower"] = lower
        arrays = [inputs.numbers(*each) for each in given.items()]
        size, counts = blocks.block_size_of(arrays[0]), (topology.n_cells, *[topology.n_faces] * 2)
        dtype = np.complex128 if any(each.dtype.kind == "c" for each in arrays) else np.float64
        held = [
            blocks.shared(name, values, count, size, dtype)
            for (name, values), count in zip(given.items(), counts, strict=False)
        ]
        self._topology, self._diag, self._upper = topology, held[0], held[1]
        self._lower = held[2] if "lower" in given else None
        self._epsilon = max(map(inputs.rounding_of, arrays))  # that the values have been through

    def __setstate__(self, state: dict[str, Any]) -> None:
        """Earlier releases pickled a missing `lower` as `upper` itself."""
        vars(self).update(state)
        if self._lower is self._upper and self.block_size == 1:
            self._lower = None

    def with_coefficients(
        self, diag: ArrayLike, upper: ArrayLike, lower: ArrayLike | None = None
    ) -> LduMatrix:
        """Another matrix on the same mesh.

        Args:
            diag: The diagonal, with a value for each cell.
            upper: For each face, the entry in its owner's row.
            lower: For each face, the entry in its neighbour's row. None mirrors `upper`.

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
        """The number of cells, which for a scalar matrix are its rows."""
        return self._topology.n_cells

    @property
    def n_faces(self) -> int:
        """The number of faces, each of which holds two entries."""
        return self._topology.n_faces

    @property
    def shape(self) -> tuple[int, int]:
        """Rows and columns, of which each cell has `block_size`."""
        return self.n_cells * self.block_size, self.n_cells * self.block_size

    @property
    def block_size(self) -> int:
        """The unknowns in each cell: 1 for a scalar matrix."""
        return blocks.block_size_of(self._diag)

    @property
    def owner(self) -> NDArray[np.int32]:
        """Each face's first cell, read-only."""
        return self._topology.owner.view(np.int32)

    @property
    def neighbour(self) -> NDArray[np.int32]:
        """Each face's second cell, read-only."""
        return self._topology.neighbour.view(np.int32)

    @property
    def diag(self) -> Scalars:
        """The diagonal."""
        return self._diag

    @property
    def upper(self) -> Scalars:
        """Each face's entry in its owner's row."""
        return self._upper

    @property
    def lower(self) -> Scalars:
        """The lower coefficients: without any given, `upper`, with any blocks transposed."""
        return blocks.transposed(self._upper) if self._lower is None else self._lower

    @property
    def T(self) -> LduMatrix:
        """The transpose, never conjugated: a view on the same topology and arrays."""
        twin = copy(self)
        twin._diag = blocks.transposed(self._diag)
        if self._lower is not None:
            twin._upper, twin._lower = map(blocks.transposed, (self._lower, self._upper))
        return twin

    @property
    def is_symmetric(self) -> bool:
        """Whether the present values are symmetric, to 1e-12 or to the rounding of their type."""
        if self._lower is None and self.block_size == 1:
            return True
        # A complex matrix is symmetric if its real form is with each second row negated.
        A = scalar_form(real_blocks(self, flips=True))
        return (
            first_asymmetry(A.topology, A.topology.fold(*values_of(A)), A._epsilon, Team()) is None
        )

    def __matmul__(self, x: ArrayLike) -> Scalars:
        columns, ends = np.asarray(x), (self._topology.owner, self._topology.neighbour)
        if columns.ndim == 2 and len(columns) == self.shape[0]:
            return np.reshape([self @ column for column in columns.T], columns.shape[::-1]).T
        vector = inputs.scalars("x", x, self.shape[0])
        result = np.zeros(len(vector), np.result_type(self._diag, vector))
        if blocks.are_plain(self._diag, vector):
            _multiply(*ends, *values_of(self), vector, result)
        else:
            by_cell = (each.reshape(-1, self.block_size) for each in (vector, result))
            blocks.multiply(*ends, *map(blocks.as_blocks, values_of(self)), *by_cell)
        return result

    def __repr__(self) -> str:
        return f"<LduMatrix: {size_in_words(self)}>"

    def to_scipy(self) -> csr_array[Any]:
        """Copy the matrix to SciPy.

        Returns:
            A CSR array, with repeated faces summed.

        >>> A = LduMatrix([0], [1], diag=[2, 2], upper=[-1])
        >>> A.to_scipy().toarray().tolist()
        [[2.0, -1.0], [-1.0, 2.0]]
        """
        from scipy.sparse import csr_array

        topology, arrays = (A := scalar_form(self)).topology, (A.diag, A.upper, A.lower)
        cells = np.arange(topology.n_cells, dtype=np.int32)
        owner, neighbour = topology.owner.view(np.int32), topology.neighbour.view(np.int32)
        rows = np.concatenate([cells, owner, neighbour])
        columns, entries = np.concatenate([cells, neighbour, owner]), np.concatenate(arrays)
        return csr_array((entries, (rows, columns)), shape=self.shape)

    @classmethod
    def from_scipy(cls, M: Any, *, block_size: int = 1) -> LduMatrix:
        """Copy a matrix from SciPy.

        Duplicates are summed. Explicit zeros stay as faces, so the pattern does not change
        with the values.

        Args:
            M: A square sparse matrix or array, in any format.
            block_size: The unknowns in each cell of the result, whatever the format of `M`.

        Returns:
            An `LduMatrix`, without a `lower` of its own if `M` is exactly symmetric.

        Raises:
            ValueError: `M` is dense, damaged or not square, or `block_size` does not divide it.

        >>> from scipy.sparse import csr_array
        >>> LduMatrix.from_scipy(csr_array([[2, -1], [-1, 2]]))
        <LduMatrix: 2 cells, 1 faces>
        """
        from .sparse import to_faces

        owner, neighbour, diag, upper, lower, epsilon = to_faces(M, block_size)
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
    source: Scalars
    x0: Scalars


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


def as_given(A: MatrixLike) -> LduMatrix:
    """With its blocks and complex values."""
    return A if isinstance(A, LduMatrix) else LduMatrix.from_scipy(A)


def as_real(A: MatrixLike) -> LduMatrix:
    if is_complex(given := as_given(A)):
        raise ValueError("the matrix is complex, but must be real here")
    return given


def as_matrix(A: MatrixLike) -> LduMatrix:
    """A real matrix, with a cell for each unknown."""
    return scalar_form(as_real(A))


def is_complex(A: LduMatrix) -> bool:
    return A._diag.dtype.kind == "c"


def as_complex(A: LduMatrix) -> LduMatrix:
    return on_topology(
        A.topology, A._diag.astype(complex, copy=False), A._upper, A._lower, A._epsilon
    )


def has_lower(A: LduMatrix) -> bool:
    return A._lower is not None


def real_blocks(A: LduMatrix, *, flips: bool = False) -> LduMatrix:
    """The real matrix for a complex one. If it `flips`, that conjugates its products."""
    if not is_complex(A):
        return A
    arrays = [blocks.real_form(each) for each in (A._diag, A._upper, A.lower)]
    for each in arrays if flips else ():
        each[:, 1::2] *= -1
    real = on_topology(A.topology, arrays[0], arrays[1], arrays[2], A._epsilon)
    real._parts = 2
    return real


def real_form(A: LduMatrix) -> LduMatrix:
    """What a solver holds: real blocks that are not too large, or scalars."""
    is_large = A.block_size * (1 + is_complex(A)) > blocks.MAX_BLOCK
    if is_large or is_complex(A):  # while a bad value can be named by its place
        require_finite(A)
    return scalar_form(real_blocks(A)) if is_large else real_blocks(A)


def scalar_form(A: LduMatrix) -> LduMatrix:
    """The same matrix, with a cell for each unknown."""
    if A.block_size == 1:
        return A
    topology = blocks.expanded_topology(A.topology, A.block_size)
    diag, upper, lower = blocks.expanded(A._diag, A._upper, A.lower)
    is_mirrored = not has_lower(A) and np.array_equal(upper, lower)
    scalar = on_topology(topology, diag, upper, None if is_mirrored else lower, A._epsilon)
    scalar._parts = A._parts
    return scalar


def size_in_words(A: LduMatrix) -> str:
    size = A.block_size
    kind = [f"{size}×{size} blocks"] * (size > 1) + ["complex"] * is_complex(A)
    return ", ".join([f"{A.n_cells:,} cells", f"{A.n_faces:,} faces", *kind])


def parts_of(A: LduMatrix) -> int:
    return A._parts


def epsilon_of(A: LduMatrix) -> float:
    """The machine epsilon of the type in which the coefficients were given."""
    return A._epsilon


def values_of(A: LduMatrix) -> tuple[Floats, Floats, Floats]:
    """Read-only, contiguous diag, upper and lower. The last two are one object if shared."""
    diag, upper = (inputs.frozen(np.ascontiguousarray(each)) for each in (A.diag, A.upper))
    return (
        diag,
        upper,
        upper if A.lower is A.upper else inputs.frozen(np.ascontiguousarray(A.lower)),
    )


def require_finite(A: LduMatrix) -> None:
    blocks.require_finite(A.topology, {"diag": A.diag, "upper": A.upper, "lower": A.lower})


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
