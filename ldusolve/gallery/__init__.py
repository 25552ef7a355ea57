"""Model problems, for tests, examples and benchmarks."""

from .coupled import compressible, coupled_flow
from .scalar import convection_diffusion, poisson, stretched, two_phase

__all__ = [
    "compressible",
    "convection_diffusion",
    "coupled_flow",
    "poisson",
    "stretched",
    "two_phase",
]
