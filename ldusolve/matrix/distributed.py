"""A matrix whose rows are divided among ranks, and its assembly into one rank's part."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..runtime import inputs
from ..runtime.inputs import Floats, Indices, Scalars
from ..runtime.ranks import ALONE, Ranks
from . import blocks
from .halo import Halo, cut, number_ghosts
from .ldu import (
    LduMatrix,
    MatrixLike,
    as_complex,
    as_given,
    epsilon_of,
    is_complex,
    on_topology,
    real_blocks,
    real_form,
    require_finite,
)
from .topology import Topology

if TYPE_CHECKING:
    from mpi4py import MPI

_MIRRORED = 1e-9  # two ranks compute a face's sides apart, so equal ones may differ this much


class Interface(NamedTuple):
    """Faces between this rank and another, in the same order on both.

    Attributes:
        rank: The rank on the other side.
        cells: For each face, this rank's cell.
        coefficients: For each face, the entry in that cell's row and the other cell's column,
            or the block. That is minus OpenFOAM's `interfaceBouCoeffs`.

    >>> Interface(1, cells=[0, 4], coefficients=[-1.0, -1.0]).rank
    1
    """

    rank: int
    cells: ArrayLike
    coefficients: ArrayLike


class DistributedMatrix:
    """One rank's rows of a matrix, for `Solver` and `solve`.

    Making one is collective, and so is all that is done with it. `A @ x` takes and gives this
    rank's part of a vector. Coefficients are shared with the caller, as in `LduMatrix`. If any
    rank's are complex, all are.

    Args:
        local: The matrix among this rank's cells. Its diagonal includes the interfaces' share.
        interfaces: Its `Interface`s. Several with one rank pair up in the order of their listing.
        comm: An mpi4py communicator, which must outlive the result. By default, the world.

    Raises:
        ValueError: On every rank, if one's interfaces are bad or do not match its neighbours'.
        BackendError: MPI is not available.

    >>> import ldusolve as ldu
    >>> from mpi4py import MPI
    >>> rank, size = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
    >>> ends = [Interface(rank - 1, [0], [-1.0]), Interface(rank + 1, [9], [-1.0])]
    >>> line = ldu.gallery.poisson((10,)).matrix
    >>> A = DistributedMatrix(line, [end for end in ends if 0 <= end.rank < size])
    >>> ldu.solve(A, [1] * 10).success
    True
    """

    def __init__(
        self,
        local: MatrixLike,
        interfaces: Iterable[Interface],
        comm: MPI.Intracomm | None = None,
    ) -> None:
        from ..runtime.world import world_of

        self._ranks = ranks = world_of(comm)
        self._comm = comm
        with ranks.together():
            local = as_given(local)
            given = [interfaces] if isinstance(interfaces, Interface) else list(interfaces)
            parts = (each.coefficients for each in given if isinstance(each, Interface))
            own = is_complex(local) or any(map(np.iscomplexobj, parts))
            self._local = local = as_complex(local) if ranks.any(own) else local
            checked = [_checked(index, each, local, ranks) for index, each in enumerate(given)]
            self._interfaces = tuple(checked)
            epsilons = (inputs.rounding_of(np.asarray(each[2])) for each in given)
            size, epsilon = local.block_size, max([epsilon_of(local), *epsilons])
            self._epsilon, most, least = ranks.largest(epsilon, size, -size)
            if most != -least:
                raise ValueError(f"the ranks' block sizes differ, from {-least:.0f} to {most:.0f}")

            # The last border on this mesh serves again, if all ranks have that very one.
            last: list[_Border] = local.topology.derived(("border", ranks), list)
            serial = last[0].serial if last and last[0].has(self._interfaces) else -1
            newest, oldest, following = ranks.largest(serial, -serial, ranks.serial + 1)
            ranks.serial = int(following)
            if not 0 <= newest == -oldest:
                _require_partners(self._interfaces, ranks)
                last[:] = [_Border(local.topology, self._interfaces, ranks, ranks.serial)]
            self._border = last[0]

    @classmethod
    def from_scipy(cls, rows: Any, comm: MPI.Intracomm | None = None) -> DistributedMatrix:
        """Copy this rank's rows from SciPy. This is collective.

        Args:
            rows: A sparse matrix with this rank's consecutive rows, and all columns. The ranks'
                rows follow each other in their order. A rank may have none.
            comm: An mpi4py communicator, which must outlive the result. By default, the world.

        Returns:
            A scalar `DistributedMatrix`. An entry whose mirror is missing gets a zero there.

        Raises:
            ValueError: On every rank, if one's rows are damaged, not finite, or do not fit.
            BackendError: MPI is not available.

        >>> import ldusolve as ldu
        >>> from mpi4py import MPI
        >>> rank, size = MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size
        >>> whole = ldu.gallery.poisson((10 * size,)).matrix.to_scipy()
        >>> A = DistributedMatrix.from_scipy(whole[10 * rank : 10 * rank + 10])
        >>> ldu.solve(A, [1] * 10).success
        True
        """
        from ..runtime.world import world_of
        from .consecutive import Assembly, parted

        with (ranks := world_of(comm)).together():
            return assembled(*Assembly(ranks)(*parted(rows, ranks)), comm)

    def _outer(self) -> Floats:
        """The interfaces' coefficients, rank by rank."""
        return _by_rank(self._interfaces, "coefficients", self._local.diag[:0])

    @property
    def local(self) -> LduMatrix:
        """The matrix among this rank's cells."""
        return self._local

    @property
    def interfaces(self) -> tuple[Interface, ...]:
        """This rank's interfaces, in the order in which they were given."""
        return self._interfaces

    def __matmul__(self, x: ArrayLike) -> Scalars:
        """This rank's part of the product, from its part of `x`."""
        with self._ranks.together():
            x, border = inputs.scalars("x", x, self._local.shape[0]), self._border
            x = x.astype(complex) if self._ranks.any(x.dtype.kind == "c") else x
            size, product = self._local.block_size, self._local @ x
            across = border.topology.halo.extend(x.reshape(-1, size))[border.ghosts]
            terms = np.einsum("fij,fj->fi", blocks.as_blocks(self._outer()), across)
            np.add.at(product.reshape(-1, size), border.cells, terms)
            return product

    def __repr__(self) -> str:
        total = self._border.topology.halo.total
        return (
            f"<DistributedMatrix: {self._local.n_cells:,} of {total:,} cells, on rank"
            f" {self._ranks.rank} of {self._ranks.size}>"
        )


def assembled(
    local: LduMatrix, border: Iterable[tuple[int, Any, Any]], comm: MPI.Intracomm | None
) -> DistributedMatrix:
    return DistributedMatrix(local, map(Interface._make, border), comm)


def regrouped(A: DistributedMatrix, size: int) -> DistributedMatrix:
    """The same matrix, with that many unknowns in each cell. It is collective."""
    from scipy.sparse import csr_array

    from .consecutive import Assembly

    border, k, halo = A._border, A.local.block_size, A._border.topology.halo
    rows, columns = np.indices((k, k))
    ends = k * halo.numbers(border.ghosts)[:, None, None] + columns
    places = (k * border.cells.astype(np.int64)[:, None, None] + rows).ravel(), ends.ravel()
    outer = csr_array((A._outer().ravel(), places), shape=(A.local.shape[0], k * halo.total))
    B = assembled(*Assembly(A._ranks, size)(A.local.to_scipy(), outer), A._comm)
    B._epsilon = A._epsilon
    return B


def ranks_of(A: object) -> Ranks:
    return A._ranks if isinstance(A, DistributedMatrix) else ALONE


class Unjoined(NamedTuple):
    """One rank's present coefficients, with those of the faces that lead to ghosts kept apart."""

    topology: Topology  # of all faces, which has those last
    local: LduMatrix
    outer: list[Floats]  # their upper coefficients, and their lower ones unless all are symmetric
    epsilon: float

    def joined(self) -> LduMatrix:
        inner = self.local.upper, self.local.lower
        sides = [np.concatenate(pair) for pair in zip(inner, self.outer, strict=False)]
        A = on_topology(self.topology, self.local.diag, sides[0], sides[-1], self.epsilon)
        A._parts = self.local._parts
        return A


def unjoined(A: DistributedMatrix) -> Unjoined:
    local, border, ours = A._local, A._border, A._outer()
    for index, interface in enumerate(() if np.isfinite(ours).all() else A._interfaces):
        inputs.require_finite(f"interfaces[{index}].coefficients", np.asarray(interface[2]))
    theirs = border.swap(ours)
    if is_complex(local):
        require_finite(local)
        ours, theirs = blocks.real_form(ours), blocks.real_form(theirs)
        local = real_blocks(local)
    is_mirrored = local.lower is local.upper and np.all(
        abs(ours - theirs) <= _MIRRORED * abs(theirs)
    )
    sides = [ours] if A._ranks.all(is_mirrored) else [ours, theirs]
    return Unjoined(border.topology, local, [side[border.order] for side in sides], A._epsilon)


def part_of(A: LduMatrix | DistributedMatrix) -> LduMatrix:
    """This rank's present coefficients in real form, with interfaces' faces leading to ghosts."""
    return real_form(unjoined(A).joined() if isinstance(A, DistributedMatrix) else A)


class _Border:
    """All interfaces' faces, rank by rank, and the topology that has them after the local ones."""

    def __init__(
        self, local: Topology, interfaces: tuple[Interface, ...], ranks: Ranks, serial: int
    ) -> None:
        self._ranks, self._lengths, self.serial = ranks, _lengths(interfaces), serial
        self.cells = _by_rank(interfaces, "cells", np.empty(0, np.uint32))
        self.ghosts = self.swap(self.cells)
        ours, theirs = cut(self.cells, self._lengths), cut(self.ghosts, self._lengths)
        links = number_ghosts(ours, theirs, local.n_cells)
        self.order = np.lexsort((self.cells, self.ghosts))  # in which rows need no sorting
        self.topology = Topology(
            np.concatenate([local.owner, self.cells[self.order]]),
            np.concatenate([local.neighbour, self.ghosts[self.order]]),
            Halo(local.n_cells, ranks, links),
        )

    def has(self, interfaces: tuple[Interface, ...]) -> bool:
        cells = _by_rank(interfaces, "cells", np.empty(0, np.uint32))
        return self._lengths == _lengths(interfaces) and np.array_equal(self.cells, cells)

    def swap(self, ours: NDArray[Any]) -> NDArray[Any]:
        """For a value on this side of each face, the one on its other side."""
        theirs = np.empty_like(ours)
        self._ranks.exchange(cut(ours, self._lengths), cut(theirs, self._lengths))
        return theirs


def _checked(index: int, interface: object, local: LduMatrix, ranks: Ranks) -> Interface:
    name = f"interfaces[{index}]"
    if not isinstance(interface, Interface):
        raise ValueError(f"{name} must be an Interface, not {type(interface).__name__}")
    inputs.require_count(f"{name}.rank", interface.rank)
    if interface.rank >= ranks.size:
        raise ValueError(f"{name}.rank is {interface.rank}, but there are only {ranks.size} ranks")
    if interface.rank == ranks.rank:
        raise ValueError(f"{name}.rank is this rank itself: give such faces to the local matrix")
    cells: Indices = inputs.indices(f"{name}.cells", interface.cells, local.n_cells)
    coefficients = blocks.shared(
        f"{name}.coefficients",
        interface.coefficients,
        len(cells),
        local.block_size,
        local.diag.dtype.type,
    )
    return Interface(int(interface.rank), inputs.frozen(cells.view(np.int32)), coefficients)


def _by_rank(interfaces: tuple[Interface, ...], field: str, empty: NDArray[Any]) -> NDArray[Any]:
    parts = [getattr(each, field) for each in sorted(interfaces, key=lambda each: each.rank)]
    return np.concatenate([empty, *parts], dtype=empty.dtype, casting="unsafe")


def _lengths(interfaces: tuple[Interface, ...]) -> dict[int, int]:
    lengths = Counter[int]()
    for interface in interfaces:
        lengths[interface.rank] += np.size(interface.cells)
    return {rank: length for rank, length in sorted(lengths.items()) if length}


def _require_partners(interfaces: tuple[Interface, ...], ranks: Ranks) -> None:
    sizes: dict[int, list[int]] = {}
    for rank, cells, _ in interfaces:
        if np.size(cells):
            sizes.setdefault(rank, []).append(np.size(cells))
    everyone = ranks.gather(sizes)
    for rank, listed in enumerate(everyone):
        for other, own in listed.items():
            if own != (theirs := everyone[other].get(rank, [])):
                raise ValueError(
                    f"rank {rank} has interfaces of {own} faces with rank {other}, but rank {other}"
                    f" has {theirs or 'none'} with rank {rank}"
                )
