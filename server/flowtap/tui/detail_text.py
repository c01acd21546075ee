"""What the inspector shows of a flow: lines of printable text, each with the way to highlight it."""

import re
from collections.abc import Iterator
from enum import StrEnum
from typing import Any, NamedTuple

from rich.text import Text

from flowtap.analysis.detail import Detail
from flowtap.analysis.listing import flags_of
from flowtap.render.calls import call_record, outcome
from flowtap.render.flow import body_title
from flowtap.render.json_layout import indented_json
from flowtap.render.listing import row_line
from flowtap.render.text import Budget, one_line, printable
from flowtap.tui.cells import bar
from flowtap_store.model.content import Content
from flowtap_store.model.flow import Flow
from flowtap_store.model.headers import Headers
from flowtap_store.model.message import Message
from flowtap_store.model.sides import Side
from flowtap_store.model.text import LABEL
from flowtap_store.units import counted, format_duration, format_time, format_time_of_day

FIRST_MAX_LENGTH = 100_000
"""How many characters of a body, or of all messages, are shown until more are asked for."""
_OVERVIEW_DIVISOR = 100
"""The overview shows only the start of each body: the usual length divided by this."""
_OVERVIEW_OUTCOME_LENGTH = 150
_WATERFALL_WIDTH = 24
_ARROWS = {"client": "→", "server": "←"}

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


class StyledLine(NamedTuple):
    text: str = ""
    style: str = ""
    highlights: _Highlights = ()

    def highlighted(self) -> Text:
        text = Text(self.text, self.style)
        for pattern, style in (*self.highlights, (LABEL, "magenta")):
            text.highlight_regex(pattern, style)
        return text


def tab_lines(detail: Detail, tab: Tab, max_length: int) -> Iterator[StyledLine]:
    """Yield the lines of one tab, with up to `max_length` characters of each body."""
    flow = detail.flow
    match tab:
        case Tab.OVERVIEW:
            yield from _overview(detail, max_length // _OVERVIEW_DIVISOR)
        case Tab.REQUEST:
            yield StyledLine(one_line(f"{flow.method} {flow.url} {flow.request.version or ''}", max_length), "bold")
            yield from _side(flow, "request", flow.request, max_length)
        case Tab.RESPONSE:
            yield _outcome(flow, max_length)
            if flow.response:
                yield from _side(flow, "response", flow.response, max_length)
        case Tab.MESSAGES:
            yield from _messages(flow, max_length)


def _outcome(flow: Flow, max_length: int) -> StyledLine:
    response = flow.response
    words = [outcome(flow)]
    if response and response.status:
        words = [f"{response.status} {response.reason}".strip()]
    if flow.duration_ms is not None:
        words.append(format_duration(flow.duration_ms))
    if flow.failure:
        words.append(flow.failure)
    return StyledLine(one_line(" · ".join(words), max_length), "bold red" if flow.failed else "bold green")


def _overview(detail: Detail, max_length: int) -> Iterator[StyledLine]:
    flow = detail.flow
    yield StyledLine(one_line(f"#{flow.id} {flow.method} {flow.url}", max_length), "bold")
    yield _outcome(flow, _OVERVIEW_OUTCOME_LENGTH)
    if flow.paused:
        yield StyledLine(f"The {flow.paused} is paused. R sends it on, e edits it first, and A aborts it.", "yellow")
    yield from (StyledLine(f"note: {one_line(note)}", "yellow") for note in flow.user_notes)
    call_contents = _call_contents(flow)
    if call_contents:
        for title, value in call_contents.items():
            yield StyledLine(title, "bold")
            yield from _text_lines(_indented(value, max_length), _JSON, max_length, f"flowtap show {flow.id}")
    else:
        for name, side in flow.sides.items():
            if not side.content.is_empty:
                yield from _body(flow, name, side.content, max_length)
    children = detail.children
    if children:
        yield StyledLine(f"HTTP during this call ({children.total}; filter parent:{flow.id})", "bold")
        yield from (StyledLine(row_line(row)) for row in children.rows)
    yield StyledLine()
    for name, fact in _facts(detail):
        if fact:
            yield StyledLine(f"{name}: {one_line(fact, max_length)}", "", _FIELD)
    yield from _waterfall(flow)


def _facts(detail: Detail) -> Iterator[tuple[str, str | None]]:
    flow = detail.flow
    yield "started", format_time(flow.started)
    yield "capture", f"{flow.capture} ({flow.source})"
    yield "client", flow.client
    yield "server", flow.server_address
    yield "flags", " ".join(flags_of(flow))
    if detail.parent:
        yield "during", f"MCP call #{detail.parent}"
    if flow.twin:
        yield "twin", f"#{flow.twin}"
    for note in (*detail.twin_differences, *flow.recorded_notes):
        yield "note", note


def _call_contents(flow: Flow) -> dict[str, Any]:
    """Return an MCP call without its envelope, which would fill a small screen. Empty if a frame is not JSON-RPC."""
    if not flow.rpc:
        return {}
    record = call_record(flow)
    request = record["request"]
    reply = record["response"] or {}
    if not isinstance(request, dict) or not isinstance(reply, dict):
        return {}
    if reply and "jsonrpc" not in reply:
        return {}
    params = request.get("params")
    contents = {"params": params}
    if flow.tool and isinstance(params, dict):
        contents = {"arguments": params.get("arguments")}
    contents |= {"result": reply.get("result"), "error": reply.get("error")}
    return {title: value for title, value in contents.items() if value is not None}


def _waterfall(flow: Flow) -> Iterator[StyledLine]:
    """Draw each phase as a bar that starts where the one before it ends."""
    phases = {phase: milliseconds for phase, milliseconds in flow.timings.items() if milliseconds > 0}
    start = 0.0
    for phase, milliseconds in phases.items():
        scale = _WATERFALL_WIDTH / sum(phases.values())
        drawing = " " * int(start * scale) + bar(milliseconds * scale)
        yield StyledLine(f"{phase + ':':8} {format_duration(milliseconds):>6} {drawing}", "", _FIELD)
        start += milliseconds


def _side(flow: Flow, name: str, side: Side, max_length: int) -> Iterator[StyledLine]:
    yield from _headers(side.headers, max_length)
    yield StyledLine()
    yield from _body(flow, name, side.content, max_length)
    if side.trailers:
        yield StyledLine(f"{name}.trailers", "bold")
        yield from _headers(side.trailers, max_length)


def _headers(headers: Headers, max_length: int) -> Iterator[StyledLine]:
    return (StyledLine(one_line(f"{name}: {value}", max_length), "", _FIELD) for name, value in headers)


def _body(flow: Flow, name: str, content: Content, max_length: int) -> Iterator[StyledLine]:
    title = body_title(f"{name}.body", content)
    if content.is_empty:
        title += ": empty"
    yield StyledLine(title, "bold")
    yield from _content(content, max_length, f"flowtap show {flow.id} {name}.body")


def _content(content: Content, max_length: int, command: str) -> Iterator[StyledLine]:
    if content.is_empty:
        return
    value = content.value
    if isinstance(value, str):
        yield from _text_lines(value, _text_highlights(content.media_type), max_length, command)
    else:
        yield from _text_lines(_indented(value, max_length), _JSON, max_length, command)


def _text_highlights(media_type: str) -> _Highlights:
    if media_type.endswith(("html", "xml")):
        return _MARKUP
    if "event-stream" in media_type:
        return _FIELD
    return ()


def _text_lines(text: str, highlights: _Highlights, max_length: int, command: str) -> Iterator[StyledLine]:
    for line in printable(text[:max_length].replace("\r\n", "\n")).expandtabs(4).split("\n"):
        yield StyledLine(line, "", highlights)
    if len(text) > max_length:
        yield StyledLine(f"[Cut here. + shows more, and `{command}` all.]", "yellow")


def _indented(value: Any, max_length: int) -> str:
    """Write a value as indented JSON, but stop soon after `max_length` characters, however large it is."""
    pieces = []
    length = 0
    for piece in indented_json(value):
        pieces.append(piece)
        length += len(piece)
        if length > max_length:
            break
    return "".join(pieces)


def _messages(flow: Flow, max_length: int) -> Iterator[StyledLine]:
    """Yield the newest messages that fit, since a live stream grows at that end."""
    blocks = []
    index = len(flow.messages)
    budget = Budget(max_length)
    while index and budget.left > 0:
        index -= 1
        message = flow.messages[index]
        command = f"flowtap show {flow.id} messages[{index}].data"
        block = [_message_title(index, message), *_content(message.content, max_length // 10, command)]
        blocks.append(block)
        budget.spend(*(line.text for line in block))
    if index:
        yield StyledLine(f"[{counted(index, 'earlier message')}. + shows more.]", "yellow")
    if not blocks:
        yield StyledLine("No WebSocket frames, SSE events or gRPC messages.", "dim")
    for block in reversed(blocks):
        yield from block


def _message_title(index: int, message: Message) -> StyledLine:
    words = [f"[{index}] {_ARROWS[message.sender]} {message.sender}"]
    if message.time:
        words.append(format_time_of_day(message.time))
    words += [fact for fact in (message.event, message.content.problem) if fact]
    return StyledLine(one_line(" ".join(words), 200), "bold")
