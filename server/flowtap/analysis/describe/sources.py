"""Which request fields were copied from an earlier response, and from which."""

import heapq
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any, NamedTuple
from urllib.parse import unquote

from flowtap.analysis.evidence.columns import Column
from flowtap.analysis.evidence.fields import (
    Field,
    Parts,
    message_parts,
    messages_of,
    read_fields,
    request_parts,
    response_parts,
)
from flowtap.analysis.evidence.groups import Call, Endpoint, MessageCount, count_grpc_messages, count_messages, load
from flowtap.analysis.evidence.shapes import looks_random
from flowtap.analysis.read_context import ReadContext
from flowtap_store.jobs import stop_if_cancelled
from flowtap_store.model.content import Content
from flowtap_store.model.flow import Flow
from flowtap_store.model.sides import Side
from flowtap_store.secrets.discovery import scannable_text

SMALLEST_TELLTALE = 1000
_ITEMS_READ = 2000
_SCHEME = re.compile(r"[A-Za-z-]{3,20} (?=\S+\Z)")
_RUN = re.compile(r"\\u....|\\.|%..|([A-Za-z0-9]+)")  # Letters and digits, which no encoder escapes.
_WORD = re.compile(r"[\w.~+/%-]{8,}+(?:=++(?!\w))?", re.ASCII)


class Source(NamedTuple):
    endpoint: Endpoint
    field: Field
    flow: int
    """The first of the flows that handed a value out."""
    copies: int
    """How many of the field's values, counting repeats, came from there."""
    scheme: str = ""
    """What the client puts in front, such as `Bearer `."""
    changes_checked: int | None = None
    """Of small numbers, only the latest changes are checked and counted."""


class _Sighting(NamedTuple):
    endpoint: Endpoint
    field: Field
    flow: int


class Sources(NamedTuple):
    copied: dict[Column, Source]
    searched: int
    """How many of the earlier flows."""
    messages: MessageCount


class _Transfer(NamedTuple):
    """A request, a response or a message that may hold some of the values."""

    time: float
    serial: int
    parts: Parts
    server: tuple[Endpoint, int] | None
    """The endpoint and the flow, unless the client sent it."""


def find_sources(context: ReadContext, columns: list[Column], earlier: list[Call], until: float) -> Sources:
    """A value is a copy only if a response had it before any request did. Otherwise the server merely echoed it.

    `earlier` is oldest first. A socket's messages wait their turn among the flows that began while it was open.
    `until` is when the last of the values was sent.
    """
    unseen = _Unseen({text for column in columns for cell in column.scalars if (text := _telltale(cell.value))})
    first: dict[str, _Sighting] = {}
    waiting: list[_Transfer] = []

    def read_until(time: float) -> None:
        while waiting and waiting[0].time <= time:
            stop_if_cancelled()
            transfer = heapq.heappop(waiting)
            taken = unseen.take(transfer.parts)
            if transfer.server:
                endpoint, flow_id = transfer.server
                first.update({text: _Sighting(endpoint, field, flow_id) for text, field in taken.items()})

    searched = 0
    messages = MessageCount()
    for call, flow in load(context, earlier):
        if not unseen.texts:
            searched = len(earlier)
            break
        searched += 1
        messages += _messages_searched(call, flow, until)
        for transfer in unseen.transfers(flow):
            heapq.heappush(waiting, transfer)
        read_until(flow.started)
    read_until(float("inf"))
    return Sources({column: source for column in columns if (source := _source(column, first))}, searched, messages)


def _messages_searched(call: Call, flow: Flow, until: float) -> MessageCount:
    count = count_messages(call, flow, read=len(messages_of(flow)))
    if flow.frames and (flow.frames[-1].time or 0) >= until:
        count = MessageCount(count.read, count.read)  # The frames that were left out came too late to be a source.
    return count + count_grpc_messages(flow.request, _ITEMS_READ) + count_grpc_messages(flow.response, _ITEMS_READ)


class _Unseen:
    """The values that no flow has had so far. Most flows have none of them, and need not be parsed."""

    def __init__(self, texts: set[str]) -> None:
        self.texts = texts
        self._anchors = Counter(map(_anchor, texts))
        self._serials = count()

    def transfers(self, flow: Flow) -> Iterator[_Transfer]:
        def transfer(time: float | None, parts: Parts, sender: str) -> _Transfer:
            server = None if sender == "client" else (Endpoint.of(flow), flow.id)
            return _Transfer(time or flow.started, next(self._serials), parts, server)

        if self._may_be_in(flow.request.content, flow.url, *_header_values(flow.request)):
            yield transfer(flow.started, request_parts(flow), "client")
        if flow.response and self._may_be_in(flow.response.content, *_header_values(flow.response)):
            yield transfer(flow.started, response_parts(flow), "server")
        for index, message in enumerate(messages_of(flow)):
            if self._may_be_in(message.content):
                yield transfer(message.time, message_parts(index, message), message.sender)

    def _may_be_in(self, content: Content, *texts: str) -> bool:
        runs = _RUN.findall("\n".join([*texts, scannable_text(content)]))
        return "" in self._anchors or not self._anchors.keys().isdisjoint(runs)

    def take(self, parts: Parts) -> dict[str, Field]:
        found: dict[str, Field] = {}
        for text, field in _texts(parts, self.texts):
            found.setdefault(text, field)
        self.texts.difference_update(found)
        for anchor in map(_anchor, found):
            self._anchors[anchor] -= 1
            if not self._anchors[anchor]:
                del self._anchors[anchor]
        return found


def _header_values(side: Side) -> list[str]:
    return [value for _, value in side.headers]


def _anchor(text: str) -> str:
    return max(_RUN.findall(text), key=len, default="")


def _telltale(value: Any) -> str | None:
    """The part of a value that is too particular to turn up in a response by chance."""
    if type(value) is int:
        return str(value) if SMALLEST_TELLTALE <= value < 10**30 else None
    if not isinstance(value, str):
        return None
    text = value.removeprefix(_scheme(value))
    is_particular = looks_random(text) or (len(text) >= 4 and any(map(str.isdigit, text))) or len(text) >= 12
    return text if is_particular else None


def _scheme(value: Any) -> str:
    found = _SCHEME.match(value) if isinstance(value, str) else None
    return found[0] if found and len(value) - found.end() >= 8 else ""


def _texts(parts: Parts, wanted: set[str]) -> Iterator[tuple[str, Field]]:
    """Values also hide in longer ones: a cursor in a link, a token in a page or a redirect."""
    for field, found in read_fields(parts, _ITEMS_READ)[0].items():
        if field[1:] == ("headers", "content-type"):
            continue
        for _, value in found:
            if type(value) in (str, int):
                yield from ((text, field) for text in _pieces(str(value)) if text in wanted)


def _pieces(text: str) -> Iterable[str]:
    if len(text) <= 8 or text.isalnum():
        return (text,)
    words = _WORD.findall(text)
    return (text, *words, *map(unquote, words), *text.split("/")[-2:], text.rpartition(" ")[2])


def _source(column: Column, first: dict[str, _Sighting]) -> Source | None:
    found = [(sighting, cell) for _, cell in column.series if (sighting := first.get(_telltale(cell.value) or ""))]
    if not found:
        return None
    [((endpoint, field), copies)] = Counter(sighting[:2] for sighting, _ in found).most_common(1)
    # Numbers and dates meet by chance, but then all over the place.
    if copies < len(column.series) * (0.1 if column.is_random else 0.5):
        return None
    sighting, cell = next(pair for pair in found if pair[0][:2] == (endpoint, field))
    return Source(endpoint, field, sighting.flow, copies, _scheme(cell.value))
