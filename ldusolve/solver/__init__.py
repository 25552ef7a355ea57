"""A solve: what `auto` chooses, the passes of a method, and the stopping test."""
