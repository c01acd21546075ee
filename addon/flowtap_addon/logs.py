"""Keeping out of mitmproxy's log what the tap causes, or what is not a fault."""

import asyncio
import logging

from mitmproxy import ctx


def quieten_mitmproxy() -> None:
    connections = logging.getLogger("mitmproxy.proxy.server")
    connections.addFilter(_is_not_about_streaming)
    if "termlog_verbosity" in ctx.options and ctx.options.termlog_verbosity in ("warn", "error"):
        connections.setLevel(logging.WARNING)  # Or each of those lines is made, only to be thrown away.
    logging.getLogger("asyncio").addFilter(_is_not_a_cancellation)


def _is_not_about_streaming(record: logging.LogRecord) -> bool:
    """mitmproxy logs a line for each streamed body, and we stream them all."""
    return not str(record.msg).startswith("Streaming re")


def _is_not_a_cancellation(record: logging.LogRecord) -> bool:
    """Python 3.12.1 logs a traceback for each connection that is open when the proxy stops."""
    return not (record.exc_info and isinstance(record.exc_info[1], asyncio.CancelledError))
