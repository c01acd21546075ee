"""How an addon that answers in place of the origin works with the recorder."""

from typing import Protocol

from mitmproxy import http

from flowtap_store.db.store import Store
from flowtap_store.db.writer import Writer

_CLAIMED = "flowtap_mocked"
_ONLY_DELAYED = "flowtap_only_delayed"


class Responder(Protocol):
    """A mitmproxy addon that may answer requests. The tap runs it before the recorder."""

    def start(self, store: Store, writer: Writer) -> None:
        """Called once, before any traffic."""

    def covers(self, host: str, port: int) -> bool:
        """Whether it may answer for this host, which must then not be tunnelled."""


def claim(flow: http.HTTPFlow) -> None:
    """Call in `requestheaders`. The request is then held until `request`, and its flow is marked as mocked."""
    flow.metadata[_CLAIMED] = True
    flow.request.stream = False


def is_claimed(flow: http.HTTPFlow) -> bool:
    return _CLAIMED in flow.metadata


def mark_only_delayed(flow: http.HTTPFlow) -> None:
    """Say of a claimed flow that the origin answers it after all."""
    flow.metadata[_ONLY_DELAYED] = True


def is_only_delayed(flow: http.HTTPFlow) -> bool:
    return _ONLY_DELAYED in flow.metadata
