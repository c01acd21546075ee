"""Answering every request from a recording. While it has a matcher, the tap opens no connection of its own."""

import time
from collections.abc import Callable
from dataclasses import replace

from mitmproxy import connection, ctx, http, tls
from mitmproxy.proxy.server_hooks import ServerConnectionHookData

from flowtap_addon.convert import convert_flow
from flowtap_addon.proxy_internals import CLOSED_BEFORE_CERTIFICATE
from flowtap_addon.rules.marks import claim
from flowtap_addon.rules.matching.matcher import Matcher, Miss, RecordedAnswer
from flowtap_addon.rules.respond import to_mitmproxy
from flowtap_store.db.store import Store
from flowtap_store.db.writer import Writer
from flowtap_store.http.outbound import servable
from flowtap_store.model.body import Body
from flowtap_store.model.error_kind import ErrorKind
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.headers import Headers
from flowtap_store.model.sides import Request, Response
from flowtap_store.model.url import join_url
from flowtap_store.units import counted


class Playback:
    """Answers from `matcher`, which another thread may replace. Without one, requests go to their origin."""

    def __init__(self, matcher: Matcher | None, report: Callable[[Miss], None]) -> None:
        self.matcher = matcher
        self._report = report
        self._claimed: dict[str, Matcher] = {}
        """The matcher under which each flow began, so that a slow request takes nothing from the next matcher."""

    def start(self, store: Store, writer: Writer) -> None:
        ctx.options.connection_strategy = "lazy"  # Otherwise mitmproxy connects to the origin at each CONNECT.

    def covers(self, host: str, port: int) -> bool:
        return True

    def requestheaders(self, flow: http.HTTPFlow) -> None:
        matcher = self.matcher
        if flow.live and matcher:
            self._claimed[flow.id] = matcher
            claim(flow)

    def request(self, flow: http.HTTPFlow) -> None:
        matcher = self._claimed.pop(flow.id, None)
        if not matcher:
            return
        whole_body = Body(flow.request.raw_content or b"")  # Also past the limit of what the store keeps.
        sent = convert_flow(flow, Source.TAP, request_body=whole_body)
        if flow.response or flow.error:  # A mock came first.
            matcher.add_mocked(sent)
            return
        found = matcher.take(sent)
        if isinstance(found, RecordedAnswer):
            problem = _why_unplayable(found.flow)
            if problem:
                found = Miss(sent, problem)
        if isinstance(found, RecordedAnswer):
            _play(found, flow)
        else:
            flow.comment = f"This request {found.problem}."
            flow.response = to_mitmproxy(_refusal(flow.comment), flow.request)
            if matcher is self.matcher:
                self._report(found)

    def error(self, flow: http.HTTPFlow) -> None:
        self._claimed.pop(flow.id, None)

    def server_connect(self, data: ServerConnectionHookData) -> None:
        """Refuse the connection. mitmproxy would relay what is not HTTP, or what its options ignore."""
        if self.matcher:
            data.server.error = "flowtap is playing a recording back, and connects to nothing."
            self._report(_tunnel_miss(data.server, "opens a tunnel, which cannot be played back"))

    def tls_failed_client(self, data: tls.TlsData) -> None:
        if self.matcher and data.conn.error != CLOSED_BEFORE_CERTIFICATE:
            self._report(_tunnel_miss(data.context.server, "failed: the client does not trust the tap's CA"))


def _play(answer: RecordedAnswer, flow: http.HTTPFlow) -> None:
    recorded = answer.flow
    flow.comment = "Played back."
    if answer.differences:
        flow.comment = f"Played back, from a request whose body differs in {counted(len(answer.differences), 'field')}."
    if recorded.response and not _failed_early(recorded):
        response = recorded.response
        if not response.content.complete and _needs_no_body(recorded):
            response = replace(response, body=Body(), headers=response.headers.without("content-encoding"))
        flow.response = to_mitmproxy(servable(response), flow.request)
    elif recorded.response and _was_left_unread(recorded) and not flow.request.is_http2:
        flow.comment += " The recorded client did not read all of the response."
        flow.response = _unfinished_response(recorded.response, flow.request)
    elif flow.killable:
        flow.comment += " The recorded request failed too."
        flow.kill()


def _failed_early(recorded: Flow) -> bool:
    """Whether the recorded exchange failed before the response was whole.

    A client that disconnects during a stream, or after the last byte, leaves an error on a good response.
    """
    response = recorded.response
    if response is None or not response.status:
        return True
    if not (recorded.error or recorded.pending) or recorded.is_sse:
        return False
    if not response.body.is_recorded and _was_left_unread(recorded) and not _needs_no_body(recorded):
        return True
    length = response.headers.declared_length
    if length is not None:
        return length != response.body.size
    return recorded.error is not None and recorded.error_kind is not ErrorKind.CLIENT_LEFT


def _was_left_unread(recorded: Flow) -> bool:
    """Whether the response is incomplete only because the client did not wait for its body."""
    return bool(recorded.status) and (recorded.error_kind is ErrorKind.CLIENT_LEFT or not recorded.error)


def _unfinished_response(response: Response, request: http.Request) -> http.Response:
    """Return the recorded start of a response, and close the connection. Only a client that reads on notices."""
    framed = to_mitmproxy(servable(response), request)
    framed.headers["Content-Length"] = str(len(framed.raw_content or b"") + 1)
    framed.headers["Connection"] = "close"
    return framed


def _needs_no_body(recorded: Flow) -> bool:
    """Whether the response works without a body. Browsers keep none of a redirect or a preflight."""
    return recorded.method in ("HEAD", "OPTIONS") or recorded.status == 204 or 300 <= (recorded.status or 0) < 400


def _why_unplayable(recorded: Flow) -> str | None:
    if recorded.is_websocket or recorded.status == 101:
        return "opens a WebSocket, which cannot be played back"
    if not recorded.response or _failed_early(recorded) or _needs_no_body(recorded):
        return None
    body = recorded.response.body
    if body.is_cut:
        return "is in the recording, but with only a part of its response body"
    if not body.is_recorded:
        return "is in the recording, but without its response body"
    return None


def _refusal(reason: str) -> Response:
    headers = Headers([("Content-Type", "text/plain; charset=utf-8")])
    return Response(status=502, headers=headers, body=Body(f"flowtap: {reason}\n".encode()))


def _tunnel_miss(server: connection.Server, problem: str) -> Miss:
    host, port, *_ = server.address or ("unknown", 443)
    request = Request(method="CONNECT", url=join_url("https", host, port))
    return Miss(Flow(key=server.id, source=Source.TAP, started=time.time(), request=request), problem)
