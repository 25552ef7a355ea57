"""Model problems, for tests, examples and benchmarks."""

from .coupled import compressible, coupled_flow
from .scalar import convection_diffusion, poisson, stretched, two_phase
from .solid import cantilever
from .staggered import stokes

__all__ = [
    "cantilever",
    "compressible",
    "convection_diffusion",
    "coupled_flow",
    "poisson",
    "stokes",
    "stretched",
    "two_phase",
]
