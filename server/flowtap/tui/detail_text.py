"""What the inspector shows of a flow: lines of printable text, each with the way to highlight it."""

import json
import re
from collections.abc import Iterator
from enum import StrEnum
from itertools import accumulate
from typing import Any, NamedTuple

from rich.text import Text

from flowtap.analysis.detail import Detail
from flowtap.analysis.listing import flags_of
from flowtap.render.calls import call_record, outcome
from flowtap.render.flow import body_title
from flowtap.render.listing import row_line
from flowtap.render.text import one_line, printable
from flowtap.tui.cells import bar
from flowtap_store.model.content import Content
from flowtap_store.model.flow import Flow
from flowtap_store.model.headers import Headers
from flowtap_store.model.message import Message
from flowtap_store.model.sides import Side
from flowtap_store.model.text import LABEL
from flowtap_store.units import counted, format_duration, format_time

ROOM = 100_000
"""How many characters of a body, or of all messages, are shown until more are asked for."""
_OVERVIEW_SHARE = 100
_BRIEF_OUTCOME = 150
_WATERFALL_WIDTH = 24

type _Highlights = tuple[tuple[re.Pattern[str], str], ...]

_JSON: _Highlights = (
    (re.compile(r'"(?:[^"\\]|\\.)*+"?'), "green"),
    (re.compile(r'^ *+"(?:[^"\\]|\\.)*+"(?=:)'), "cyan"),
    (re.compile(r"(?<![^ ])(?:-?[0-9][0-9.e+-]*+|true|false|null)(?=,?$)"), "yellow"),
)
_MARKUP: _Highlights = ((re.compile(r"</?[\w:!?-]++|/?>"), "cyan"), (re.compile(r'(?<==)"[^"]*+"'), "green"))
_FIELD: _Highlights = ((re.compile(r"^ *+:?[^: ]++:"), "cyan"),)


class Tab(StrEnum):
    OVERVIEW = "overview"
    REQUEST = "request"
    RESPONSE = "response"
    MESSAGES = "messages"


class Line(NamedTuple):
    text: str = ""
    style: str = ""
    highlights: _Highlights = ()

    def highlighted(self) -> Text:
        text = Text(self.text, self.style)
        for pattern, style in (*self.highlights, (LABEL, "magenta")):
            text.highlight_regex(pattern, style)
        return text


def sheet(detail: Detail, tab: Tab, room: int) -> Iterator[Line]:
    flow, response = detail.flow, detail.flow.response
    match tab:
        case Tab.OVERVIEW:
            yield from _overview(detail, room // _OVERVIEW_SHARE)
        case Tab.REQUEST:
            yield Line(one_line(f"{flow.method} {flow.url} {flow.request.version or ''}", room), "bold")
            yield from _side(flow, "request", flow.request, room)
        case Tab.RESPONSE:
            yield _outcome(flow, room)
            yield from _side(flow, "response", response, room) if response else ()
        case Tab.MESSAGES:
            yield from _messages(flow, room)


def _outcome(flow: Flow, room: int) -> Line:
    response = flow.response
    words = [f"{response.status} {response.reason}".strip() if response and response.status else outcome(flow)]
    if flow.duration_ms is not None:
        words.append(format_duration(flow.duration_ms))
    if flow.failure:
        words.append(flow.failure)
    return Line(one_line(" · ".join(words), room), "bold red" if flow.failed else "bold green")


def _overview(detail: Detail, room: int) -> Iterator[Line]:
    flow = detail.flow
    yield Line(one_line(f"#{flow.id} {flow.method} {flow.url}", room), "bold")
    yield _outcome(flow, _BRIEF_OUTCOME)
    if gist := _gist_of_call(flow):
        for title, value in gist.items():
            yield Line(title, "bold")
            yield from _cut(_indented(value, room), _JSON, room, f"flowtap show {flow.id}")
    else:
        for name, side in flow.sides.items():
            if not side.content.is_empty:
                yield from _body(flow, name, side.content, room)
    if children := detail.children:
        yield Line(f"HTTP during this call ({children.total}; filter parent:{flow.id})", "bold")
        yield from (Line(row_line(row)) for row in children.rows)
    yield Line()
    facts = {
        "started": format_time(flow.started),
        "capture": f"{flow.capture} ({flow.source})",
        "client": flow.client,
        "server": flow.server_address,
        "flags": " ".join(flags_of(flow)),
        "during": detail.parent and f"MCP call #{detail.parent}",
        "twin": flow.twin and f"#{flow.twin}",
    }
    notes = [("note", note) for note in (*detail.twin_differences, *flow.notes)]
    for name, fact in (*facts.items(), *notes):
        if fact:
            yield Line(f"{name}: {one_line(str(fact), room)}", "", _FIELD)
    yield from _waterfall(flow)


def _gist_of_call(flow: Flow) -> dict[str, Any]:
    """An MCP call without its envelope, which would fill a small screen. Empty if a frame is not JSON-RPC."""
    if not flow.rpc:
        return {}
    record = call_record(flow)
    request, reply = record["request"], record["response"] or {}
    if not (isinstance(request, dict) and isinstance(reply, dict)) or (reply and "jsonrpc" not in reply):
        return {}
    params = request.get("params")
    asked = {"arguments": params.get("arguments")} if flow.tool and isinstance(params, dict) else {"params": params}
    gist = asked | {"result": reply.get("result"), "error": reply.get("error")}
    return {title: value for title, value in gist.items() if value is not None}


def _waterfall(flow: Flow) -> Iterator[Line]:
    phases = {phase: spent for phase, spent in flow.timings.items() if spent > 0}
    for (phase, spent), end in zip(phases.items(), accumulate(phases.values()), strict=True):
        scale = _WATERFALL_WIDTH / sum(phases.values())
        drawn = " " * int((end - spent) * scale) + bar(spent * scale)
        yield Line(f"{phase + ':':8} {format_duration(spent):>6} {drawn}", "", _FIELD)


def _side(flow: Flow, name: str, side: Side, room: int) -> Iterator[Line]:
    yield from _headers(side.headers, room)
    yield Line()
    yield from _body(flow, name, side.content, room)
    if side.trailers:
        yield Line(f"{name}.trailers", "bold")
        yield from _headers(side.trailers, room)


def _headers(headers: Headers, room: int) -> Iterator[Line]:
    return (Line(one_line(f"{name}: {value}", room), "", _FIELD) for name, value in headers)


def _body(flow: Flow, name: str, content: Content, room: int) -> Iterator[Line]:
    title = body_title(f"{name}.body", content)
    yield Line(f"{title}: empty" if content.is_empty else title, "bold")
    yield from _content(content, room, f"flowtap show {flow.id} {name}.body")


def _content(content: Content, room: int, command: str) -> Iterator[Line]:
    if content.is_empty:
        return
    if isinstance(value := content.value, str):
        yield from _cut(value, _text_highlights(content.media_type), room, command)
    else:
        yield from _cut(_indented(value, room), _JSON, room, command)


def _text_highlights(media_type: str) -> _Highlights:
    if media_type.endswith(("html", "xml")):
        return _MARKUP
    return _FIELD if "event-stream" in media_type else ()


def _cut(text: str, highlights: _Highlights, room: int, command: str) -> Iterator[Line]:
    for line in printable(text[:room].replace("\r\n", "\n")).expandtabs(4).split("\n"):
        yield Line(line, "", highlights)
    if len(text) > room:
        yield Line(f"[Cut here. + shows more, and `{command}` all.]", "yellow")


def _indented(value: Any, room: int) -> str:
    """Stops soon after `room` characters, however large the value is."""
    pieces = []
    for piece in json.JSONEncoder(ensure_ascii=False, indent=2).iterencode(value):
        pieces.append(piece)
        if (room := room - len(piece)) < 0:
            break
    return "".join(pieces)


def _messages(flow: Flow, room: int) -> Iterator[Line]:
    """The newest that fit, since a live stream grows at that end."""
    blocks, first, left = [], len(flow.messages), room
    while first and left > 0:
        first -= 1
        message = flow.messages[first]
        command = f"flowtap show {flow.id} messages[{first}].data"
        blocks.append([_message_title(first, message), *_content(message.content, room // 10, command)])
        left -= sum(len(line.text) for line in blocks[-1])
    if first:
        yield Line(f"[{counted(first, 'earlier message')}. + shows more.]", "yellow")
    if not blocks:
        yield Line("No WebSocket frames, SSE events or gRPC messages.", "dim")
    for block in reversed(blocks):
        yield from block


def _message_title(index: int, message: Message) -> Line:
    arrow = "→ client" if message.sender == "client" else "← server"
    facts = [message.time and format_time(message.time)[11:], message.event, message.content.problem]
    return Line(one_line(" ".join([f"[{index}] {arrow}", *(fact for fact in facts if fact)]), 200), "bold")
