"""A flow as plain JSON values, with decoded bodies and lower-case header names."""

from typing import TYPE_CHECKING, Any

from flowtap_store.codecs.multipart import gather
from flowtap_store.model.sides import Headers, Message, Request, Response
from flowtap_store.units import format_time

if TYPE_CHECKING:
    from flowtap_store.model.flow import Flow


def build_view(flow: "Flow") -> dict[str, Any]:
    request = flow.request
    return {
        "id": flow.id,
        "capture": flow.capture,
        "source": flow.source.value,
        "client": flow.client,
        "server_address": flow.server_address,
        "started": format_time(flow.started),
        "duration_ms": flow.duration_ms,
        "timings": dict(flow.timings),
        "error": flow.failure,
        "notes": list(flow.notes),
        "rpc": flow.rpc,
        "tool": flow.tool,
        "request": {
            "method": request.method,
            "url": request.url,
            "host": request.host,
            "path": request.path,
            "query": gather(request.query),
            **_side(request),
        },
        "response": flow.response and _response(flow, flow.response),
        "messages": [_message(message) for message in flow.messages],
    }


def _response(flow: "Flow", response: Response) -> dict[str, Any]:
    """An MCP call's body is its reply, as over stdio, even if that came as one event of a stream."""
    view = {"status": response.status, "reason": response.reason, **_side(response)}
    for message in reversed(flow.messages if flow.rpc else ()):
        if isinstance(message.data, dict) and ("result" in message.data or "error" in message.data):
            return view | {"body": message.data}
    return view


def _headers(headers: Headers) -> dict[str, Any]:
    return gather((name.lower(), value) for name, value in headers)


def _side(side: Request | Response) -> dict[str, Any]:
    return {
        "version": side.version,
        "headers": _headers(side.headers),
        "cookies": gather(side.cookies),
        "body": side.content.value,
        "trailers": _headers(side.trailers),
    }


def _message(message: Message) -> dict[str, Any]:
    known = {
        "time": None if message.time is None else format_time(message.time),
        "event": message.event,
        "id": message.event_id,
    }
    return {
        "from": message.sender,
        "type": message.kind.value,
        **{name: value for name, value in known.items() if value is not None},
        "data": message.data,
    }
