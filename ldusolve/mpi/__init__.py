"""Systems that are divided among MPI ranks. Importing this does not start MPI."""

from ..matrix.distributed import DistributedMatrix, Interface
from .parts import Part, partition

__all__ = ["DistributedMatrix", "Interface", "Part", "partition"]
