"""The recorder, its operations and the engine's interface: all that an algorithm may touch."""
