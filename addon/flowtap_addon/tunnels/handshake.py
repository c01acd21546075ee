"""Telling from outside whether a client accepts the certificate of an origin that it reaches through a tunnel.

TLS 1.3 encrypts all but the hellos, so only the type and size of each record can be read. Once the origin has
answered, the client's next record decides:

| The client sends                   | TLS | Outcome                                                  |
|------------------------------------|-----|----------------------------------------------------------|
| An alert                           | any | FAILED                                                   |
| Nothing, and either side closes    | any | FAILED                                                   |
| An encrypted record under 45 bytes | 1.3 | FAILED: an alert takes 19, or 35 with padding            |
| A longer encrypted record          | 1.3 | SUCCEEDED: it holds the client's Finished                |
| Another ClientHello                | 1.3 | None yet: the origin asked for another key               |
| Any other handshake record         | 1.2 | SUCCEEDED if data follows, UNUSED if the client leaves   |
"""

import struct
from collections.abc import Callable
from enum import Enum, auto

from mitmproxy.proxy import events, layer
from mitmproxy.proxy.context import Context

_HEADER = struct.Struct("!BHH")  # A record's type, version and size.
_ALERT = 21
_HANDSHAKE = 22
_ENCRYPTED = 23
_CLIENT_HELLO = 1
_MIN_FINISHED_BYTES = 45  # A header of 4 bytes, a hash of 32, the inner type, and a tag of at least 8.


class HandshakeOutcome(Enum):
    SUCCEEDED = auto()
    FAILED = auto()
    UNUSED = auto()
    """The client finished a TLS 1.2 handshake and left. It was idle, or it checks certificates only then."""


class TunnelledHandshake:
    """Reads a connection from its first byte until it has an `outcome`."""

    def __init__(self) -> None:
        self.outcome: HandshakeOutcome | None = None
        self._origin_answered = False
        self._finished_tls12 = False
        self._unread = bytearray()

    def client_sent(self, data: bytes) -> None:
        self._unread += data
        while not self.outcome and len(self._unread) >= _HEADER.size:
            kind, _, size = _HEADER.unpack_from(self._unread)
            end = _HEADER.size + size
            if len(self._unread) < end:
                return
            if self._origin_answered:
                self._read_record(kind, self._unread[_HEADER.size : end])
            del self._unread[:end]

    def origin_sent(self) -> None:
        self._origin_answered = True

    def closed(self, *, by_client: bool) -> None:
        if self.outcome:
            return
        if by_client and not self._origin_answered:  # It left before it saw a certificate.
            return
        if self._finished_tls12:
            self.outcome = HandshakeOutcome.UNUSED
        else:
            self.outcome = HandshakeOutcome.FAILED

    def _read_record(self, kind: int, content: bytearray) -> None:
        if kind == _ALERT:
            self.closed(by_client=True)
        elif kind == _HANDSHAKE and content and content[0] != _CLIENT_HELLO:
            self._finished_tls12 = True
        elif kind == _ENCRYPTED and (self._finished_tls12 or len(content) >= _MIN_FINISHED_BYTES):
            self.outcome = HandshakeOutcome.SUCCEEDED
        elif kind == _ENCRYPTED:
            self.outcome = HandshakeOutcome.FAILED


class HandshakeWatcher(layer.Layer):
    """A mitmproxy layer that passes every event on unchanged, and reports the handshake's outcome once.

    No hook shows the bytes of a connection that mitmproxy ignores.
    """

    def __init__(self, context: Context, report: Callable[[HandshakeOutcome], None]) -> None:
        super().__init__(context)
        context.layers.remove(self)  # mitmproxy chooses the next layer by looking at this list.
        self._child = layer.NextLayer(context)
        self._handshake = TunnelledHandshake()
        self._report = report

    def _handle_event(self, event: events.Event) -> layer.CommandGenerator[None]:
        if not self._handshake.outcome and isinstance(event, events.ConnectionEvent):
            self._watch(event)
        yield from self._child.handle_event(event)

    def _watch(self, event: events.ConnectionEvent) -> None:
        from_client = event.connection == self.context.client
        if not isinstance(event, events.DataReceived):
            self._handshake.closed(by_client=from_client)
        elif from_client:
            self._handshake.client_sent(event.data)
        else:
            self._handshake.origin_sent()
        if self._handshake.outcome:
            self._report(self._handshake.outcome)
