"""Recordings: reading what engineers have, and writing what they can use. One module a format."""
