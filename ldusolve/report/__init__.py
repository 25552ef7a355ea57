"""The parity gates and the benchmarks behind hybrid_report.py."""
