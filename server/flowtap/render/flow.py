"""One flow. Its sections share the room fairly, so that no giant cookie or body pushes another out."""

import json
import re
from collections.abc import Callable
from typing import Any

from flowtap.analysis.detail import Detail
from flowtap.analysis.listing import flags_of
from flowtap.render.listing import row_line
from flowtap.render.outline import outline
from flowtap.render.text import ROOM, fitting, head_of, one_line, printable
from flowtap_store.codecs.json import JsonCodec
from flowtap_store.codecs.plain import BinaryCodec
from flowtap_store.codecs.xml import XmlCodec
from flowtap_store.errors import UsageError
from flowtap_store.model.content import Content
from flowtap_store.model.field_path import format_path
from flowtap_store.model.flow import Flow
from flowtap_store.model.headers import Headers
from flowtap_store.model.json_values import JSON_STRING, as_text
from flowtap_store.model.message import Message
from flowtap_store.units import counted, format_duration, format_size, format_time

type _Section = Callable[[int], str]
"""Takes the room that it may use."""

_STRING_OR_PADDING = re.compile(rf"({JSON_STRING})|\s++(?![\[{{])|(?<=[:,\[])\s++", re.DOTALL)
_HINT_ROOM = 160
_NOTES_SHOWN = 4
_URL = 500
_HEADER_VALUE = 300
_MESSAGE = 300


def render_flow(detail: Detail, room: int = ROOM) -> str:
    flow = detail.flow
    opening = "\n".join(_opening(detail))
    sections = []
    if flow.twin:
        title = f"Also recorded as #{flow.twin}, " + ("where it differs:" if detail.twin_differences else "the same.")
        lines = [f"  {one_line(line, 300)}" for line in detail.twin_differences]
        sections.append(_lines(title, lines, f"get_flow id={flow.twin}"))
    if children := detail.children:
        title, rows = f"HTTP during this call ({children.total})", [f"  {row_line(row)}" for row in children.rows]
        sections.append(_lines(title, rows, f'list_flows filter="parent:{flow.id}"', children.total))
    for name, side in flow.sides.items():
        if side.headers:
            sections.append(_headers(f"{name}.headers", side.headers))
        # A stream is shown as its messages.
        is_stream = flow.messages and not flow.frames and side.content.codec.is_stream
        if not side.content.is_empty or (name == "response" and not flow.pending and not flow.messages):
            sections.append(_body(f"{name}.body", side.content, title_only=bool(is_stream)))
        if side.trailers:
            sections.append(_headers(f"{name}.trailers", side.trailers))
    if flow.messages:
        sections.append(_messages(flow.messages))
    return "\n".join([opening, *_share(sections, room - len(opening))])


def render_value(value: Any, path: str, offset: int = 0, room: int = ROOM) -> str:
    """The value alone or, if it is too long, one piece of it and the way to the next."""
    text = '""' if value == "" else as_text(value)
    if offset >= len(text):
        raise UsageError(f"The offset is past the end: {one_line(path, 200)} has {len(text)} characters.")
    shown, taken = head_of(text[offset : offset + room], room - _HINT_ROOM)
    if taken == len(text):
        return shown
    end = offset + taken
    way_on = f" Next: the same call with offset={end}, or a narrower select." if end < len(text) else ""
    return f"{shown}\n[Characters {offset}-{end} of {len(text)}.{way_on}]"


def _opening(detail: Detail) -> list[str]:
    flow, response = detail.flow, detail.flow.response
    outcome = "pending" if flow.pending else "no response"
    if response:
        outcome = f"{response.status or 'answered'} {one_line(response.reason, 60)}".strip()
    url = one_line(flow.url, _URL)
    if len(flow.url) > _URL:
        url += f" [{len(flow.url)} characters; select request.url]"
    phases = ", ".join(f"{phase} {format_duration(spent)}" for phase, spent in flow.timings.items() if spent >= 0.5)
    if flow.duration_ms is not None and sum(flow.timings.values()) > flow.duration_ms + 1 and "connect" in flow.timings:
        phases += "; connecting came before the request"
    facts = [
        format_time(flow.started),
        flow.duration_ms is not None and format_duration(flow.duration_ms) + (phases and f" ({phases})"),
        flow.request.version,
        f"capture {flow.capture} ({flow.source})",
        flow.client and f"client {flow.client}",
        detail.parent and f"during MCP call #{detail.parent}",
        *flags_of(flow),
    ]
    lines = [
        f"#{flow.id} {one_line(flow.method, 20)} {url} → {outcome}",
        one_line("; ".join(str(fact) for fact in facts if fact), 400),
    ]
    if flow.failure:
        lines.append(f"error: {one_line(flow.failure, 400)}")
    lines += [f"note: {one_line(note, 240)}" for note in flow.notes[:_NOTES_SHOWN]]
    if len(flow.notes) > _NOTES_SHOWN:
        lines.append(f"[{len(flow.notes)} notes; select notes]")
    return lines


def _share(sections: list[_Section], room: int) -> list[str]:
    """The small sections take what they need, and the big ones split the rest."""
    texts = [section(room) for section in sections]
    for served, index in enumerate(sorted(range(len(texts)), key=lambda index: len(texts[index]))):
        share = room // (len(texts) - served) - 1
        if len(texts[index]) > share:
            texts[index] = sections[index](share)
        room -= len(texts[index]) + 1
    return texts


def _lines(title: str, lines: list[str], way_on: str, total: int | None = None) -> _Section:
    def render(room: int) -> str:
        kept = fitting(lines, room - len(title) - _HINT_ROOM)
        if rest := (total or len(lines)) - len(kept):
            kept.append(f"  [{rest} more; {way_on}]")
        return "\n".join([title, *kept])

    return render


def _headers(path: str, headers: Headers) -> _Section:
    def line(name: str, value: str) -> str:
        shown = f"  {one_line(name, 100)}: {one_line(value, _HEADER_VALUE)}"
        if len(value) <= _HEADER_VALUE:
            return shown
        return f"{shown} [{len(value)} characters; select {path}.{one_line(format_path((name.lower(),)), 110)}]"

    return _lines(path, [line(name, value) for name, value in headers], f"select {path}")


def body_title(path: str, content: Content) -> str:
    facts = []
    if not isinstance(content.codec, BinaryCodec):  # Its placeholder says the same.
        facts += [content.codec.name, format_size(content.size)]
    if content.problem:
        facts.append(content.problem)
    facts += content.codec.warnings(content)
    return f"{path} ({one_line(', '.join(facts), 200)})" if facts else path


def _body(path: str, content: Content, *, title_only: bool) -> _Section:
    title = body_title(path, content)
    if content.is_empty or title_only:
        return lambda _: f"{title}: {'see messages' if title_only else 'empty'}"
    value = content.value
    text = _shown_text(content)

    def render(room: int) -> str:
        if len(text) < room and len(whole := f"{title}\n{printable(text)}") <= room:
            return whole
        room -= len(title) + _HINT_ROOM
        if isinstance(value, dict | list):
            return f"{title}\n{outline(value, min(room, 3000))}\n[An outline. Select {path} or any path below it.]"
        shown, taken = head_of(text, room)
        return f"{title}\n{shown}\n[{taken} of {len(text)} characters; select {path} with offset={taken}]"

    return render


def _shown_text(content: Content) -> str:
    """Return a body as one text. JSON and XML are shown as they were sent, since their fields leave some of it out."""
    if isinstance(content.codec, XmlCodec):
        return content.text
    if isinstance(content.codec, JsonCodec) and content.has_fields and len(content.data) < 10 * ROOM:
        return _compact(content.text)
    return as_text(content.value)


def _compact(source: str) -> str:
    """JSON without its padding and escapes. Unlike a parsed value, it keeps repeated keys."""
    return _STRING_OR_PADDING.sub(
        lambda token: json.dumps(json.loads(token[1], strict=False), ensure_ascii=False) if token[1] else "", source
    )


def message_line(index: int, message: Message, room: int | None = _MESSAGE) -> str:
    time = "" if message.time is None else f" {format_time(message.time)[11:]}"
    event = f" {one_line(message.event, 40)}" if message.event else ""
    problem = f" ({message.content.problem})" if message.content.problem else ""
    data = "" if message.data is None else as_text(message.data)
    return f"  [{index}] {message.sender}{time}{event}{problem}: {one_line(data, room)}"


def _messages(messages: tuple[Message, ...]) -> _Section:
    """The first and the last, since a stream's trouble is usually at one end."""

    def render(room: int) -> str:
        room -= _HINT_ROOM
        first = fitting((message_line(*pair) for pair in enumerate(messages)), room // 2)
        backwards = (message_line(index, messages[index]) for index in reversed(range(len(first), len(messages))))
        last = fitting(backwards, room - sum(len(line) + 1 for line in first))[::-1]
        start, end = len(first), len(messages) - len(last)
        gap = [f"  [{counted(end - start, 'more message')}; select messages[{start}:{end}]]"] if end > start else []
        return "\n".join([f"messages ({len(messages)}; select messages[N].data for one whole)", *first, *gap, *last])

    return render


def default_selection(flow: Flow) -> str:
    """What an offset without a select pages through."""
    return "messages" if flow.frames else "response.body"
