"""Bodies: from recorded bytes to text and fields. Nothing here raises on bad input."""
