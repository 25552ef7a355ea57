"""Algebraic multigrid by pairwise aggregation (Notay, 2010)."""
