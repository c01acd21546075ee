"""Sending one request exactly as it is given, straight to its origin.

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
from flowtap_store.http.outbound import for_http1, http1_bytes, http2_headers
from flowtap_store.model.body import Body, BodyState
from flowtap_store.model.flow import Flow, Phase, Source
from flowtap_store.model.headers import Headers
from flowtap_store.model.sides import Request, Response
from flowtap_store.model.text import to_bytes, to_text
from flowtap_store.settings import settings

_READ_SIZE = 65536
_MAX_HEAD_SIZE = 2**20
_RECEIVE_WINDOW = 2**24
_STREAM_ID = 1

type _ResponsePart = Response | bytes | Headers
"""What arrives: the head of the response, then parts of its body, then its trailers."""


class _EndedEarlyError(Exception):
    """The origin ended the exchange early."""


def send(request: Request, *, seconds: float, stream_seconds: float) -> Flow:
    """Send a request and return its flow. A failure becomes the flow's error, and is not raised.

    It takes `seconds` at most. An event stream is followed for `stream_seconds` at most.
    """
    exchange = _Exchange(request, seconds, stream_seconds)
    try:
        exchange.run()
    except TimeoutError:
        if exchange.is_stream:
            note = f"The event stream was still open after {exchange.elapsed():.0f}s, and left."
            return exchange.flow(notes=(note,))
        return exchange.flow(error=f"Timed out: no complete response within {seconds:g}s.")
    except ssl.SSLCertVerificationError as error:
        return exchange.flow(error=explain_bad_certificate(error))
    except socket.gaierror as error:
        return exchange.flow(error=f"DNS lookup failed: {error.strerror}")
    except (OSError, UnicodeError, _EndedEarlyError, h11.ProtocolError, h2.exceptions.H2Error) as error:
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
        self._started = time.time()
        self._started_monotonic = time.monotonic()
        self._deadline = self._started_monotonic + seconds
        self._timings: dict[Phase, float] = {}
        self._address: str | None = None
        self._response: Response | None = None
        self._received = bytearray()
        self._arrivals: list[tuple[int, float]] = []

    def elapsed(self) -> float:
        return time.monotonic() - self._started_monotonic

    def run(self) -> None:
        request = self._request
        with ExitStack() as stack:
            address = (request.host, request.port or 0)
            connection = stack.enter_context(socket.create_connection(address, self._time_left()))
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._address = connection.getpeername()[0]
            self._end_phase("connect")
            if self._tls:
                connection = stack.enter_context(self._start_tls(connection, self._tls))
                self._end_phase("ssl")
            if _speaks_http2(connection, request):
                self._collect(self._over_http2(connection))
            else:
                self._request = for_http1(request)
                self._collect(self._over_http1(connection))

    def flow(self, *, error: str | None = None, notes: tuple[str, ...] = ()) -> Flow:
        response = self._response
        if response:
            self._end_phase("receive")
            response = replace(response, body=self._body(response))
        return Flow(
            key=uuid.uuid4().hex,
            source=Source.TAP,
            started=self._started,
            request=self._request,
            response=response,
            duration_ms=round(self.elapsed() * 1000, 3),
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
        wire_size = response.headers.declared_length or len(self._received)
        return replace(body, state=BodyState.CUT, wire_size=wire_size)

    def _end_phase(self, phase: Phase) -> None:
        self._timings[phase] = round(self.elapsed() * 1000 - sum(self._timings.values()), 3)

    def _time_left(self) -> float:
        left = self._deadline - time.monotonic()
        if left <= 0:
            raise TimeoutError
        return left

    def _start_tls(self, connection: socket.socket, context: ssl.SSLContext) -> ssl.SSLSocket:
        protocols = ["http/1.1"]
        if self._request.version == "HTTP/2":
            protocols.insert(0, "h2")
        context.set_alpn_protocols(protocols)
        connection.settimeout(self._time_left())
        return context.wrap_socket(connection, server_hostname=self._request.host.removesuffix("."))

    def _write(self, connection: socket.socket, data: bytes) -> None:
        connection.settimeout(self._time_left())
        # An origin may refuse an upload and hang up before it has read it all. Its answer is still there to read.
        with suppress(ConnectionError, ssl.SSLEOFError):
            connection.sendall(data)

    def _read(self, connection: socket.socket) -> bytes:
        connection.settimeout(self._time_left())
        data = connection.recv(_READ_SIZE)
        if data:
            self.certificate_request.origin_went_on()
        elif not self._response:
            raise _EndedEarlyError("The origin closed the connection without a response.")
        return data

    def _collect(self, parts: Iterator[_ResponsePart]) -> None:
        for part in parts:
            if isinstance(part, Response):
                self._response = part
                self.is_stream = part.media_type == "text/event-stream"
                self._end_phase("wait")
                if self.is_stream:
                    self._deadline = min(self._deadline, time.monotonic() + self._stream_seconds)
            elif isinstance(part, Headers):
                if self._response:
                    self._response = replace(self._response, trailers=part)
            else:
                self._received += part
                if len(self._received) > settings().max_body:
                    return
                if self.is_stream:
                    self._arrivals.append((len(self._received), time.time()))

    def _over_http1(self, connection: socket.socket) -> Iterator[_ResponsePart]:
        parser = h11.Connection(h11.CLIENT, _MAX_HEAD_SIZE)
        # The method tells h11 whether a body follows. It does not write the request, since it moves Host to the top.
        parser.send(h11.Request(method=self._request.method, target="/", headers=[("Host", "origin")]))
        self._write(connection, http1_bytes(self._request))
        while True:
            event = parser.next_event()
            if event is h11.NEED_DATA:
                parser.receive_data(self._read(connection))
            elif isinstance(event, h11.Response):
                version = f"HTTP/{to_text(event.http_version)}"
                headers = _decode_headers(event.headers.raw_items())
                yield Response(status=event.status_code, reason=to_text(event.reason), version=version, headers=headers)
            elif isinstance(event, h11.Data):
                yield bytes(event.data)
            elif isinstance(event, h11.EndOfMessage):
                yield _decode_headers(event.headers.raw_items())
                return

    def _over_http2(self, connection: socket.socket) -> Iterator[_ResponsePart]:
        request = self._request
        http2 = h2.connection.H2Connection(h2.config.H2Configuration(validate_inbound_headers=False))
        http2.initiate_connection()
        unsent = memoryview(request.body.data)
        http2.send_headers(
            _STREAM_ID, _encode_headers(http2_headers(request)), end_stream=not (unsent or request.trailers)
        )
        if request.trailers and not unsent:
            http2.send_headers(_STREAM_ID, _encode_headers(request.trailers), end_stream=True)
        # With the default windows, every 64 KB of the response would cost a round trip.
        http2.increment_flow_control_window(_RECEIVE_WINDOW)
        http2.increment_flow_control_window(_RECEIVE_WINDOW, _STREAM_ID)
        while True:
            unsent = _queue_http2_body(http2, unsent, request.trailers)
            self._write(connection, http2.data_to_send())
            data = self._read(connection)
            if not data:
                raise _EndedEarlyError("The origin closed the connection before its response ended.")
            for event in http2.receive_data(data):
                if getattr(event, "stream_id", _STREAM_ID) != _STREAM_ID:  # A server push.
                    continue
                if isinstance(event, h2.events.StreamEnded):
                    return
                yield from _http2_parts(http2, event)


def _speaks_http2(connection: socket.socket, request: Request) -> bool:
    """Whether to use HTTP/2. Without TLS the origin cannot be asked, so only gRPC does, which has no other way."""
    if isinstance(connection, ssl.SSLSocket):
        return connection.selected_alpn_protocol() == "h2"
    return request.version == "HTTP/2" and request.media_type.partition("+")[0] == "application/grpc"


def _queue_http2_body(http2: h2.connection.H2Connection, unsent: memoryview, trailers: Headers) -> memoryview:
    """Queue as much of the body as flow control allows, and the trailers after its end. Return the rest."""
    while unsent:
        size = min(http2.local_flow_control_window(_STREAM_ID), http2.max_outbound_frame_size)
        if size <= 0:
            break
        chunk = bytes(unsent[:size])
        unsent = unsent[size:]
        http2.send_data(_STREAM_ID, chunk, end_stream=not (unsent or trailers))
        if trailers and not unsent:
            http2.send_headers(_STREAM_ID, _encode_headers(trailers), end_stream=True)
    return unsent


def _http2_parts(http2: h2.connection.H2Connection, event: h2.events.Event) -> Iterator[_ResponsePart]:
    match event:
        case h2.events.ResponseReceived():
            headers = _decode_headers(event.headers)
            status = headers.get(":status", "")
            if not re.fullmatch(r"[0-9]{3}", status):
                raise _EndedEarlyError("The origin's response has no valid status.")
            yield Response(status=int(status), version="HTTP/2", headers=headers.without(":status"))
        case h2.events.DataReceived():
            http2.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
            yield event.data
        case h2.events.TrailersReceived():
            yield _decode_headers(event.headers)
        case h2.events.StreamReset() | h2.events.ConnectionTerminated():
            raise _EndedEarlyError(f"The origin broke off with the HTTP/2 error {event.error_code!r}.")


def _decode_headers(fields: Iterable[tuple[bytes, bytes]]) -> Headers:
    return Headers((to_text(name), to_text(value)) for name, value in fields)


def _encode_headers(headers: Headers) -> list[tuple[bytes, bytes]]:
    return [(to_bytes(name), to_bytes(value)) for name, value in headers]
