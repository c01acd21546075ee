"""The filter's keys. Each compiles to SQL where the tables can answer, and else to a test on the flow."""

import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from datetime import datetime
from urllib.parse import unquote

from sqlalchemy import ColumnElement, and_, false, func, not_, or_, select

from flowtap_store.db.captures import Captures
from flowtap_store.db.marks import Marks
from flowtap_store.db.tables import BUCKET, FLOW, storable, to_micros
from flowtap_store.db.vault import Vault
from flowtap_store.errors import NotFoundError, UsageError, choose, unknown
from flowtap_store.filter.json_conditions import JsonCondition
from flowtap_store.filter.parser import Term, Value, parse_filter
from flowtap_store.filter.patterns import Pattern, utf8
from flowtap_store.filter.ranges import parse_range, read_decimal, read_integer
from flowtap_store.filter.text_search import EVERY_PART, TextSearch
from flowtap_store.model.entropy import holds_ciphertext, shannon_entropy
from flowtap_store.model.flow import Flow, Source
from flowtap_store.protocols.endpoints import ID_PLACEHOLDER, ResourceClass, lies_outside_plain_ids
from flowtap_store.secrets.spans import LABEL
from flowtap_store.units import parse_duration, parse_size

type Condition = ColumnElement[bool]
type Test = Callable[[Flow], bool]


@dataclass(frozen=True)
class Scope:
    """What a filter can refer to by name."""

    captures: Captures
    marks: Marks
    vault: Vault


@dataclass
class Selection:
    """A compiled filter. A flow must pass every list."""

    on_bucket: list[Condition] = field(default_factory=lambda: [not_(BUCKET.c.hidden)])
    on_flow: list[Condition] = field(default_factory=list)
    on_path: list[Condition] = field(default_factory=list)
    """Like `on_flow`, but `on_bucket` has decided these already for buckets with plain ids."""
    tests: list[Test] = field(default_factory=list)
    searches: list[TextSearch] = field(default_factory=list)
    """Those of the tests that can say where they match."""


def compile_filter(text: str, scope: Scope) -> Selection:
    """
    Raises:
        UsageError: The filter is malformed, or has an unknown key or value.
        NotFoundError: It names a mark, capture or label that does not exist.
    """
    selection = Selection()
    for term in map(_as_meant, parse_filter(text)):
        if term.key is not None and term.key not in KEYS:
            raise UsageError(_unknown_key(term.key))
        if _names_an_endpoint(term):
            place = func.lower(BUCKET.c.endpoint if term.key == "path" else BUCKET.c.host + BUCKET.c.endpoint)
            named = _contains_any(place, [value.text.rpartition("://")[2].lower() for value in term.values])
            selection.on_bucket.append(not_(named) if term.negated else named)
            continue
        compiled = (KEYS[term.key] if term.key else _search(*EVERY_PART))(term, scope)
        if isinstance(compiled, ColumnElement):
            _add_condition(selection, term, compiled)
        elif term.negated:
            selection.tests.append(_opposite(compiled))
        else:
            selection.tests.append(compiled)
            if isinstance(compiled, TextSearch):
                selection.searches.append(compiled)
    return selection


type _Key = Callable[[Term, Scope], Condition | Test]


def _as_meant(term: Term) -> Term:
    """A path has no query, so one with a query means the URL."""
    has_query = term.key == "path" and any("?" in value.text and not value.is_regex for value in term.values)
    return replace(term, key="url") if has_query else term


def _names_an_endpoint(term: Term) -> bool:
    """As a summary prints it: `/orders/{id}`."""
    return term.key in (None, "path", "url") and all(f"/{ID_PLACEHOLDER}" in value.text for value in term.values)


def _unknown_key(key: str) -> str:
    if key.count(".") > 1 or key.startswith("messages"):
        return f"A field path is no filter key. Write json:{key[:80]}=='VALUE', or search for the value alone."
    return f'{unknown("filter key", key, KEYS)} To search for such text, put it in "quotes".'


def _add_condition(selection: Selection, term: Term, condition: Condition) -> None:
    def signed(condition: Condition) -> Condition:
        return not_(condition) if term.negated else condition

    needles = [storable(value.text).lower() for value in term.values]
    if term.key == "path" and all(map(lies_outside_plain_ids, needles)) and not LABEL.search(" ".join(needles)):
        endpoint = func.replace(func.lower(BUCKET.c.endpoint), ID_PLACEHOLDER, "{}")
        selection.on_bucket.append(not_(BUCKET.c.plain_ids) | signed(_contains_any(endpoint, needles)))
        selection.on_path.append(signed(condition))
    else:
        (selection.on_flow if term.key in _ON_FLOW else selection.on_bucket).append(signed(condition))


def _contains_any(text: ColumnElement[str], needles: list[str]) -> Condition:
    """A star stands for anything."""
    escaped = (re.sub(r"[%_!]", r"!\g<0>", needle).replace("*", "%") for needle in needles)
    return or_(*(text.like(f"%{needle}%", escape="!") for needle in escaped))


def _opposite(test: Test) -> Test:
    return lambda flow: not test(flow)


def _resolved(term: Term, scope: Scope) -> list[Value]:
    return [value if value.is_regex else Value(scope.vault.resolve(value.text)) for value in term.values]


def _each_value(condition: Callable[[str, Scope], Condition]) -> _Key:
    def compile_term(term: Term, scope: Scope) -> Condition:
        if any(value.is_regex for value in term.values):
            raise UsageError(f"{term.key}: takes no regex. List the values with commas instead.")
        return or_(*(condition(value.text, scope) for value in term.values))

    return compile_term


def _text(column: ColumnElement[str], spellings: Callable[[Flow], list[str]], *, whole: bool = False) -> _Key:
    def compile_term(term: Term, scope: Scope) -> Condition | Test:
        values = _resolved(term, scope)
        # SQLite lower-cases only ASCII and limits LIKE's pattern; the engines' regexes differ too.
        if all(
            not value.is_regex and len(value.text) < 1000 and (not whole or value.text.isascii()) for value in values
        ):
            needles = [storable(value.text).lower() for value in values]
            if whole:
                return func.lower(column).in_(needles)
            return _contains_any(column, needles)
        if whole:
            values = [value if value.is_regex else Value(f"^\\Q{value.text}\\E$", True) for value in values]
        pattern = Pattern(values)
        return lambda flow: any(pattern.occurs_in(utf8(spelling)) for spelling in spellings(flow))

    return compile_term


def _search(*parts: str) -> _Key:
    return lambda term, scope: TextSearch(Pattern(_resolved(term, scope)), frozenset(parts))


def _capture(text: str, scope: Scope) -> Condition:
    if re.fullmatch(r"#?[0-9]{1,18}", text):
        ids = [scope.captures.get(read_integer(text)).id]
    else:
        captures = scope.captures.all()
        named = [capture for capture in captures if capture.name.lower() == text.lower()]
        ids = [capture.id for capture in named or (captures[:1] if text.lower() == "latest" else [])]
    if not ids:
        raise NotFoundError(f"No capture is named {text[:80]!r}. List the captures, and use an id: capture:3.")
    return BUCKET.c.capture_id.in_(ids) | BUCKET.c.twin_capture_id.in_(ids)


def _source(text: str, _: Scope) -> Condition:
    source = choose("source", text, Source)
    own = BUCKET.c.source == source.value
    return own | (BUCKET.c.twin_capture_id != 0) if source == Source.CHARLES else own


def _status(text: str, _: Scope) -> Condition:
    if family := re.fullmatch(r"([1-9])xx|([1-9][0-9])x", text.lower()):
        text = f"{family[0].replace('x', '0')}..{family[0].replace('x', '9')}"
    elif not re.search(r"[0-9]", text):
        raise UsageError(f"{text[:80]!r} is not a status. Write 404, 5xx or >=400; for any failure, is:error.")
    return and_(BUCKET.c.status != 0, *parse_range(text, read_integer).tests(BUCKET.c.status))


def _duration(text: str, _: Scope) -> Condition:
    wanted = parse_range(text, lambda number: to_micros(parse_duration(number, default_unit="ms")), exact=False)
    return and_(FLOW.c.duration != -1, *wanted.tests(FLOW.c.duration))


def _moment(text: str, scope: Scope) -> int:
    if mark := scope.marks.find(text):
        return to_micros(mark.time)
    if text.lower() == "tap":
        taps = [capture for capture in scope.captures.all() if capture.source == Source.TAP]
        if taps:
            return to_micros(taps[0].started)
    try:
        return to_micros(max(0, time.time() - parse_duration(text)))
    except UsageError:
        pass
    try:
        return to_micros(datetime.fromisoformat(text.upper()).timestamp())  # Local time, if it has no zone.
    except (ValueError, OverflowError, OSError):
        rejection = unknown("mark", text, [mark.name for mark in scope.marks.all()[:20]])
        raise NotFoundError(f"{rejection} Give a mark, an age such as 30s or 2h, or an ISO time.") from None


def _parent(text: str, _: Scope) -> Condition:
    parent = FLOW.alias("parent")
    key = select(parent.c.key).where(parent.c.id == read_integer(text))
    return FLOW.c.parent_key.is_not(None) & FLOW.c.parent_key.in_(key)


def is_encrypted(flow: Flow) -> bool:
    if flow.method == "CONNECT":  # Charles keeps a tunnel's TLS records, which are not the app's doing.
        return False
    return any(holds_ciphertext(content) for content in flow.contents.values())


_FLAGS: dict[str, tuple[Condition | None, Test]] = {
    "error": (BUCKET.c.failed, lambda flow: flow.failed),
    "pending": (BUCKET.c.pending, lambda flow: flow.pending),
    "truncated": (BUCKET.c.truncated, lambda flow: flow.truncated),
    "mocked": (BUCKET.c.mocked, lambda flow: flow.mocked),
    "replayed": (BUCKET.c.replayed, lambda flow: flow.replayed),
    "encrypted": (None, is_encrypted),
    "websocket": (BUCKET.c.websocket, lambda flow: flow.is_websocket),
    "sse": (BUCKET.c.sse, lambda flow: flow.is_sse),
}


def _is(term: Term, _: Scope) -> Condition | Test:
    flags = [_FLAGS[choose("is: value", value.text, _FLAGS)] for value in term.values]
    columns = [column for column, _ in flags if column is not None]
    if len(columns) == len(flags):
        return or_(false(), *columns)
    return lambda flow: any(test(flow) for _, test in flags)


def _entropy(term: Term, _: Scope) -> Test:
    ranges = [parse_range(value.text, read_decimal, exact=False) for value in term.values]

    def test(flow: Flow) -> bool:
        entropies = [shannon_entropy(side.content.data) for side in flow.sides.values() if side.body.data]
        return any(all(wanted.tests(entropy)) for entropy in entropies for wanted in ranges)

    return test


def _json(term: Term, scope: Scope) -> Test:
    conditions = [JsonCondition(value.text, scope.vault.resolve) for value in term.values]
    return lambda flow: any(condition.holds_for(flow) for condition in conditions)


_SIZE = FLOW.c.request_size + FLOW.c.response_size
_ON_FLOW = frozenset({"id", "path", "url", "duration", "size", "since", "until", "parent"})

KEYS: dict[str, _Key] = {
    "id": _each_value(lambda text, _: and_(*parse_range(text, read_integer).tests(FLOW.c.id))),
    "capture": _each_value(_capture),
    "source": _each_value(_source),
    "client": _text(BUCKET.c.client, lambda flow: [flow.client or ""], whole=True),
    "host": _text(BUCKET.c.host, lambda flow: [flow.request.host, flow.request.authority]),
    "path": _text(FLOW.c.folded_path, lambda flow: [flow.request.path, unquote(flow.request.path)]),
    "url": _text(FLOW.c.folded_url, lambda flow: [flow.url, unquote(flow.url)]),
    "method": _text(BUCKET.c.method, lambda flow: [flow.method], whole=True),
    "status": _each_value(_status),
    "type": _text(BUCKET.c.media_type, lambda flow: [flow.response.media_type if flow.response else ""]),
    "class": _each_value(lambda text, _: BUCKET.c.resource_class == choose("class", text, ResourceClass).value),
    "header": _search("request.header", "response.header"),
    "body": _search("request.body", "response.body"),
    "message": _search("message"),
    "request.header": _search("request.header"),
    "request.body": _search("request.body"),
    "response.header": _search("response.header"),
    "response.body": _search("response.body"),
    "json": _json,
    "duration": _each_value(_duration),
    "size": _each_value(lambda text, _: and_(*parse_range(text, parse_size).tests(_SIZE))),
    "entropy": _entropy,
    "since": _each_value(lambda text, scope: FLOW.c.started >= _moment(text, scope)),
    "until": _each_value(lambda text, scope: FLOW.c.started < _moment(text, scope)),
    "is": _is,
    "rpc": _text(BUCKET.c.rpc, lambda flow: [flow.rpc or ""], whole=True),
    "tool": _text(BUCKET.c.tool, lambda flow: [flow.tool or ""], whole=True),
    "parent": _each_value(_parent),
}
