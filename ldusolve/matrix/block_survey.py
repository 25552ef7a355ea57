"""One pass over a matrix with blocks, and the scalar operator of each of its fields.

With each cell's rows multiplied by the inverse of its diagonal block, `Â = D⁻¹A` does not depend on
the order or the units of a cell's equations. The entries `Â[f, f]` between one field's unknowns do
not depend on the fields' units either. They make a scalar matrix with a unit diagonal, which shows
how dominant and how stiff that field is.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..runtime.inputs import EPSILON, Floats, Indices, frozen
from ..runtime.jit import Ranged
from ..runtime.lanes import (
    Size,
    beside,
    count_of,
    flipped,
    larger,
    load_block,
    load_cell,
    magnitude,
    pick,
    size_of,
    store,
    times,
    total,
    where,
)
from ..runtime.small import invert
from ..runtime.team import Team
from .pattern import sample_of
from .penalty import PENALTY_RATIO
from .survey import NEGATIVE, POSITIVE, UNUSABLE, ZERO_DIAGONAL
from .topology import Coefficients, Topology

_SPAN = 256  # cells
_SAMPLES = 128  # cells
_SINGULAR = 1 / (64 * EPSILON)  # a block's condition, in its best scaling, at which it is noise
_LEAST, _MOST, _MOST_HUGE, _REACH = range(4)


class BlockSurvey(NamedTuple):
    """A row is an unknown's. The arrays are by cell, and the rest by a row's place in its cell."""

    row_sums: Floats  # of the blocks, with exactly 0 where they vanish to rounding
    flags: NDArray[np.uint8]  # those of any of its rows. ZERO_DIAGONAL marks a singular block
    balanced: Indices  # a bit for each field whose constant A annihilates here, and one for all
    sizes: Floats  # of each row: the larger of its diagonal and its other magnitudes
    inverses: Floats  # of the diagonal blocks, transposed
    log_masses: Floats  # log₂|det D| / k
    least: Floats  # of the sizes, without diagonals that dwarf their rows
    most: Floats
    most_huge: Floats
    reach: Floats  # the largest row sum of |D⁻¹||A|, less the 1 that it must have


def survey_blocks(
    topology: Topology, coefficients: Coefficients, epsilon: float, team: Team
) -> BlockSurvey:
    (pattern, sides, _, _), (n, k, _) = topology.rows_by(team), coefficients.diag.shape
    spans = np.empty((-(-n // _SPAN), 4, k))
    arrays: tuple[Any, ...] = (
        np.empty((n, k, k)), np.empty(n, np.uint8), np.empty(n, np.uint32), np.empty((n, k)),
        np.empty((n, k, k)), np.empty(n),
    )  # fmt: skip
    team.run(
        _survey, len(spans), size_of(k), pattern.offsets, sides, *map(np.ravel, coefficients),
        epsilon, *(each.ravel() for each in arrays), spans, rows=k * n,
    )  # fmt: skip
    least = spans[:, _LEAST].min(axis=0, initial=np.inf)
    return BlockSurvey._make([*arrays, least, *spans[:, _MOST:].max(axis=0, initial=0)])


def slowest_rates(survey: BlockSurvey) -> Floats:
    """For a sample of cells, the least eigenvalue in size of `D⁻¹ ΣA`: their row sum, in effect.

    It sees a mixture of fields that is weak where each alone is dominant, as with a fast reaction.
    """
    cells = sample_of(len(survey.flags), _SAMPLES)
    sums = np.nan_to_num(survey.inverses[cells].swapaxes(1, 2) @ survey.row_sums[cells])
    return np.asarray(abs(np.linalg.eigvals(sums)).min(axis=1))


def field_operators(
    topology: Topology, coefficients: Coefficients, survey: BlockSurvey, team: Team
) -> list[Coefficients]:
    """It is collective."""
    size, inverses = coefficients.block_size, topology.halo.extend(survey.inverses)
    shares = np.empty((2, size, topology.n_faces))
    team.run(
        _take_shares, topology.n_faces, size_of(size), topology.owner, topology.neighbour,
        inverses.ravel(), coefficients.upper.ravel(), coefficients.lower.ravel(), *shares,
    )  # fmt: skip
    ones = frozen(np.ones(topology.n_cells))
    return [Coefficients(ones, *shares[:, field]) for field in range(size)]


@Ranged
def _take_shares(
    first: int, last: int, size: Size, owner: Indices, neighbour: Indices, inverses: Floats,
    upper: Floats, lower: Floats, above: Floats, below: Floats,
) -> None:  # fmt: skip
    k = count_of(size)
    for face in range(np.uint64(first), np.uint64(last)):
        at, ours, theirs = k * k * np.int64(face), k * k * owner[face], k * k * neighbour[face]
        own = other = beside(load_cell(size, upper, at), 0)
        for g in range(0, k * k, k):
            own += load_cell(size, inverses, ours + g) * load_cell(size, upper, at + g)
            other += load_cell(size, inverses, theirs + g) * load_cell(size, lower, at + g)
        for field in range(k):
            above[field, face], below[field, face] = pick(own, field), pick(other, field)


@Ranged
def _survey(
    first: int, last: int, size: Size, offsets: Indices, sides: Indices, diag: Floats,
    upper: Floats, lower: Floats, epsilon: float, row_sums: Floats, flags: NDArray[np.uint8],
    balanced: Indices, sizes: Floats, inverses: Floats, log_masses: Floats, spans: Floats,
) -> None:  # fmt: skip
    k = count_of(size)
    work, others, wholes = np.empty(k * k), np.empty(k * k), np.empty(k)
    for span in range(first, last):
        for r in range(k):
            spans[span, _LEAST, r] = np.inf
            spans[span, _MOST, r] = spans[span, _MOST_HUGE, r] = spans[span, _REACH, r] = 0
        for cell in range(span * _SPAN, min((span + 1) * _SPAN, len(flags))):
            at, start, end = k * k * cell, offsets[cell], offsets[cell + 1]
            sums = own = load_block(size, diag, at)
            zero = magnitudes = beside(own, 0)
            for entry in range(start, end):
                place = k * k * (sides[entry] >> 1)
                if sides[entry] & 1:
                    block = load_block(size, lower, place)
                else:
                    block = load_block(size, upper, place)
                sums, magnitudes = sums + block, magnitudes + magnitude(block)
            # The rounding of the caller's sums and of ours, as for a scalar row.
            length = np.float64(np.uint32(end - start))
            rounding = epsilon * (1 + math.sqrt(length)) / 2 + EPSILON * (2 + length / 4)
            noise = beside(own, rounding) * (magnitudes + magnitude(own))
            store(row_sums, at, where(larger(magnitude(sums) - noise, zero), sums, zero))
            store(others, 0, magnitudes)

            store(work, 0, flipped(own))
            log_masses[cell] = invert(size, work, inverses, at, wholes) / k

            flag, has_level, columns = 0, True, beside(load_cell(size, work, 0), 0)
            condition = columns
            for r in range(k):
                row, diagonal = at + k * r, diag[np.uint64(at + k * r + r)]
                sums_of_row, own_row = load_cell(size, row_sums, row), load_cell(size, diag, row)
                store(work, 0, magnitude(own_row))
                work[r] = 0
                reach = total(load_cell(size, work, 0) + load_cell(size, others, k * r))
                wholes[r], columns = abs(diagonal) + reach, columns + magnitude(sums_of_row)
                condition += magnitude(own_row * load_cell(size, inverses, row))
                has_level &= abs(total(sums_of_row)) <= k * rounding * wholes[r]
                flag |= POSITIVE if diagonal > 0 else NEGATIVE if diagonal else POSITIVE | NEGATIVE
                flag |= UNUSABLE * (not 0 < wholes[r] < np.inf)
                sizes[k * cell + r] = largest = max(abs(diagonal), reach)
                if abs(diagonal) > PENALTY_RATIO * reach:
                    spans[span, _MOST_HUGE, r] = max(spans[span, _MOST_HUGE, r], largest)
                else:
                    spans[span, _LEAST, r] = min(spans[span, _LEAST, r], largest)
                    spans[span, _MOST, r] = max(spans[span, _MOST, r], largest)

            bits = int(has_level) << k
            if log_masses[cell] > -np.inf and total(condition) < _SINGULAR:
                store(work, 0, magnitude(load_block(size, inverses, at)))
                reaches = times(work, 0, load_cell(size, wholes, 0))
                for r in range(k):
                    spans[span, _REACH, r] = max(spans[span, _REACH, r], pick(reaches, r) - 1)
            else:
                flag, log_masses[cell] = flag | ZERO_DIAGONAL, 0
                store(inverses, at, zero)
            for r in range(k):
                bits |= int(pick(columns, r) == 0) << r
            flags[cell], balanced[cell] = flag, bits
