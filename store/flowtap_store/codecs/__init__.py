"""Codecs: from a body's bytes to its fields, and back."""
