"""The actions of a mock: answer in place of the origin, drop the connection, or let the origin answer late."""

import asyncio
from pathlib import Path

from mitmproxy import http

from flowtap_addon.convert import convert_flow, mitmproxy_headers
from flowtap_addon.rules.loaded import LoadedRule, LoadedRules, in_thread
from flowtap_addon.rules.marks import add_note, claim, mark_only_delayed
from flowtap_store.errors import FlowtapError
from flowtap_store.http.answers import read_served_file, with_call_ids
from flowtap_store.model.actions import Drop, MockAction, Respond
from flowtap_store.model.body import Body
from flowtap_store.model.flow import Source
from flowtap_store.model.sides import Response
from flowtap_store.model.text import to_bytes


async def apply_mock(rules: LoadedRules, loaded: LoadedRule, flow: http.HTTPFlow) -> None:
    """Do what a mock says. Call it once the whole request has arrived."""
    action = loaded.rule.action
    assert isinstance(action, MockAction), "the caller has chosen a mock"
    claim(flow)
    verb = {Respond: "Answered", Drop: "Dropped"}.get(type(action), "Delayed")
    add_note(flow, f"{verb} by {loaded.name}.")
    if action.delay:
        await asyncio.sleep(action.delay)
    if isinstance(action, Respond):
        flow.response = to_mitmproxy(await _response_of(rules, loaded, action, flow), flow.request)
    elif not isinstance(action, Drop):
        mark_only_delayed(flow)
    elif flow.killable:
        flow.kill()


async def _response_of(rules: LoadedRules, loaded: LoadedRule, action: Respond, flow: http.HTTPFlow) -> Response:
    try:
        if action.file:
            return action.response.with_body(Body(await in_thread(read_served_file, Path(action.file))))
        if action.call_ids:
            request = convert_flow(flow, Source.TAP).request
            return await in_thread(with_call_ids, action.response, action.call_ids, request)
    except FlowtapError as error:
        add_note(flow, str(error))
        rules.count_problem(loaded, str(error))
        return Response(status=502, body=Body(to_bytes(f"flowtap: {loaded.name} has no answer. See its status.")))
    return action.response


def to_mitmproxy(response: Response, request: http.Request) -> http.Response:
    """Frame a response as the answer to `request`."""
    assert response.status, "only HTTP responses are served"
    data = response.body.data
    framed = http.Response.make(response.status)
    if response.reason.isascii() and response.reason.isprintable():
        framed.reason = response.reason or framed.reason
    framed.headers = mitmproxy_headers(response.headers)
    if response.status in (204, 304):
        framed.headers.pop("Content-Length", None)
    elif request.method != "HEAD":
        framed.raw_content = data
        framed.headers["Content-Length"] = str(len(data))
    elif data:  # A recorded HEAD has no body, so its own Content-Length stays.
        framed.headers["Content-Length"] = str(len(data))
    if response.trailers and request.is_http2:  # mitmproxy cannot send them over HTTP/1.
        framed.trailers = mitmproxy_headers(response.trailers)
    framed.timestamp_end = None  # mitmproxy sets it on sending, and the recorder takes it for the end.
    return framed
