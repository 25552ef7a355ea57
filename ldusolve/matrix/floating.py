"""What floats in a matrix: regions of cells, or with blocks, one field of such a region."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from ..runtime.inputs import NOWHERE, Floats, Indices, frozen
from ..runtime.jit import kernel
from ..runtime.ranks import Ranks
from ..runtime.team import Team
from .block_survey import BlockSurvey, survey_blocks
from .components import components_of
from .ldu import epsilon_of
from .modes import floating_modes
from .near_null import near_null_vectors
from .null_vector import SLACK
from .regions import Regions, floating_cells, label_cells, region_sums
from .saddle import constraints_of
from .snapshot import Snapshot
from .survey import CUT
from .topology import Coefficients

Mode = tuple[slice, Indices, int]  # the fields that float together, each cell's region, their count


def floating_regions(snapshot: Snapshot, team: Team) -> Regions | None:
    """Where constants are all that floats, their own search knows more of the rows."""
    constraints = constraints_of(snapshot)
    has_vectors = snapshot.unknowns or constraints is not None
    modes = (
        floating_modes(snapshot, near_null_vectors(snapshot, constraints)) if has_vectors else None
    )
    if modes and len(modes.basis) > 1:
        return modes
    return _floating_constants(snapshot, team) or modes


def _floating_constants(snapshot: Snapshot, team: Team) -> Regions | None:
    """With blocks, a region's rows are an equation that it conserves, or a fixed mixture."""
    survey, topology, size = snapshot.survey, snapshot.topology, snapshot.coefficients.block_size
    if not isinstance(survey, BlockSurvey):
        return floating_cells(snapshot, team)
    if not (modes := _modes(snapshot, survey, team)):
        return None

    (diag, upper, lower), ranks = snapshot.coefficients, topology.halo.ranks
    mirrored = Coefficients(diag, lower, upper)
    column_sums = survey_blocks(topology, mirrored, epsilon_of(snapshot.matrix), team).row_sums
    rows, unknowns = np.full((2, topology.n_cells, size), NOWHERE, np.uint32)
    weights, total = None, 0
    for fields, cells, count in modes:
        floats = cells != NOWHERE
        is_taken = column_sums[floats].any(axis=(0, 2)) | (rows[floats] != NOWHERE).any(axis=0)
        if free := np.flatnonzero(~np.any(ranks.gather(is_taken), axis=0)).tolist():
            equations = slice(free[0], free[0] + 1)
        elif len(modes) == 1 and (mixture := _mixture(column_sums[floats], survey, floats, ranks)):
            equations, weights = slice(None), np.tile(mixture, topology.n_cells)
        else:
            continue
        rows[floats, equations] = unknowns[floats, fields] = total + cells[floats, None]
        total += count
    has_balance, halo = total > 0, snapshot.halo
    for fields, cells, count in () if has_balance else modes:
        unknowns[cells != NOWHERE, fields] = total + cells[cells != NOWHERE, None]
        total += count

    def regions(labels: Indices) -> Regions:
        return Regions(
            labels.ravel(), region_sums(labels.ravel(), None, total, halo), halo, block_size=size
        )

    if not has_balance:
        return replace(regions(unknowns), has_balance=False)
    return replace(regions(rows), weights=weights, unknowns=regions(unknowns))


def _modes(snapshot: Snapshot, survey: BlockSurvey, team: Team) -> list[Mode]:
    """Each field that floats somewhere, or else all of them together."""
    topology, (diag, upper, lower) = snapshot.topology, snapshot.coefficients
    if all(field.any_flags & CUT for field in snapshot.fields):
        joins = frozen(np.asarray(upper.any(axis=(1, 2)) | lower.any(axis=(1, 2)), np.float64))
        components, count = components_of(topology, team, Coefficients(diag, joins, joins))
    else:
        components, count = topology.derived("components", lambda: components_of(topology, team))
    size, modes = len(snapshot.fields), list[Mode]()
    balanced = np.full(count, 2 ** (size + 1) - 1, np.uint32)
    _intersect(components, survey.balanced, balanced)
    bits = np.bitwise_or.reduce(topology.halo.ranks.gather(np.bitwise_or.reduce(balanced)))
    for bit, fields in enumerate([*(slice(f, f + 1) for f in range(size)), slice(None)]):
        if bits >> bit & 1 and not (modes and bit == size):
            cells, count = label_cells(snapshot, components, (balanced >> bit & 1).astype(np.bool_))
            modes += [(fields, cells, count)] * (count > 0)
    return modes


def _mixture(
    column_sums: Floats, survey: BlockSurvey, cells: NDArray[np.bool_], ranks: Ranks
) -> list[float] | None:
    """The weights with which a cell's equations add up to one that these cells conserve."""
    columns, units = column_sums.swapaxes(1, 2), np.max(ranks.gather(survey.most), axis=0)
    units = np.where(units > 0, units, 1)
    scaled = columns.reshape(-1, len(units)) / units
    weights = np.linalg.eigh(ranks.total(scaled.T @ scaled))[1][:, 0] / units
    terms = survey.sizes[cells] @ abs(weights)
    conserves = ranks.all(np.all(abs(columns @ weights) <= SLACK * terms[:, None]))
    return list(weights / weights[np.argmax(abs(weights))]) if conserves else None


@kernel
def _intersect(components: Indices, bits: Indices, common: Indices) -> None:
    for cell in range(len(components)):
        common[components[cell]] &= bits[cell]
