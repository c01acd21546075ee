"""The flow model: immutable values, and the paths that name their parts."""
