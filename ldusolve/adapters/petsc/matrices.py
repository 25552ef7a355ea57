"""What PETSc knows of a matrix: its entries, whether they have changed, and its hints."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from ...matrix.consecutive import Assembly
from ...matrix.distributed import assembled
from ...runtime.inputs import Scalars, Words
from ...runtime.ranks import ALONE, Ranks
from .arrays import blocks_of, is_assembled, rows_of


def ranks_of(comm: Any) -> Ranks:
    if comm.size == 1:
        return ALONE
    from ...runtime.world import world_of

    return world_of(comm.tompi4py())


def state_of(*mats: Any) -> list[object]:
    """It changes with any of their entries."""
    return [(mat.id, mat.stateGet(), *state_of(*blocks_of(mat))) for mat in mats]


def layout_of(*mats: Any) -> list[object]:
    """It changes with their hints."""
    return [
        (
            mat.getSizes(),
            mat.getBlockSize(),
            *(each.id for each in _spaces(mat)),
            *layout_of(*blocks_of(mat)),
        )
        for mat in mats
    ]


def hints_of(*mats: Any) -> dict[str, Any]:
    """For `Solver`, from whichever of them knows. Across ranks, `Reader` takes the block size."""
    vectors = [each for mat in {mat.id: mat for mat in mats}.values() for each in _vectors(mat)]
    nests, size = [mat for mat in mats if mat.getType() == "nest"], block_size_of(*mats)
    return {
        "block_size": size if size > 1 else None,
        "fields": _fields(nests[0]) if nests else None,
        "near_null": np.transpose(vectors) if vectors else None,
    }


def block_size_of(*mats: Any) -> int:
    return 1 if any(map(blocks_of, mats)) else max(1, *(int(mat.getBlockSize()) for mat in mats))


def _spaces(mat: Any) -> list[Any]:
    return [each for each in (mat.getNullSpace(), mat.getNearNullSpace()) if each]


def _diagonal_blocks(mat: Any) -> Iterator[tuple[Any, Words]]:
    """Each, if it is there, with its rows among this rank's."""
    for field, rows in enumerate(mat.getNestISs()[0] if mat.getType() == "nest" else ()):
        yield mat.getNestSubMatrix(field, field), rows.getIndices() - mat.getOwnershipRange()[0]


def _vectors(mat: Any) -> Iterator[Scalars]:
    n = mat.getLocalSize()[0]
    for space in _spaces(mat):
        yield from [np.ones(n)] * space.hasConstant()
        yield from (each.array_r.copy() for each in space.getVecs())
    for block, rows in _diagonal_blocks(mat):
        for part in _vectors(block) if block else ():
            (vector := np.zeros(n, part.dtype))[rows] = part
            yield vector


def _fields(nest: Any) -> Words:
    """The components of a block's vector are fields of their own."""
    labels, count = np.zeros(nest.getLocalSize()[0], np.int64), 0
    for block, rows in _diagonal_blocks(nest):
        size = block_size_of(block) if block else 1
        labels[rows], count = count + np.arange(len(rows)) % size, count + size
    return labels


class Reader:
    """It serves the matrices of one role, on one communicator."""

    def __init__(self, comm: Any, size: int) -> None:
        self._comm, self._assembly = comm, Assembly(ranks_of(comm), size)

    @contextmanager
    def read(self, mat: Any) -> Iterator[Any]:
        """As a matrix for `Solver`, which lasts for this block. It is collective."""
        if not is_assembled(mat):
            raise ValueError(
                f"ldusolve needs a matrix's entries, but one of type {mat.getType()!r} has none."
                " Pass an assembled matrix like it as Pmat"
            )
        if len(set(mat.getSize())) > 1 or len(set(mat.getLocalSize())) > 1:
            raise ValueError(f"A must be square on every rank, but has the sizes {mat.getSizes()}")
        ranks_of(self._comm).largest()  # before PETSc's own messages, which hear of no failure
        with rows_of(mat) as (square, outer):
            yield (
                square
                if self._comm.size == 1
                else assembled(*self._assembly(square, outer), self._comm.tompi4py())
            )
