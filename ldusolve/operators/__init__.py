"""The matrix and its preconditioners as SciPy's `LinearOperator`."""
