"""HAR 1.2, the HTTP Archive format."""
