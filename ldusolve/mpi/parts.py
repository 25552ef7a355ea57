"""Divides a whole system among the ranks, for those who start from a file."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..matrix.distributed import DistributedMatrix, Interface
from ..matrix.ldu import LduMatrix, System, as_given, epsilon_of, has_lower, on_topology
from ..matrix.pattern import group
from ..matrix.topology import Topology
from ..runtime import inputs
from ..runtime.inputs import Indices, Scalars
from .metis import homes_of

if TYPE_CHECKING:
    from mpi4py import MPI

# A rank's cells, its local matrix's five arrays, and its interfaces.
Piece: TypeAlias = tuple[Indices, tuple[Any, ...], list[Interface]]


@dataclass(frozen=True, eq=False)
class Part:
    """One rank's share of a system. `partition` makes one.

    Attributes:
        matrix: Its `DistributedMatrix`.
        source: Its part of the right-hand side.
        x0: Its part of the guess.
        cells: Its cells' numbers in the whole system.

    >>> import ldusolve as ldu
    >>> part = ldu.mpi.partition(ldu.gallery.poisson(4))
    >>> len(part.cells) == len(part.source)
    True
    """

    matrix: DistributedMatrix
    source: Scalars
    x0: Scalars
    cells: NDArray[np.int32]

    def gather(self, x: ArrayLike) -> Scalars | None:
        """Join the ranks' parts of a vector. This is collective.

        Args:
            x: This rank's part.

        Returns:
            On rank 0 the whole vector, in the whole system's order. None on the others.

        Raises:
            ValueError: On every rank, if one's `x` has the wrong length.

        >>> import ldusolve as ldu
        >>> part = ldu.mpi.partition(ldu.gallery.poisson(4))
        >>> x = part.gather(part.x0)
        >>> x is None or len(x) == 64
        True
        """
        world, whole = self.matrix._ranks, None
        with world.together():
            size = self.matrix.local.block_size
            by_cell = inputs.scalars("x", x, size * len(self.cells)).reshape(-1, size)
            parts = world.collect((self.cells, by_cell))
            if parts:
                cells, values = map(np.concatenate, zip(*parts, strict=True))
                whole = np.empty(values.size, values.dtype)
                whole.reshape(-1, size)[cells] = values
        return whole


def partition(system: System | None, comm: MPI.Intracomm | None = None) -> Part:
    """Divide rank 0's system with METIS, and send each rank its part. This is collective.

    Args:
        system: On rank 0, a `System`. The others may pass None.
        comm: An mpi4py communicator, which must outlive the result. By default, the world.

    Returns:
        This rank's `Part`.

    Raises:
        ValueError: On every rank, if the system is bad.
        BackendError: MPI or pymetis is not available.

    >>> import ldusolve as ldu
    >>> part = ldu.mpi.partition(ldu.gallery.poisson(4))
    >>> ldu.solve(part.matrix, part.source, part.x0).success
    True
    """
    from ..runtime.world import world_of

    world, shares = world_of(comm), []
    with world.together():
        if world.rank == 0:
            if not isinstance(system, tuple) or len(system) != 3:
                raise ValueError(f"rank 0 must pass a System, not {type(system).__name__}")
            A = as_given(system[0])
            b = inputs.scalars("source", system[1], A.shape[0])
            x0 = inputs.scalars("x0", np.zeros(len(b)) if system[2] is None else system[2], len(b))
            for piece in split(A, homes_of(A, world.size), world.size):
                own = [each.reshape(-1, A.block_size)[piece[0]].ravel() for each in (b, x0)]
                shares.append((piece, epsilon_of(A), own))
        piece, epsilon, (source, guess) = world.deal(shares)
        return Part(assemble(piece, epsilon, comm), source, guess, piece[0].view(np.int32))


def assemble(piece: Piece, epsilon: float, comm: MPI.Intracomm | None) -> DistributedMatrix:
    cells, (owner, neighbour, diag, upper, lower), interfaces = piece
    local = on_topology(Topology(owner, neighbour, len(cells)), diag, upper, lower, epsilon)
    return DistributedMatrix(local, interfaces, comm)


def split(A: LduMatrix, homes: Indices, n_parts: int) -> Iterator[Piece]:
    """Each rank's piece, given the rank of each cell. Cells and faces keep their order."""
    offsets, cells = group(homes, n_parts)
    numbers = np.empty(A.n_cells, np.uint32)
    numbers[cells] = np.arange(A.n_cells) - offsets[homes[cells]]
    ends = np.column_stack([A.owner, A.neighbour])
    is_cut = homes[A.owner] != homes[A.neighbour]
    face_offsets, faces = group(np.where(is_cut, np.uint32(n_parts), homes[A.owner]), n_parts)

    # A cut face has two sides, each with its cell, its rank, the other's rank, and its entry.
    sides = ends[is_cut]
    side_cells, here, there = numbers[sides].ravel(), homes[sides].ravel(), homes[sides[:, ::-1]]
    entries = np.stack([A.upper[is_cut], A.lower[is_cut]], 1).reshape(-1, *A.upper.shape[1:])
    side_offsets, by_rank = group(here, n_parts)

    for rank in range(n_parts):
        own = cells[offsets[rank] : offsets[rank + 1]]
        inner = faces[face_offsets[rank] : face_offsets[rank + 1]]
        lower = A.lower[inner] if has_lower(A) else None
        outer = by_rank[side_offsets[rank] : side_offsets[rank + 1]]
        others = there.ravel()[outer]
        interfaces = [
            Interface(int(other), side_cells[facing], entries[facing])
            for other in np.unique(others)
            for facing in [outer[others == other]]
        ]
        yield own, (*numbers[ends[inner].T], A.diag[own], A.upper[inner], lower), interfaces
