"""The filter: which flows a question or a rule is about. `parser` makes the tree in `filter` from `keys`."""
