"""The filter language: its syntax, its keys, and what they compile to."""
