"""Coefficients that are k×k blocks, or complex, and the real or scalar ones that they stand for.

A cell's unknowns lie together. A complex value is two of them, so `z` acts as the real block
`[[Re z, −Im z], [Im z, Re z]]`, and a complex vector's memory is its own real form.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..runtime import inputs
from ..runtime.inputs import Floats, Indices, Scalars, frozen
from ..runtime.jit import Ranged, kernel
from ..runtime.lanes import Size, count_of, flipped, load_block, size_of, store
from ..runtime.team import Team
from .topology import Topology

MAX_BLOCK = 16  # real unknowns in a cell, whose kernels keep them in registers


def are_plain(*arrays: NDArray[Any]) -> bool:
    """Real, and without blocks."""
    return all(array.ndim < 3 and array.dtype.kind != "c" for array in arrays)


def block_size_of(diag: NDArray[Any]) -> int:
    if diag.ndim == 3 and not diag.shape[1] == diag.shape[2] > 0:
        raise ValueError(f"diag must hold square blocks, but has shape {diag.shape}")
    return int(diag.shape[1]) if diag.ndim == 3 else 1


def shared(name: str, values: ArrayLike, count: int, size: int, dtype: type[np.number]) -> Scalars:
    """The caller's own array if it is contiguous and of that type, and else a read-only copy."""
    given = inputs.numbers(name, values)
    if not np.can_cast(given.dtype, dtype, "same_kind"):
        raise ValueError(f"{name} is complex, but must be real")
    if size == 1:
        given = inputs.vector(name, given[:, 0] if given.shape[1:] == (1, 1) else given, count)
    elif given.shape != (shape := (count, size, size)) and (count or given.size):
        raise ValueError(
            f"{name} has shape {given.shape}, but must have shape {shape}: a block like those of"
            f" diag for each {'cell' if name == 'diag' else 'face'}"
        )
    elif not count:
        given = given.reshape(shape)
    array = inputs.contiguous(given, dtype)
    return array if array is given and isinstance(values, np.ndarray) else frozen(array)


def as_blocks(array: Scalars) -> Scalars:
    return array if array.ndim == 3 else array[:, None, None]


def transposed(array: Scalars) -> Scalars:
    """Each block."""
    return array.transpose(0, 2, 1) if array.ndim == 3 else array


def transpose_into(team: Team, out: Floats, array: Floats) -> None:
    team.run(_transpose, len(array), size_of(array.shape[1]), array.ravel(), out.ravel())


@Ranged
def _transpose(first: int, last: int, size: Size, array: Floats, out: Floats) -> None:
    area = count_of(size) * count_of(size)
    for at in range(area * first, area * last, area):
        store(out, at, flipped(load_block(size, array, at)))


def real_form(array: Scalars) -> Scalars:
    """Real blocks, twice as large if these are complex."""
    blocks = as_blocks(array)
    if blocks.dtype.kind != "c":
        return blocks
    count, size = blocks.shape[:2]
    real = np.empty((count, size, 2, size), np.complex128)  # a real row is two values in turn
    np.conjugate(blocks, out=real[:, :, 0])
    real[:, :, 1].real, real[:, :, 1].imag = blocks.imag, blocks.real
    return real.view(np.float64).reshape(count, 2 * size, 2 * size)


def expanded_topology(cells: Topology, size: int) -> Topology:
    """A face for each pair of a cell's unknowns, and then one for each entry of an upper block."""
    if size == 1:
        return cells

    def expand() -> Topology:
        inputs.require_size(size**2 * (cells.n_cells + 2 * cells.n_faces))
        firsts = size * np.arange(cells.n_cells + cells.halo.n_ghosts, dtype=np.int32)
        within = np.array(np.triu_indices(size, 1), np.int32)
        across = np.indices((size, size), np.int32).reshape(2, -1)
        owner, neighbour = (
            np.append(firsts[: cells.n_cells, None] + own, firsts[ends, None] + other)
            for ends, own, other in zip((cells.owner, cells.neighbour), within, across, strict=True)
        )
        return Topology(owner, neighbour, cells.unknowns(size))

    return cells.derived(("expanded", size), expand)


def expanded(diag: Scalars, upper: Scalars, lower: Scalars) -> tuple[Scalars, Scalars, Scalars]:
    """Blocks as the diagonal, `upper` and `lower` of that topology."""
    rows, columns = np.triu_indices(diag.shape[1], 1)
    return (
        np.diagonal(diag, axis1=1, axis2=2).ravel(),
        np.append(diag[:, rows, columns], upper),
        np.append(diag[:, columns, rows], transposed(lower)),
    )


def require_finite(topology: Topology, arrays: dict[str, Scalars]) -> None:
    cells, faces = range(topology.n_cells), (topology.owner, topology.neighbour)
    ends: dict[str, Any] = {"diag": (cells, cells), "upper": faces, "lower": faces[::-1]}
    for name, values in arrays.items():
        if not (finite := np.isfinite(values)).all():
            place = np.unravel_index(np.argmin(finite), finite.shape)
            row, column = (each[place[0]] for each in ends[name])
            where = f"row {row}" if values.ndim == 1 else f"cell {row}"
            where += f", column {column}" * bool(values.ndim == 1 and column < len(cells))
            raise ValueError(
                f"non-finite {name}[{', '.join(map(str, place))}] = {values[place]}, in {where}"
            )


@kernel
def multiply(
    owner: Indices, neighbour: Indices, diag: Scalars, upper: Scalars, lower: Scalars, x: Scalars,
    out: Scalars,
) -> None:  # fmt: skip
    """`x` and `out`, which starts at zero, have a row for each cell."""
    size = x.shape[1]
    for cell in range(len(x)):
        for i in range(size):
            for j in range(size):
                out[cell, i] += diag[cell, i, j] * x[cell, j]
    for face in range(len(owner)):
        ours, theirs = owner[face], neighbour[face]
        for i in range(size):
            for j in range(size):
                out[ours, i] += upper[face, i, j] * x[theirs, j]
                out[theirs, i] += lower[face, i, j] * x[ours, j]
