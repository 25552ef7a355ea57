"""Which aggregates, smoother and cycle suit a matrix."""

from functools import partial
from typing import NamedTuple

from ..matrix.fields import given_fields
from ..matrix.near_null import near_null_vectors
from ..matrix.skew import Transport
from ..matrix.snapshot import Snapshot
from ..matrix.survey import NOT_DOMINANT
from .coarsening import PairwiseAggregation
from .cycle import Shape
from .hierarchy import Smoothing
from .level import Coarsening
from .smoothed.coarsening import SmoothedAggregation
from .smoother import BlockSweep, DampedJacobi
from .waves import for_waves

# Of DILU's diagonal, without which it diverges in a vortex with little viscosity.
_INFLATION = 1.125
# Shares of the off-diagonals, as `ElementSigns` has them.
_POSITIVE, _CROSSING = 0.04, 0.1  # from which pairing takes several times the iterations
_LITTLE_SKEW = {False: 0.25, True: 0.05}  # up to which it wins: without blocks, and with
_HIGH_ORDER = 0.25  # from which a third sweep pays, as for a fourth derivative
_FIXED = 0.3  # of the faces, that may lie beside fixed values


class Recipe(NamedTuple):
    coarsening: Coarsening
    smoothing: Smoothing
    shapes: tuple[Shape, Shape]  # for a flexible method, and for another
    summary: str = "Plain aggregation, as its faces are like those of finite volumes"


def why_smoothed(snapshot: Snapshot) -> str:
    """Why the matrix needs smoothed aggregation from the start, if it does. It is collective."""
    signs = snapshot.elements
    if (
        snapshot.has_mixed_signs
        or signs.skew > _LITTLE_SKEW[bool(snapshot.fields)]
        or signs.one_sided > _FIXED
    ):
        return ""
    is_even = snapshot.any_flags & NOT_DOMINANT or snapshot.is_nearly_symmetric
    has_vectors = is_even and snapshot.unknowns.near_null is not None
    if has_vectors and near_null_vectors(snapshot).shape[1] > 1:
        reason = "it has several near-null vectors"
    elif snapshot.any_flags & NOT_DOMINANT and not snapshot.fields and given_fields(snapshot):
        reason = "it has several fields"
    elif is_solid(snapshot):
        reason = "its faces couple the fields, as a solid's do"
    elif signs.positive > _POSITIVE:
        reason = "it has off-diagonals of the diagonal's sign, as finite elements do"
    else:
        return ""
    return "" if snapshot.fields and for_waves(snapshot) else reason


def is_surely_plain(snapshot: Snapshot) -> bool:
    """Whether it gets scalar plain aggregation, whatever its rows' signs. It is collective."""
    may_hide_elements = snapshot.has_mixed_signs and snapshot.any_flags & NOT_DOMINANT
    return not (snapshot.fields or may_hide_elements or why_smoothed(snapshot))


def is_solid(snapshot: Snapshot) -> bool:
    return snapshot.elements.crossing > _CROSSING and snapshot.elements.skew <= _LITTLE_SKEW[True]


def smoothed_recipe(reason: str, *, degree: int = 2, is_sturdy: bool = False) -> Recipe:
    """Over hundreds of iterations, CG gains more from a linear cycle than from a K-cycle."""
    coarsening = SmoothedAggregation(6 if is_sturdy else degree)
    shape = Shape.V if is_sturdy else Shape.K
    summary = f"Smoothed aggregation, as {reason}"
    return Recipe(coarsening, coarsening.smoother, (shape, shape), summary)


def recipe_for(snapshot: Snapshot) -> Recipe:
    """In closed streamlines, a K-cycle varies enough to throw BiCGStab off. It is collective."""
    if reason := why_smoothed(snapshot):
        return smoothed_recipe(reason, degree=2 + (snapshot.elements.positive > _HIGH_ORDER))
    transport = snapshot.transport
    shapes = Shape.K, Shape.K if transport is Transport.DIFFUSION else Shape.W
    if not snapshot.fields:
        jacobi = partial(DampedJacobi, transport=transport)
        return Recipe(PairwiseAggregation(transport), jacobi, shapes)
    if waves := for_waves(snapshot):
        return Recipe(waves, BlockSweep, (Shape.W, Shape.W), "Compact aggregates, as for waves")
    if not (snapshot.asymmetry or snapshot.has_mixed_signs):
        # Only symmetric Gauss-Seidel is sure not to diverge.
        return Recipe(PairwiseAggregation(transport), partial(BlockSweep, eliminates=False), shapes)

    # A K-cycle's sums would depend on the order and the units of a cell's equations.
    shape = Shape.W if snapshot.is_steady or snapshot.is_led_by_one else Shape.V
    # The sweep is strong enough for large aggregates, unless steady convection rules.
    convects = transport is Transport.CONVECTION
    large = shape is Shape.V or not convects
    field = snapshot.fields.index(snapshot.leading_fields[0]) if snapshot.is_led_by_one else None
    coarsening = PairwiseAggregation(transport, large=large, overcorrects=not convects, field=field)
    # A time step keeps DILU stable. And fields that are only carried along need it exact.
    inflates = shape is Shape.W and not snapshot.is_led_by_one
    smoothing = partial(BlockSweep, inflation=_INFLATION if inflates else 1.0)
    return Recipe(coarsening, smoothing, (shape, shape))
