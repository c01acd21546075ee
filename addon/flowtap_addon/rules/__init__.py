"""Rules: the only code that changes traffic, and only when the user asks."""
