"""Algebraic multigrid by pairwise aggregation (Notay, 2010)."""

from .multigrid import Multigrid

__all__ = ["Multigrid"]
