"""The WGSL engine. Nothing imports it until a GPU is asked for."""
