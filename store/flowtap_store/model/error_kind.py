"""The kinds of error that flowtap tells apart. Behaviour follows the kind, so an error's text is free to change."""

import re
from enum import StrEnum


class ErrorKind(StrEnum):
    """Why an exchange broke down, where that changes what flowtap does."""

    CLIENT_LEFT = "client_left"
    """The client closed the connection or reset the stream."""
    INTERRUPTED = "interrupted"
    """The recorder stopped while the flow was in flight."""
    CANCELLED = "cancelled"
    """One end withdrew an MCP call."""


# These texts are not ours to change: mitmproxy's for HTTP/1 and HTTP/2, and those that flowtap 0.1.0 wrote.
_KNOWN_TEXTS = {
    ErrorKind.CLIENT_LEFT: re.compile("client disconnected|stream reset by client", re.IGNORECASE),
    ErrorKind.INTERRUPTED: re.compile("Interrupted: the recorder stopped"),
    ErrorKind.CANCELLED: re.compile("Cancelled by the "),
}


def read_error_kind(error: str | None) -> ErrorKind | None:
    """Classify an error that arrives as text alone: from mitmproxy, from a file, or from a store of format 1."""
    for kind, pattern in _KNOWN_TEXTS.items():
        if pattern.match(error or ""):
            return kind
    return None
