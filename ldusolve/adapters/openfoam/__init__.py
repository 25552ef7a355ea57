"""The OpenFOAM plug-in: `build` compiles it, and it calls `bridge`. Both are private."""
