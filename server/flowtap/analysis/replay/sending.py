"""Sending one request as it is written, straight to its origin.

An HTTP client would reorder and add headers, and lose trailers. So h11 and h2 only frame and parse here, and
nothing reads a proxy from the environment, follows a redirect or tries again.
"""

import re
import socket
import ssl
import time
import uuid
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, suppress
from dataclasses import replace

import h2.config
import h2.connection
import h2.events
import h2.exceptions
import h11

from flowtap.analysis.replay.tls import explain_bad_certificate, explain_refusal, watched_context
from flowtap_addon.certificate_request import CertificateRequest
from flowtap_store.http.outbound import declared_size, for_http1, http1_bytes, http2_headers
from flowtap_store.model.body import Body, BodyState
from flowtap_store.model.flow import Flow, Phase, Source
from flowtap_store.model.headers import Headers
from flowtap_store.model.sides import Request, Response
from flowtap_store.model.text import to_bytes, to_text
from flowtap_store.settings import settings

_READ_SIZE = 65536
_MAX_HEAD = 2**20
_RECEIVE_WINDOW = 2**24

type _Piece = Response | bytes | Headers
"""What arrives: the head of the response, then parts of its body, then its trailers."""


class _BrokenError(Exception):
    """The origin ended the exchange early."""


def send(request: Request, *, seconds: float, stream_seconds: float) -> Flow:
    """Return the exchange, which a failure is too. It takes `seconds` at most, and an event stream `stream_seconds`."""
    exchange = _Exchange(request, seconds, stream_seconds)
    try:
        exchange.run()
    except TimeoutError:
        if exchange.is_stream:
            return exchange.flow(notes=(f"The event stream was still open after {exchange.took():.0f}s, and left.",))
        return exchange.flow(error=f"Timed out: no complete response within {seconds:g}s.")
    except ssl.SSLCertVerificationError as error:
        return exchange.flow(error=explain_bad_certificate(error))
    except socket.gaierror as error:
        return exchange.flow(error=f"DNS lookup failed: {error.strerror}")
    except (OSError, UnicodeError, _BrokenError, h11.ProtocolError, h2.exceptions.H2Error) as error:
        cause = getattr(error, "strerror", None) or str(error) or type(error).__name__
        return exchange.flow(error=explain_refusal(exchange.certificate_request) or cause)
    return exchange.flow()


class _Exchange:
    def __init__(self, request: Request, seconds: float, stream_seconds: float) -> None:
        self.is_stream = False
        self.certificate_request = CertificateRequest()
        self._tls: ssl.SSLContext | None = None
        if request.scheme == "https":  # Before the clock starts, since loading the authorities takes a while.
            self._tls = watched_context(self.certificate_request)
        self._request = request
        self._stream_seconds = stream_seconds
        self._started, self._began = time.time(), time.monotonic()
        self._deadline = self._began + seconds
        self._timings: dict[Phase, float] = {}
        self._address: str | None = None
        self._response: Response | None = None
        self._received = bytearray()
        self._arrivals: list[tuple[int, float]] = []

    def took(self) -> float:
        return time.monotonic() - self._began

    def run(self) -> None:
        request = self._request
        with ExitStack() as stack:
            address = (request.host, request.port or 0)
            link = stack.enter_context(socket.create_connection(address, self._time_left()))
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._address = link.getpeername()[0]
            self._end_phase("connect")
            if self._tls:
                link = stack.enter_context(self._secured(link, self._tls))
                self._end_phase("ssl")
            if isinstance(link, ssl.SSLSocket) and link.selected_alpn_protocol() == "h2":
                self._collect(self._over_http2(link))
            else:
                self._request = for_http1(request)
                self._collect(self._over_http1(link))

    def flow(self, *, error: str | None = None, notes: tuple[str, ...] = ()) -> Flow:
        if self._response:
            self._end_phase("receive")
        return Flow(
            key=uuid.uuid4().hex,
            source=Source.TAP,
            started=self._started,
            request=self._request,
            response=self._response and replace(self._response, body=self._body(self._response)),
            duration_ms=round(self.took() * 1000, 3),
            timings=self._timings,
            error=error,
            server_address=self._address,
            notes=notes,
            replayed=True,
        )

    def _body(self, response: Response) -> Body:
        limit = settings().max_body
        body = Body(bytes(self._received[:limit]), arrivals=tuple(self._arrivals))
        if len(self._received) <= limit:
            return body
        return replace(body, state=BodyState.CUT, wire_size=declared_size(response.headers, len(self._received)))

    def _end_phase(self, phase: Phase) -> None:
        self._timings[phase] = round(self.took() * 1000 - sum(self._timings.values()), 3)

    def _time_left(self) -> float:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        return left

    def _secured(self, link: socket.socket, context: ssl.SSLContext) -> ssl.SSLSocket:
        context.set_alpn_protocols(["h2", "http/1.1"] if self._request.version == "HTTP/2" else ["http/1.1"])
        link.settimeout(self._time_left())
        return context.wrap_socket(link, server_hostname=self._request.host.removesuffix("."))

    def _write(self, link: socket.socket, data: bytes) -> None:
        link.settimeout(self._time_left())
        # An origin may refuse an upload and hang up before it has read it all. Its answer is still there to read.
        with suppress(ConnectionError, ssl.SSLEOFError):
            link.sendall(data)

    def _read(self, link: socket.socket) -> bytes:
        link.settimeout(self._time_left())
        data = link.recv(_READ_SIZE)
        if data:
            self.certificate_request.origin_went_on()
        elif not self._response:
            raise _BrokenError("The origin closed the connection without a response.")
        return data

    def _collect(self, pieces: Iterator[_Piece]) -> None:
        for piece in pieces:
            if isinstance(piece, Response):
                self._response, self.is_stream = piece, piece.media_type == "text/event-stream"
                self._end_phase("wait")
                if self.is_stream:
                    self._deadline = min(self._deadline, time.monotonic() + self._stream_seconds)
            elif isinstance(piece, Headers):
                self._response = self._response and replace(self._response, trailers=piece)
            else:
                self._received += piece
                if len(self._received) > settings().max_body:
                    return
                if self.is_stream:
                    self._arrivals.append((len(self._received), time.time()))

    def _over_http1(self, link: socket.socket) -> Iterator[_Piece]:
        parser = h11.Connection(h11.CLIENT, _MAX_HEAD)
        # The method tells h11 whether a body follows. It does not write the request, since it moves Host to the top.
        parser.send(h11.Request(method=self._request.method, target="/", headers=[("Host", "origin")]))
        self._write(link, http1_bytes(self._request))
        while True:
            event = parser.next_event()
            if event is h11.NEED_DATA:
                parser.receive_data(self._read(link))
            elif isinstance(event, h11.Response):
                version, headers = f"HTTP/{to_text(event.http_version)}", _headers(event.headers.raw_items())
                yield Response(status=event.status_code, reason=to_text(event.reason), version=version, headers=headers)
            elif isinstance(event, h11.Data):
                yield bytes(event.data)
            elif isinstance(event, h11.EndOfMessage):
                yield _headers(event.headers.raw_items())
                return

    def _over_http2(self, link: socket.socket) -> Iterator[_Piece]:
        request, stream = self._request, 1
        peer = h2.connection.H2Connection(h2.config.H2Configuration(validate_inbound_headers=False))
        peer.initiate_connection()
        unsent = memoryview(request.body.data)
        peer.send_headers(stream, _fields(http2_headers(request)), end_stream=not (unsent or request.trailers))
        if request.trailers and not unsent:
            peer.send_headers(stream, _fields(request.trailers), end_stream=True)
        for window in (None, stream):  # The default of 64 KB would cost a round trip for each.
            peer.increment_flow_control_window(_RECEIVE_WINDOW, window)
        while True:
            while unsent and (room := min(peer.local_flow_control_window(stream), peer.max_outbound_frame_size)) > 0:
                chunk, unsent = bytes(unsent[:room]), unsent[room:]
                peer.send_data(stream, chunk, end_stream=not (unsent or request.trailers))
                if request.trailers and not unsent:
                    peer.send_headers(stream, _fields(request.trailers), end_stream=True)
            self._write(link, peer.data_to_send())
            if not (data := self._read(link)):
                raise _BrokenError("The origin closed the connection before its response ended.")
            for event in peer.receive_data(data):
                if getattr(event, "stream_id", stream) != stream:  # A push.
                    continue
                if isinstance(event, h2.events.StreamEnded):
                    return
                yield from _http2_pieces(peer, event)


def _http2_pieces(peer: h2.connection.H2Connection, event: h2.events.Event) -> Iterator[_Piece]:
    match event:
        case h2.events.ResponseReceived():
            headers = _headers(event.headers)
            if not re.fullmatch(r"[0-9]{3}", status := headers.get(":status", "")):
                raise _BrokenError("The origin's response has no valid status.")
            yield Response(status=int(status), version="HTTP/2", headers=headers.without(":status"))
        case h2.events.DataReceived():
            peer.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            yield event.data
        case h2.events.TrailersReceived():
            yield _headers(event.headers)
        case h2.events.StreamReset() | h2.events.ConnectionTerminated():
            raise _BrokenError(f"The origin broke off with the HTTP/2 error {event.error_code!r}.")


def _headers(fields: Iterable[tuple[bytes, bytes]]) -> Headers:
    return Headers((to_text(name), to_text(value)) for name, value in fields)


def _fields(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(to_bytes(name), to_bytes(value)) for name, value in headers]
