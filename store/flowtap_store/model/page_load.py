"""A browser's load of one page."""

from typing import NamedTuple


class PageLoad(NamedTuple):
    number: int
    """Its place among the page loads of its capture, from 1."""
    title: str = ""
    started: float | None = None
    """Epoch seconds."""
    content_load_ms: float | None = None
    """From its start until `DOMContentLoaded`."""
    load_ms: float | None = None
    """From its start until `load`."""
