"""What the tap needs of an addon that answers in place of the origin."""

from typing import Protocol

from flowtap_store.db.store import Store
from flowtap_store.db.writer import Writer


class Responder(Protocol):
    """A mitmproxy addon that may answer requests. The tap runs it before the recorder."""

    def start(self, store: Store, writer: Writer) -> None:
        """Called once, before any traffic."""

    def covers(self, host: str, port: int) -> bool:
        """Whether it may answer for this host, which must then not be tunnelled."""
