"""Where did this come from? The first place that carried a value, and every other, counted."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from urllib.parse import unquote

from flowtap.analysis.fields import Field, field_of, format_field
from flowtap.analysis.groups import Endpoint
from flowtap.analysis.lens import Coverage, Lens
from flowtap.analysis.quoting import Quoter
from flowtap.analysis.shapes import jwt_claims, jwt_expiry
from flowtap_store.bodies.content import Content, Kind
from flowtap_store.errors import UsageError
from flowtap_store.flow import Flow
from flowtap_store.parts import to_text
from flowtap_store.paths import Path, as_text
from flowtap_store.queries import Order
from flowtap_store.secrets.discovery import scannable_text
from flowtap_store.secrets.spans import LABEL, Span, find_spans
from flowtap_store.secrets.values import MIN_LENGTH, base64_spellings

MOST_USES = 100
MAX_LENGTH = 20_000
_ESCAPES = {"%": "URL-encoded", "\\": "JSON-escaped", "&": "HTML-escaped", "+": "URL-encoded"}
_NEVER_ESCAPED = re.compile(r"[A-Za-z0-9]+")
_BASE64, _PARTIAL = "base64", "partial"


@dataclass(frozen=True, kw_only=True)
class Origin:
    flow: int
    endpoint: str
    path: str
    sent: bool
    """By the client. Otherwise it was received."""
    encoding: str | None
    time: float


@dataclass(frozen=True, kw_only=True)
class Use:
    """The flows that carried the value at one place of one endpoint."""

    endpoint: str
    path: str
    sent: bool
    encoding: str | None
    count: int
    errors: int
    first: int
    last: int


@dataclass(frozen=True, kw_only=True)
class Jwt:
    expires: float | None
    late_uses: int
    """The flows that sent it after that."""
    late_outcomes: dict[str, int]
    first_late_use: int | None


@dataclass(frozen=True, kw_only=True)
class Trace:
    origin: Origin | None
    """None if no flow carried the value."""
    flows: int
    uses: list[Use]
    """Sent before received, and the commonest first. The origin itself is left out."""
    use_count: int
    """Including those beyond `MOST_USES`."""
    jwt: Jwt | None
    partial: int
    """The flows that have it only within a longer word or number. They are traced if no flow has it whole."""
    is_partial: bool
    unsearchable: int
    """The flows with a body that was cut, undecodable or not recorded."""
    searched: int
    coverage: Coverage | None


class _Hit(NamedTuple):
    time: float
    path: Path
    sent: bool
    encoding: str | None
    is_whole: bool


class _Needle:
    """A value in all its spellings."""

    def __init__(self, value: str) -> None:
        self.value = value
        # A plus and a space stand for each other in forms, and the value may have been copied from a URL.
        self._plain = list(dict.fromkeys([value, unquote(value), value.replace(" ", "+"), value.replace("+", " ")]))
        self._base64 = sorted(spelling for spelling in base64_spellings(value) if len(spelling) >= MIN_LENGTH)
        spellings = (*self._plain, *self._base64)
        self._anchors = {max(_NEVER_ESCAPED.findall(spelling), key=len, default="") for spelling in spellings}

    def may_be_in(self, text: str) -> bool:
        """Quick, and never wrongly false."""
        return any(anchor in text for anchor in self._anchors)

    def spans(self, text: str) -> list[Span]:
        return find_spans(text, self._find) if self.may_be_in(text) else []

    def _find(self, text: str) -> Iterator[Span]:
        for spelling in (*self._plain, *self._base64):
            for match in re.finditer(re.escape(spelling), text):
                start, end = match.span()
                edges = (text[max(0, start - 1) : start + 1], text[end - 1 : end + 1])
                is_partial = any(len(edge) == 2 and edge.isascii() and edge.isalnum() for edge in edges)
                # After an escape such as %20, it is whole one layer down.
                is_partial &= not re.search(r"(%..|\\u....|\\[nrt])\Z", text[max(0, start - 6) : start])
                yield Span(start, end, _BASE64 if spelling in self._base64 else _PARTIAL * is_partial)

    def find(self, text: str) -> tuple[str | None, bool] | None:
        """How it is encoded in `text`, and whether it stands there whole."""
        if not (spans := self.spans(text)):
            return None
        start, end, how = min(spans, key=lambda span: span.secret)
        if how == _BASE64:
            return how, True
        escapes = (name for mark, name in _ESCAPES.items() if text.count(mark, start, end) > self.value.count(mark))
        return next(escapes, None), how != _PARTIAL


@dataclass
class _Tally:
    first: int
    last: int = 0
    count: int = 0
    errors: int = 0


type _Place = tuple[Endpoint, Field, bool, str | None]


@dataclass
class _Trail:
    expires: float | None
    flows: int = 0
    origin: tuple[_Hit, int, Endpoint] | None = None
    places: dict[_Place, _Tally] = field(default_factory=dict)
    late: Counter[str] = field(default_factory=Counter)
    first_late: int | None = None

    def add(self, flow: Flow, hits: list[_Hit]) -> None:
        self.flows += 1
        endpoint, earliest = Endpoint.of(flow), min(hits, key=lambda hit: hit.time)
        if self.origin is None or earliest.time < self.origin[0].time:
            self.origin = (earliest, flow.id, endpoint)
        for place in dict.fromkeys(_place(endpoint, hit) for hit in hits):
            tally = self.places.setdefault(place, _Tally(flow.id))
            tally.last, tally.count, tally.errors = flow.id, tally.count + 1, tally.errors + flow.failed
        if self.expires is not None and any(hit.sent and hit.time >= self.expires for hit in hits):
            self.late[str(flow.status or "no status")] += 1
            self.first_late = self.first_late or flow.id


def _place(endpoint: Endpoint, hit: _Hit) -> _Place:
    return endpoint, field_of(hit.path), hit.sent, hit.encoding


def trace(lens: Lens, value: str, filter: str) -> Trace:
    """
    Raises:
        UsageError: The value is empty or too long.
        NotFoundError: It is a label that stands for nothing.
    """
    if not 0 < len(value := value.strip()) <= MAX_LENGTH:
        raise UsageError(f"Give a value of 1 to {MAX_LENGTH} characters to trace, or a secret's label.")
    needle = _Needle(lens.store.vault.resolve(value))
    whole, partial = _Trail(jwt_expiry(needle.value)), _Trail(None)
    query, searched, unsearchable = lens.store.query(filter, Order.OLDEST), 0, 0
    scan = query.scan(seconds=lens.seconds)
    for _, flow in scan:
        searched += 1
        unsearchable += not all(side.content.complete for side in flow.sides.values())
        if hits := list(_hits(flow, needle)):
            whole_hits = [hit for hit in hits if hit.is_whole]
            (whole if whole_hits else partial).add(flow, whole_hits or hits)
    trail = whole if whole.flows else partial
    origin, uses, use_count = _report(trail, _Names(lens, needle, value))
    late = {"late_uses": whole.late.total(), "late_outcomes": dict(whole.late.most_common())}
    jwt = Jwt(expires=whole.expires, first_late_use=whole.first_late, **late)  # type: ignore[arg-type]
    return Trace(
        origin=origin,
        flows=trail.flows,
        uses=uses,
        use_count=use_count,
        jwt=None if jwt_claims(needle.value) is None else jwt,
        partial=partial.flows,
        is_partial=bool(partial.flows) and not whole.flows,
        unsearchable=unsearchable,
        searched=searched,
        coverage=Coverage(scan.examined, query.count()) if scan.timed_out else None,
    )


class _Names:
    """Masks endpoints and paths. A traced secret may be a key or a segment in a flow that does not give it away."""

    def __init__(self, lens: Lens, needle: _Needle, asked: str) -> None:
        self._quoter, self._needle = Quoter(lens), needle
        self._label = asked if lens.masked and LABEL.search(asked) else None

    def text(self, flow_id: int, text: str) -> str:
        text = self._quoter.text(flow_id, text)
        if self._label:
            for start, end, how in reversed(self._needle.spans(text)):
                if how != _PARTIAL or end - start >= MIN_LENGTH:
                    text = text[:start] + self._label + text[end:]
        return text

    def path(self, flow_id: int, path: Path) -> str:
        named = (self.text(flow_id, step) if isinstance(step, str) else step for step in path[2:])
        return format_field((*path[:2], *named))


def _report(trail: _Trail, names: _Names) -> tuple[Origin | None, list[Use], int]:
    if trail.origin is None:
        return None, [], 0
    hit, flow_id, endpoint = trail.origin
    origin = Origin(
        flow=flow_id,
        endpoint=names.text(flow_id, str(endpoint)),
        path=names.path(flow_id, hit.path),
        sent=hit.sent,
        encoding=hit.encoding,
        time=hit.time,
    )
    places = [pair for pair in trail.places.items() if pair[0] != _place(endpoint, hit) or pair[1].count > 1]
    places.sort(key=lambda pair: (not pair[0][2], -pair[1].count))
    uses = [
        Use(
            endpoint=names.text(tally.first, str(endpoint)),
            path=names.path(tally.first, place),
            sent=sent,
            encoding=encoding,
            **vars(tally),
        )
        for (endpoint, place, sent, encoding), tally in places[:MOST_USES]
    ]
    return origin, uses, len(places)


def _hits(flow: Flow, needle: _Needle) -> Iterator[_Hit]:
    """Each place once, under its most specific name: a cookie is not also a header, nor an event a body."""
    time = flow.started
    if needle.may_be_in(flow.url):
        parts = {"path": flow.request.path, "query": flow.view["request"]["query"]}
        found = list(_within(parts, ("request",), needle, flow.url))
        found = found or list(_within(flow.url, ("request", "url"), needle))
        yield from (_Hit(time, path, True, *how) for path, how in found)
    has_messages = not flow.frames and bool(flow.messages)
    for name, side in flow.sides.items():
        found = []
        if needle.may_be_in("\n".join(value for _, value in side.headers + side.trailers)):
            view = flow.view[name]
            found = list(_within(view["cookies"], (name, "cookies"), needle))
            covered = ("cookie", "set-cookie", ":path") if found else (":path",)
            for block in ("headers", "trailers"):
                headers = {header: value for header, value in view[block].items() if header not in covered}
                found += _within(headers, (name, block), needle)
        if not (has_messages and (side.content.kind == Kind.GRPC or name == "response")):
            found += _in_content(side.content, (name, "body"), needle)
        yield from (_Hit(time, path, name == "request", *how) for path, how in found)
    for index, message in enumerate(flow.messages):
        found = _in_content(message.content, ("messages", index, "data"), needle)
        found += _within(message.event_id, ("messages", index, "id"), needle) if message.event_id else ()
        yield from (_Hit(message.time or time, path, message.sender == "client", *how) for path, how in found)


type _Found = tuple[Path, tuple[str | None, bool]]


def _in_content(content: Content, root: Path, needle: _Needle) -> list[_Found]:
    if content.media_type.startswith(("image/", "audio/", "video/", "font/")) and content.kind == Kind.BINARY:
        return []
    source = scannable_text(content) or to_text(content.data)
    if not needle.may_be_in(source):
        return []
    return list(_within(content.value, root, needle, source)) or list(_within(source, root, needle))


def _within(value: Any, root: Path, needle: _Needle, source: str = "") -> Iterator[_Found]:
    """`source` is the text that `value` was decoded from, which shows how the value was sent."""
    as_sent = needle.find(source) if source and needle.value not in source else None
    waiting = [(root, value)]
    while waiting:
        path, value = waiting.pop()
        key = path[-1] if len(path) > len(root) and path[-1] == needle.value else None
        if isinstance(value, dict | list) and not key:
            children = value.items() if isinstance(value, dict) else enumerate(value)
            waiting += reversed([((*path, step), child) for step, child in children])
        elif how := needle.find(as_text(key or value)):
            yield path, (how[0] or (as_sent[0] if as_sent and as_sent[0] != _BASE64 else None), how[1])
