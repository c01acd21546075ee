"""Protocols: what an exchange means."""
