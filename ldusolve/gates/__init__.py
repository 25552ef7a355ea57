"""The parity gates, which `ldusolve check`, the tests and the benchmarks all run."""
