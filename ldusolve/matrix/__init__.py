"""A matrix on the host: its faces, its rows, its halo, and the survey of its coefficients."""
