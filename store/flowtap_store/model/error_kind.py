"""The kinds of error that flowtap treats apart. Behaviour follows the kind, so an error's text is free to change."""

import re
from enum import StrEnum


class ErrorKind(StrEnum):
    CLIENT_LEFT = "client_left"
    """The client closed the connection or reset the stream."""
    INTERRUPTED = "interrupted"
    """The recorder stopped while the flow was in flight."""
    CANCELLED = "cancelled"
    """One end withdrew an MCP call."""


# These are other programs' words, or frozen ones: mitmproxy's for HTTP/1 and HTTP/2, and what flowtap 0.1.0 wrote.
_FOREIGN_WORDS = {
    ErrorKind.CLIENT_LEFT: re.compile("client disconnected|stream reset by client", re.IGNORECASE),
    ErrorKind.INTERRUPTED: re.compile("Interrupted: the recorder stopped"),
    ErrorKind.CANCELLED: re.compile("Cancelled by the "),
}


def read_error_kind(error: str | None) -> ErrorKind | None:
    """Classify an error that arrives as text alone: from mitmproxy, from a file, or from a store of format 1."""
    for kind, words in _FOREIGN_WORDS.items():
        if words.match(error or ""):
            return kind
    return None
