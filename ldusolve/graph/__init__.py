"""Kernels on a mesh as a graph. Each takes NumPy arrays and a backend, and returns NumPy arrays."""

from .functions import distance, edge_softmax, minplus, reduce, route, segmented_reduce
from .kernels import Routes

__all__ = ["Routes", "distance", "edge_softmax", "minplus", "reduce", "route", "segmented_reduce"]
