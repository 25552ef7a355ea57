"""The WGSL engine. Nothing imports wgpu until a GPU is asked for."""
