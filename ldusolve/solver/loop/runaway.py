"""Finds a field that has grown along a null vector, which the other fields' rows would hide."""

import numpy as np

from ...matrix.ldu import LduMatrix
from ...matrix.snapshot import Regularity
from ...runtime.inputs import EPSILON, Floats
from ..solution import Status
from ..system.assembled import AssembledEquation
from .refinement import Refinement
from .stopping import HIDDEN_SHARE

# It reads the matrix back. Growth takes a long solve or a failed rung, or ends in round-off.
_LONG, _SMALL = 60, 2000  # iterations, and unknowns for which it costs nothing


def runaway_field(refinement: Refinement, status: Status, x0: Floats | None) -> int | None:
    """For a solve that would succeed. It is collective."""
    equation, regularity = refinement.equation, refinement.test.regularity
    is_suspect = (
        status is Status.ROUNDOFF
        or refinement.iterations > _LONG
        or refinement.strategy.ladder.height > 0
        or equation.halo.total < _SMALL
    )
    is_judged = regularity is not Regularity.REGULAR and not refinement.test.criteria.plain
    if not (equation.matrix.block_size > 1 and refinement.iterations and is_suspect and is_judged):
        return None
    if not isinstance(equation, AssembledEquation):
        return None
    A, x = equation.matrix.read(), equation.engine.read(equation.x) / equation.scaling.of_x
    fields, guesses = (
        each.reshape(-1, A.block_size).T for each in (x, 0 * x if x0 is None else x0)
    )
    for field, (values, guess) in enumerate(zip(fields, guesses, strict=True)):
        now, before = equation.halo.ranks.largest(
            *(abs(each).max(initial=0) for each in (values, guess))
        )
        if now > 2 * before and _is_annihilated(A, field, values):
            return field
    return None


def _is_annihilated(A: LduMatrix, field: int, values: Floats) -> bool:
    """Whether its terms cancel in every row, so far that their rounding could hide a source."""
    halo, owner, neighbour, n = A.topology.halo, A.owner, A.neighbour, A.n_cells
    values, least = halo.extend(values.copy()), EPSILON / HIDDEN_SHARE[Regularity.UNKNOWN]
    rows = np.concatenate([np.arange(n), owner, neighbour])
    factors = np.concatenate([values[:n], values[neighbour], values[owner]])
    columns = np.concatenate([each[:, :, field] for each in (A.diag, A.upper, A.lower)])
    with np.errstate(all="ignore"):
        shows = any(
            np.any(abs(np.bincount(rows, terms)[:n]) > least * np.bincount(rows, abs(terms))[:n])
            for terms in columns.T * factors
        )
    return not halo.ranks.any(shows)
