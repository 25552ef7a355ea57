"""The system in float64: its scaling, its floating regions and its true residual."""
