"""Questions about stored flows. Each takes a context and returns plain values."""
