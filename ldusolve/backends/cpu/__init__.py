"""The Numba engine, serial and parallel."""
