"""Questions about stored flows. Each takes a lens and returns plain values."""
