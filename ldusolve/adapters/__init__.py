"""ldusolve inside other programs. Each adapter is imported by name, and needs its host."""
