"""A solver and a preconditioner for PETSc's `-ksp_python_type` and `-pc_python_type`."""

from .ksp import KSP
from .pc import PC

__all__ = ["KSP", "PC"]
