"""The Krylov methods, by name."""

from .bicgstab import BiCGStab
from .cg import ConjugateGradients
from .gmres import Gmres
from .method import Method

__all__ = ["METHODS", "Method"]

METHODS: dict[str, type[Method]] = {"cg": ConjugateGradients, "bicgstab": BiCGStab, "gmres": Gmres}
