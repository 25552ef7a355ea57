"""Which aggregates, smoother and cycle suit a matrix."""

from functools import partial
from typing import NamedTuple

from ..matrix.skew import Transport
from ..matrix.snapshot import Snapshot
from .coarsening import PairwiseAggregation
from .cycle import Shape
from .hierarchy import Smoothing
from .level import Coarsening
from .smoother import BlockSweep, DampedJacobi
from .waves import for_waves

# Of DILU's diagonal, without which it diverges in a vortex with little viscosity.
_INFLATION = 1.125


class Recipe(NamedTuple):
    coarsening: Coarsening
    smoothing: Smoothing
    shapes: tuple[Shape, Shape]  # for a flexible method, and for another


def recipe_for(snapshot: Snapshot) -> Recipe:
    """In closed streamlines, a K-cycle varies enough to throw BiCGStab off. It is collective."""
    transport = snapshot.transport
    shapes = Shape.K, Shape.K if transport is Transport.DIFFUSION else Shape.W
    if not snapshot.fields:
        jacobi = partial(DampedJacobi, transport=transport)
        return Recipe(PairwiseAggregation(transport), jacobi, shapes)
    if waves := for_waves(snapshot):
        return Recipe(waves, BlockSweep, (Shape.W, Shape.W))
    if not (snapshot.asymmetry or snapshot.has_mixed_signs):
        # On a solid, only symmetric Gauss-Seidel is sure not to diverge.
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
