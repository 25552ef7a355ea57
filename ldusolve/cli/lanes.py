"""Sorts cells into lanes by their residual, to show where a solve is stuck."""

from collections.abc import Iterator

import numpy as np

from ..graph import route
from ..matrix.ldu import LduMatrix
from ..runtime.inputs import Floats

_THRESHOLDS = 1e-10, 1e-6, 1e-3
_LANES = "below 1e-10", "from 1e-10", "from 1e-6", "from 1e-3"
_REASONS = "", "; more than two neighbours reach 1e-6", "; a neighbour is above 1e-3"
_LISTED_CELLS = 5


def residual_lanes(A: LduMatrix, b: Floats, x: Floats) -> Iterator[tuple[str, str]]:
    """A cell's energy is `|b − Ax| / (|A||x| + |b|)`, and an edge's is its neighbour's."""
    size = A.with_coefficients(abs(A.diag), abs(A.upper), abs(A.lower)) @ abs(x) + abs(b)
    with np.errstate(invalid="ignore"):
        energy = np.nan_to_num(abs(b - A @ x) / size)
    pattern = A.topology.rows.pattern
    edges = pattern.offsets, energy[pattern.columns]
    routes = route(np.arange(A.n_cells), energy, *edges, _THRESHOLDS, high=_THRESHOLDS[1])
    for lane, (span, count) in enumerate(zip(_LANES, routes.lane_counts, strict=True)):
        mean = f", mean {routes.lane_energy[lane] / count:.2g}" if count else ""
        yield f"Lane {lane}", f"{count:,} cells with a scaled residual {span}{mean}"
    worst = np.argsort(-energy, kind="stable")[:_LISTED_CELLS]
    for place, cell in enumerate(worst[energy[worst] > 0]):
        fact = f"cell {cell}: {energy[cell]:.2g}, lane {routes.lane[cell]}"
        yield "" if place else "Worst cells", fact + _REASONS[routes.reason[cell]]
