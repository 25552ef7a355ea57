"""How a matrix, and sums over its rows, lie on an engine."""
