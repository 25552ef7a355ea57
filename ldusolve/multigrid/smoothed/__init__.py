"""Smoothed aggregation (Vaněk, Mandel and Brezina, 1996), which the host sets up."""
