"""Rows in other units than their neighbours', as boundary conditions are often written.

`x = g` or `x₀ − x₁ = 0` beside rows of size `±k/h²` is the same system at any scale. But
restriction adds rows up, so multigrid needs weights that bring each to its column's size and sign.
"""

import math

import numpy as np

from ..runtime.inputs import Floats, Indices, frozen
from ..runtime.jit import Ranged
from .snapshot import Snapshot

_OUTWEIGHS = 3.0  # times its row: a column of finite volumes reaches 1
_MOST = 0.6  # of a row's entries: a cell in a corner has half of them towards the boundary
_USUAL_FACE = 0.25  # of the diagonal
_SWEEPS = 3  # for conditions that refer to other conditions, as in a corner
_WIDEST = 1e100  # of a weight, which keeps it finite

# The rows that a sweep fits, in their order:
_FIXED = 1  # those that only fix their value, so that no row seems heavy beside them
_MISFIT = 2  # those whose entries mostly outweigh their neighbours' diagonals, or oppose their sign
_FAINT = 4  # the others that their column outweighs


def levelling_weights(
    snapshot: Snapshot, *, spares_fixed: bool = False, transposed: bool = False
) -> Floats | None:
    """For each row, or None if all are level. With blocks, within each field. It is collective.

    A cycle that `spares_fixed` rows from its sums needs no weights for those alone. If
    `transposed`, they are for the rows of the snapshot's transpose.
    """
    if snapshot.asymmetry is None:
        return None
    (pattern, sides, _, _), coefficients = snapshot.topology.rows, snapshot.coefficients
    coefficients = coefficients.transposed() if transposed else coefficients
    halo, faces = snapshot.halo, [each.ravel() for each in coefficients[1:]]
    diagonals = frozen(halo.extend(np.asarray(coefficients.diagonal)))

    def swept(weights: Floats, kinds: int) -> Floats | None:
        snapshot.team.run(
            _reweigh, pattern.n_rows, coefficients.block_size, kinds, pattern.offsets,
            pattern.columns, sides, *faces, diagonals, halo.extend(weights),
            new := np.empty_like(weights),
        )  # fmt: skip
        return new if halo.ranks.any(np.any(new != weights)) else None

    weights: Floats = np.ones(halo.n_cells)
    if swept(weights, _MISFIT | _FAINT | _FIXED * (not spares_fixed)) is None:
        return None
    if (new := swept(weights, _FIXED)) is not None:
        weights = new
    is_needed = not spares_fixed
    for kind in _MISFIT, _FAINT:
        for _ in range(_SWEEPS):
            if (new := swept(weights, kind)) is None:
                break
            weights, is_needed = new, True
    return weights if is_needed else None


@Ranged
def _reweigh(
    first: int, last: int, k: int, kinds: int, offsets: Indices, columns: Indices, sides: Indices,
    upper: Floats, lower: Floats, diagonals: Floats, weights: Floats, new: Floats,
) -> None:  # fmt: skip
    for cell in range(first, last):
        for field in range(k):
            row = k * cell + field
            own, sign = weights[row], np.sign(weights[row] * diagonals[row])
            reach = column = agreement = misfit = fitting = 0.0
            is_coupled = False
            for entry in range(offsets[cell], offsets[cell + 1]):
                at, other = k * (k * (sides[entry] >> 1) + field), k * columns[entry] + field
                ours, theirs = upper[at + field], lower[at + field]
                if sides[entry] & 1:
                    ours, theirs = theirs, ours
                for j in range(k):
                    crossing = lower[at + j] if sides[entry] & 1 else upper[at + j]
                    is_coupled |= j != field and crossing != 0
                mirror, diagonal = weights[other] * theirs, weights[other] * diagonals[other]
                reach, column = reach + abs(ours), column + abs(mirror)
                agreement += abs(mirror) * np.sign(sign * diagonal)
                opposes = sign * diagonal < 0 and np.sign(own * ours) * mirror < 0
                if opposes or abs(own * ours) > _OUTWEIGHS * max(abs(diagonal), abs(mirror)) > 0:
                    misfit += abs(ours)
                    fitting += math.copysign(mirror or _USUAL_FACE * diagonal, sign * diagonal)
            size = max(abs(diagonals[row]), reach)
            is_faint = column > _OUTWEIGHS * abs(own) * size > 0
            if is_coupled:  # its own field's entries may merely cancel
                pass
            elif kinds & _FIXED and not reach:
                own = math.copysign(column / size if is_faint else 1.0, agreement or 1.0)
            elif kinds & _MISFIT and misfit > _MOST * reach and fitting:
                own = np.sign(own) * fitting / misfit
            elif kinds & _FAINT and reach and is_faint:
                own = math.copysign(column / size, own)
            new[row] = math.copysign(min(max(abs(own), 1 / _WIDEST), _WIDEST), own)
