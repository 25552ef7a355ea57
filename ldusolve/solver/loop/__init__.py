"""The loop of one solve, and the stopping test that ends it."""
