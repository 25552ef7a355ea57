"""A sparse linear solver for CFD codes, on the CPU and on any vendor's GPU.

The names below are the public interface. Other modules are private unless
docs/reference.md lists them.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from . import gallery, mpi
from .backends import Backend, get_backend
from .io import load, save
from .matrix.ldu import LduMatrix, System
from .matrix.unknowns import rigid_body_modes
from .operators.functions import aslinearoperator, aspreconditioner
from .runtime.errors import BackendError
from .runtime.version import VERSION as _VERSION
from .solver.once import solve
from .solver.solution import ConvergenceError, Solution, Status
from .solver.solver import Solver

if TYPE_CHECKING:
    from . import graph
else:

    def __getattr__(name):
        """No solve needs the graph kernels, so they wait for their first use."""
        if name != "graph":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return import_module(".graph", __name__)

    def __dir__():
        return sorted({*globals(), *__all__})


__version__ = _VERSION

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
    "rigid_body_modes",
    "save",
    "solve",
]
