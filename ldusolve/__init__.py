"""A sparse linear solver for CFD codes, on the CPU and on any vendor's GPU.

The names below are the public interface. Other modules are private unless
docs/reference.md lists them.
"""

from . import gallery, graph, mpi
from .backends import Backend, get_backend
from .io import load, save
from .matrix.ldu import LduMatrix, System
from .operators.functions import aslinearoperator, aspreconditioner
from .runtime.errors import BackendError
from .solver.solution import ConvergenceError, Solution, Status
from .solver.solver import Solver, solve

__version__ = "0.1.0"

__all__ = [
    "Backend",
    "BackendError",
    "ConvergenceError",
    "LduMatrix",
    "Solution",
    "Solver",
    "Status",
    "System",
    "aslinearoperator",
    "aspreconditioner",
    "gallery",
    "get_backend",
    "graph",
    "load",
    "mpi",
    "save",
    "solve",
]
