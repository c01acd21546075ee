"""One flow as text. Its sections share the space fairly, so that no large cookie or body pushes another out."""

import json
import re
from functools import partial
from typing import Any

from flowtap.analysis.detail import Detail
from flowtap.analysis.evidence.quoting import literal
from flowtap.analysis.listing import flags_of
from flowtap.analysis.related import Hop
from flowtap.analysis.wanted_frames import MESSAGES_AT_EACH_END
from flowtap.render.differences import without_common_start
from flowtap.render.listing import row_lines
from flowtap.render.model_call import model_call_sections
from flowtap.render.outline import outline
from flowtap.render.text import ANSWER_CHARACTERS, Budget, SectionWriter, head_of, one_line, printable
from flowtap_store.codecs.json import JsonCodec
from flowtap_store.codecs.plain import BinaryCodec
from flowtap_store.codecs.xml import XmlCodec
from flowtap_store.errors import UsageError
from flowtap_store.model.content import Content
from flowtap_store.model.diff import FieldChange
from flowtap_store.model.field_path import format_path
from flowtap_store.model.flow import Flow
from flowtap_store.model.headers import Headers
from flowtap_store.model.json_values import JSON_STRING, as_text, to_json
from flowtap_store.model.message import Message
from flowtap_store.model.page_load import PageLoad
from flowtap_store.model.text import LABEL
from flowtap_store.protocols.background import is_after_load
from flowtap_store.units import counted, format_duration, format_size, format_time, format_time_of_day

# A string, or white space that can go. The space between two JSON documents stays.
_STRING_OR_PADDING = re.compile(rf"({JSON_STRING})|\s++(?![\[{{])|(?<=[:,\[])\s++", re.DOTALL)
_NEXT_STEP_LINE = 160
"""The characters kept for the line that says how to see the rest."""
_NOTES_SHOWN = 4
_CHANGES_SHOWN = 6
_HOPS_SHOWN = 9
_LONGEST_CHANGE = 100
_BEFORE_A_DIFFERENCE = _LONGEST_CHANGE // 3
_LONGEST_URL = 500
_LONGEST_HEADER_VALUE = 300
_LONGEST_MESSAGE = 300
_LONGEST_OUTLINE = 3000
_LARGEST_COMPACTED_BODY = 10 * ANSWER_CHARACTERS


def render_flow(detail: Detail, characters: int = ANSWER_CHARACTERS) -> str:
    """Return the flow in at most `characters` characters."""
    flow = detail.flow
    opening = "\n".join(_opening_lines(detail))
    sections = _related_flow_sections(detail)
    shown_as_model_call: set[str] = set()
    if flow.llm:
        model_sections, shown_as_model_call = model_call_sections(flow)
        sections += model_sections
    for name, side in flow.sides.items():
        if side.headers:
            sections.append(_headers_section(f"{name}.headers", side.headers))
        shows_empty_body = name == "response" and not flow.pending and not flow.messages
        if name not in shown_as_model_call and (shows_empty_body or not side.content.is_empty):
            sections.append(_body_section(f"{name}.body", side.content, flow))
        if side.trailers:
            sections.append(_headers_section(f"{name}.trailers", side.trailers))
    if flow.messages and "response" not in shown_as_model_call:
        sections.append(partial(_messages_text, flow.messages, detail.skipped_messages))
    return "\n".join([opening, *Budget(characters - len(opening)).share(sections)])


def render_value(value: Any, path: str, offset: int) -> str:
    """Return the value alone or, if it is too long, one piece of it and how to get the next.

    Raises:
        UsageError: The offset is past the value's end.
    """
    text = as_text(value) or '""'
    if offset >= len(text):
        raise UsageError(f"The offset is past the end: {one_line(path, 200)} has {len(text)} characters.")
    shown, taken = head_of(text[offset : offset + ANSWER_CHARACTERS], ANSWER_CHARACTERS - _NEXT_STEP_LINE)
    if taken == len(text):
        return shown
    end = offset + taken
    note = f"Characters {offset}-{end} of {len(text)}."
    if end < len(text):
        note += f" Next: the same call with offset={end}, or a narrower select."
    return f"{shown}\n[{note}]"


def render_found(detail: Detail) -> str:
    """Return the text around each match, under its offset and its field."""
    flow = detail.flow
    found = detail.found
    assert found, "the detail was read with `find`"
    lines = []
    for excerpt in found.excerpts:
        place = f"{one_line(excerpt.select, 100)} offset {excerpt.offset}"
        if excerpt.as_sent:
            place += " as sent"
        if excerpt.path != excerpt.select:
            place += f", in {one_line(excerpt.path, 150)}"
        lines.append(f"{place}: {one_line(excerpt.text, 800)}")
    total = "1 match" if found.count == 1 else f"{found.count} matches"
    if found.is_capped:
        total = f"At least {total}"
    lines.insert(0, f"{total} in #{flow.id}.")
    if found.next:
        select, offset = found.next
        lines.append(f"More: the same call with select={one_line(select, 100)} and offset={offset}.")
    if found.unsearched:
        lines.append(f"Not fully searched, as it is cut, unrecorded or undecodable: {', '.join(found.unsearched)}.")
    lines += [f"Note: {caveat}" for caveat in found.caveats]
    if not found.count and LABEL.search(as_text(flow.view)):
        lines.append("Secrets were not searched. Find one by its label.")
    return "\n".join(lines)


def default_selection(flow: Flow) -> str:
    """Return the path that is paged through when a call has an offset but no select."""
    if flow.frames:
        return "messages"
    return "response.body"


def _opening_lines(detail: Detail) -> list[str]:
    flow = detail.flow
    url = one_line(flow.url, _LONGEST_URL)
    if len(flow.url) > _LONGEST_URL:
        url += f" [{len(flow.url)} characters; select request.url]"
    lines = [f"#{flow.id} {one_line(flow.method, 20)} {url} → {_status_text(flow)}", _facts_line(detail)]
    if flow.operation and not flow.rpc and not flow.request.path.endswith(f"/{flow.operation}"):
        lines.append(f"operation: {one_line(flow.operation, 400)}")
    if flow.failure:
        lines.append(f"error: {one_line(flow.failure, 400)}")
    if flow.page:
        lines.append(_page_line(flow.page, flow))
    if flow.initiator:
        fetched_by = f"#{detail.initiator} " if detail.initiator else ""
        lines.append(f"initiator: {fetched_by}{one_line(flow.initiator, 240)}")
    lines += _redirect_lines(detail.redirects, flow.id)
    lines += _rewrite_lines(detail.rewrites)
    lines += [f"note: {one_line(note, 240)}" for note in flow.notes[:_NOTES_SHOWN]]
    if len(flow.notes) > _NOTES_SHOWN:
        lines.append(f"[{len(flow.notes)} notes; select notes]")
    return lines


def _page_line(page: PageLoad, flow: Flow) -> str:
    line = f"page {page.number}"
    if page.title:
        line += f": {one_line(page.title, 120)}"
    if page.started is not None and flow.started >= page.started:
        line += f"; at +{format_duration((flow.started - page.started) * 1000)}"
    if is_after_load(flow):
        line += f", after onLoad at +{format_duration(page.load_ms)}"
    return line


def _redirect_lines(chain: list[Hop], flow_id: int) -> list[str]:
    """Show a chain. Of a long one, show the ends and the flow's own neighbours."""
    if not chain:
        return []
    own = [hop.id for hop in chain].index(flow_id)
    lines = ["redirect chain:"]
    for index, hop in enumerate(chain):
        is_near = min(index, abs(index - own), len(chain) - 1 - index) <= 1
        if is_near or len(chain) <= _HOPS_SHOWN:
            lines.append(
                f"  #{hop.id} {one_line(hop.method, 12)} {one_line(hop.url, 120)} {hop.status or 'no response'}"
            )
        elif lines[-1] != "  …":
            lines[0] = f"redirect chain of {len(chain)} flows:"
            lines.append("  …")
    if chain[-1].location:
        lines.append(f"  then {one_line(chain[-1].location, 120)}, for which no request was found")
    return lines


def _rewrite_lines(changes: list[FieldChange]) -> list[str]:
    if not changes:
        return []
    lines = ["rewritten (select original.request or original.response for what came in):"]
    lines += [
        f"  {one_line(change.path, 120)}: {one_line(_change_text(change))}" for change in changes[:_CHANGES_SHOWN]
    ]
    if len(changes) > _CHANGES_SHOWN:
        lines.append(f"  and at least {counted(len(changes) - _CHANGES_SHOWN, 'more field')}")
    return lines


def _change_text(change: FieldChange) -> str:
    before = change.before
    after = change.after
    if change.kind == "added":
        return f"added {literal(after, _LONGEST_CHANGE)}"
    if change.kind == "removed":
        return f"removed {literal(before, _LONGEST_CHANGE)}"
    if isinstance(before, str) and isinstance(after, str):
        before, after = without_common_start(before, after, longest=2 * _BEFORE_A_DIFFERENCE, kept=_BEFORE_A_DIFFERENCE)
    return f"{literal(before, _LONGEST_CHANGE)} → {literal(after, _LONGEST_CHANGE)}"


def _status_text(flow: Flow) -> str:
    if flow.response:
        return f"{flow.response.status or 'answered'} {one_line(flow.response.reason, 60)}".strip()
    if flow.pending:
        return "pending"
    return "no response"


def _facts_line(detail: Detail) -> str:
    flow = detail.flow
    facts = [format_time(flow.started)]
    if flow.duration_ms is not None:
        facts.append(_duration_text(flow.duration_ms, flow))
    versions = dict.fromkeys(side.version for side in flow.sides.values() if side.version)
    if versions:
        facts.append(", answered in ".join(versions))
    facts.append(f"capture {flow.capture} ({flow.source})")
    if flow.client:
        facts.append(f"client {flow.client}")
    if detail.parent:
        facts.append(f"during MCP call #{detail.parent}")
    facts += flags_of(flow)
    return one_line("; ".join(facts), 400)


def _duration_text(duration_ms: float, flow: Flow) -> str:
    phases = ", ".join(f"{phase} {format_duration(spent)}" for phase, spent in flow.timings.items() if spent >= 0.5)
    if "connect" in flow.timings and sum(flow.timings.values()) > duration_ms + 1:
        phases += "; connecting came before the request"
    if not phases:
        return format_duration(duration_ms)
    return f"{format_duration(duration_ms)} ({phases})"


def _related_flow_sections(detail: Detail) -> list[SectionWriter]:
    """Return the sections about the other proxy's record of this flow, and the requests made during an MCP call."""
    flow = detail.flow
    sections = []
    if flow.twin:
        verdict = "where it differs:" if detail.twin_differences else "the same."
        title = f"Also recorded as #{flow.twin}, {verdict}"
        lines = [f"  {one_line(line, 300)}" for line in detail.twin_differences]
        sections.append(_list_section(title, lines, len(lines), f"get_flow id={flow.twin}"))
    if detail.children:
        total = detail.children.total
        title = f"HTTP during this call ({total})"
        lines = [f"  {line}" for line in row_lines(detail.children.rows)]
        sections.append(_list_section(title, lines, total, f'list_flows filter="parent:{flow.id}"'))
    return sections


def _list_section(title: str, lines: list[str], total: int, next_step: str) -> SectionWriter:
    """Return a section with the first lines of `total`. `next_step` says how to see the rest."""

    def render(characters: int) -> str:
        shown = Budget(characters - len(title) - _NEXT_STEP_LINE).take(lines)
        if len(shown) < total:
            shown.append(f"  [{total - len(shown)} more; {next_step}]")
        return "\n".join([title, *shown])

    return render


def _headers_section(path: str, headers: Headers) -> SectionWriter:
    lines = []
    for name, value in headers:
        line = f"  {one_line(name, 100)}: {one_line(value, _LONGEST_HEADER_VALUE)}"
        if len(value) > _LONGEST_HEADER_VALUE:
            line += f" [{len(value)} characters; select {path}.{one_line(format_path((name.lower(),)), 110)}]"
        lines.append(line)
    return _list_section(path, lines, len(lines), f"select {path}")


def body_title(path: str, content: Content) -> str:
    """Return the path, with the body's format, size and problems."""
    facts = []
    if not isinstance(content.codec, BinaryCodec):  # Its placeholder says the same.
        facts += [content.codec.name, format_size(content.size)]
    if content.problem:
        facts.append(content.problem)
    facts += content.codec.warnings(content)
    if not facts:
        return path
    return f"{path} ({one_line(', '.join(facts), 200)})"


def _body_section(path: str, content: Content, flow: Flow) -> SectionWriter:
    title = body_title(path, content)
    if flow.messages and not flow.frames and content.codec.is_stream:
        return lambda _: f"{title}: see messages"
    if content.is_empty:
        return lambda _: f"{title}: empty"
    text = _body_text(content)

    def render(characters: int) -> str:
        if len(text) < characters:  # Do not escape a long text that cannot fit anyway.
            whole = f"{title}\n{printable(text)}"
            if len(whole) <= characters:
                return whole
        characters -= len(title) + _NEXT_STEP_LINE
        if isinstance(content.value, dict | list):
            shown = outline(content.value, min(characters, _LONGEST_OUTLINE))
            return f"{title}\n{shown}\n[An outline. Select {path} or any path below it.]"
        shown, taken = head_of(text, characters)
        return f"{title}\n{shown}\n[{taken} of {len(text)} characters; select {path} with offset={taken}]"

    return render


def _body_text(content: Content) -> str:
    """Return a body as one text. JSON and XML are shown as they were sent, since their fields leave some of it out."""
    if isinstance(content.codec, XmlCodec):
        return content.text
    if isinstance(content.codec, JsonCodec) and content.has_fields and len(content.data) < _LARGEST_COMPACTED_BODY:
        return _STRING_OR_PADDING.sub(_compact_token, content.text)
    return as_text(content.value)


def _compact_token(token: re.Match[str]) -> str:
    """Drop padding, or the needless escapes of a string. Unlike parsing the body, this keeps repeated keys."""
    if token[1] is None:
        return ""
    return to_json(json.loads(token[1], strict=False))


def _messages_text(messages: tuple[Message, ...], skipped: int, characters: int) -> str:
    """Show the first and the last messages, since a stream's trouble is usually at one end.

    `skipped` messages were not loaded, and belong between the two ends.
    """
    total = len(messages) + skipped
    budget = Budget(characters - _NEXT_STEP_LINE)
    from_the_start = enumerate(messages[:MESSAGES_AT_EACH_END])
    first = Budget(budget.left // 2).take(_message_line(index, message) for index, message in from_the_start)
    budget.spend(*first)
    from_the_end = reversed(range(len(first), len(messages))[-MESSAGES_AT_EACH_END:])
    last = budget.take(_message_line(index + skipped, messages[index]) for index in from_the_end)

    lines = [f"messages ({total}; select messages[N].data for one whole)", *first]
    gap_start = len(first)
    gap_end = total - len(last)
    if gap_start < gap_end:
        lines.append(f"  [{counted(gap_end - gap_start, 'more message')}; select messages[{gap_start}:{gap_end}]]")
    return "\n".join([*lines, *reversed(last)])


def _message_line(index: int, message: Message) -> str:
    line = f"  [{index}] {message.sender}"
    if message.time is not None:
        line += f" {format_time_of_day(message.time)}"
    if message.event:
        line += f" {one_line(message.event, 40)}"
    if message.content.problem:
        line += f" ({message.content.problem})"
    line += ": "
    if message.data is not None:
        line += one_line(as_text(message.data), _LONGEST_MESSAGE)
    return line
