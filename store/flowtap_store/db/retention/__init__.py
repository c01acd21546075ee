"""The parts of pruning: choosing flows by size, and deleting rows."""
