"""Whether a matrix is symmetric, to the rounding of its assembly."""

import numpy as np
from numpy.typing import NDArray

from ..runtime.inputs import Floats, Indices, Words, frozen
from ..runtime.jit import Ranged, inline
from ..runtime.lanes import Size, count_of, size_of
from ..runtime.team import Team
from .topology import Coefficients, Topology

_BLOCK = 4096  # faces
_ROUNDINGS, _ASSEMBLY_NOISE = 16, 1e-12  # by which the two sides of a symmetric face may differ


def first_asymmetry(
    topology: Topology,
    coefficients: Coefficients,
    epsilon: float,
    team: Team,
    *,
    has_lower: bool = True,
) -> tuple[int, int] | None:
    """The first row and column, on any rank, whose entries differ by more than rounding."""
    rows, size, n_faces = topology.rows, coefficients.block_size, topology.n_faces
    halo, folded = topology.unknowns(size), np.zeros(n_faces, np.bool_)
    folded[rows.loops] = folded[rows.repeats[:, 0] // 2] = True
    slack, (diag, upper, lower) = max(_ROUNDINGS * epsilon, _ASSEMBLY_NOISE), coefficients
    diagonal = frozen(halo.extend(coefficients.diagonal[:]))
    searches = [(topology.owner, topology.neighbour, upper, lower, folded)] * has_lower
    if size > 1:
        cells = frozen(np.arange(len(diag), dtype=np.uint32))
        searches.append((cells, cells, diag, diag, np.zeros(len(diag), np.bool_)))
    found = None
    for owner, neighbour, above, below, skipped in searches:
        firsts = np.full((-(-len(owner) // _BLOCK), 2), -1)
        arrays = owner, neighbour, diagonal, above.ravel(), below.ravel(), skipped
        team.run(
            _first_asymmetry, len(firsts), size_of(size), *arrays, slack, firsts,
            rows=size * len(owner) // 4,
        )  # fmt: skip
        if len(firsts := firsts[firsts[:, 0] >= 0]):
            found = halo.numbers(firsts[0]).tolist()
            break
    return next(((row, column) for row, column in filter(None, halo.ranks.gather(found))), None)


@inline
def _differ(above: float, below: float, own: float, other: float, slack: float) -> bool:
    """An entry that cancelled to noise is judged against its rows, not against itself."""
    return not abs(above - below) <= slack * max(abs(above), min(abs(own), abs(other)))


@Ranged
def _first_asymmetry(
    first: int, last: int, size: Size, owner: Indices, neighbour: Indices, diag: Floats,
    upper: Floats, lower: Floats, folded: NDArray[np.bool_], slack: float, firsts: Words,
) -> None:  # fmt: skip
    """That of these blocks of faces."""
    k = count_of(size)
    for face in range(first * _BLOCK, min(last * _BLOCK, len(owner))):
        for i in range(k):
            for j in range(k):
                above = upper[np.uint64((face * k + i) * k + j)]
                below = lower[np.uint64((face * k + j) * k + i)]
                if above - below == 0 or folded[face]:
                    continue
                row, column = k * np.int64(owner[face]) + i, k * np.int64(neighbour[face]) + j
                if _differ(above, below, diag[row], diag[column], slack):
                    firsts[first, 0], firsts[first, 1] = row, column
                    return
