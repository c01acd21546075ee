"""The filter's keys. Each entry of `KEYS` holds its help, from which the tool description and the docs are made."""

import re
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Literal
from urllib.parse import unquote

from flowtap_store.errors import NotFoundError, UsageError, choose, unknown
from flowtap_store.filter import attributes
from flowtap_store.filter.attributes import as_attribute, in_captures, started_before, started_since
from flowtap_store.filter.filter import NOTHING, Attribute, Filter, Predicate, Value, any_of
from flowtap_store.filter.names import Names
from flowtap_store.filter.ranges import parse_range, read_integer, read_millionths
from flowtap_store.filter.text_search import EVERY_PART, Pattern, RegexMatch, TextSearch
from flowtap_store.filter.url_glob import UrlGlob
from flowtap_store.model.entropy import shannon_entropy
from flowtap_store.model.expression import Expression, WrongTypeError
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.json_values import is_number
from flowtap_store.protocols.endpoints import ID_PLACEHOLDER
from flowtap_store.protocols.resource_class import ResourceClass
from flowtap_store.units import parse_duration, parse_size, to_micros

type Build = Callable[[Sequence[Value], Names], Filter]
"""Makes the filter that matches any of a term's values."""


@dataclass(frozen=True)
class Key:
    name: str
    help: str
    """What it matches, in Markdown, for the docs. Keys that share their help share a row."""
    build: Build
    hint: str = ""
    """A few words for the tool description, where the name is not enough."""
    takes: Literal["words", "text", "regexes", "numbers", "expression"] = "words"
    """How its values are read. `text` and `regexes` allow a regex; in `text` and `numbers`, 1,299 is one value."""


FLAGS = {
    "error": attributes.FAILED,
    "pending": attributes.PENDING,
    "truncated": attributes.TRUNCATED,
    "mocked": attributes.MOCKED,
    "replayed": attributes.REPLAYED,
    "encrypted": attributes.ENCRYPTED,
    "undecrypted": attributes.UNDECRYPTED,
    "websocket": attributes.WEBSOCKET,
    "sse": attributes.SSE,
}
"""The values of `is:`."""


def _each(build: Callable[[str, Names], Filter]) -> Build:
    return lambda values, names: any_of(build(value.text, names) for value in values)


def _text(attribute: Attribute[str], spellings: Callable[[Flow], list[str]], *, whole: bool = False) -> Build:
    """Match an attribute, or a part of it. A regex is tried on each of the `spellings`."""

    def build_one(value: Value, names: Names) -> Filter:
        if value.is_regex:
            return RegexMatch(attribute, Pattern((value,)), spellings)
        text = as_attribute(names.resolve_labels(value.text))
        return attribute.is_in_any_case(text) if whole else attribute.contains(text)

    return lambda values, names: any_of(build_one(value, names) for value in values)


def _search(*parts: str) -> Build:
    def build(values: Sequence[Value], names: Names) -> Filter:
        resolved = [value if value.is_regex else Value(names.resolve_labels(value.text)) for value in values]
        return TextSearch(Pattern(tuple(resolved)), parts)

    return build


def _has_id_placeholder(value: Value) -> bool:
    return not value.is_regex and f"/{ID_PLACEHOLDER}" in value.text


def _in_endpoint(attribute: Attribute[str], text: str) -> Filter:
    return attribute.contains(as_attribute(text.rpartition("://")[2]))


def _url(values: Sequence[Value], names: Names) -> Filter:
    as_sent = _text(attributes.URL, lambda flow: [flow.url, unquote(flow.url)])(values, names)
    templates = filter(_has_id_placeholder, values)
    return any_of([as_sent, *(_in_endpoint(attributes.HOST_AND_ENDPOINT, value.text) for value in templates)])


def _path(values: Sequence[Value], names: Names) -> Filter:
    as_sent = _text(attributes.PATH, lambda flow: [flow.request.path, unquote(flow.request.path)])

    def build_one(value: Value) -> Filter:
        if "?" in value.text and not value.is_regex:  # A path has no query, so this means the URL.
            return _url([value], names)
        if _has_id_placeholder(value):
            return as_sent([value], names) | _in_endpoint(attributes.ENDPOINT, value.text)
        return as_sent([value], names)

    return any_of(map(build_one, values))


def bare_words(values: Sequence[Value], names: Names) -> Filter:
    """Search everything. A word such as `/orders/{id}` also matches the endpoints that it is part of."""
    templates = filter(_has_id_placeholder, values)
    endpoints = [_in_endpoint(attributes.HOST_AND_ENDPOINT, value.text) for value in templates]
    return any_of([*endpoints, _search(*EVERY_PART)(values, names)])


def endpoint_named(text: str, names: Names) -> Filter:
    """Match one endpoint, written as a summary prints it. The host may be left out."""
    method, _, place = text.strip().partition(" ")
    if not place:
        raise UsageError('Write an endpoint as a summary prints it: endpoint:"POST api.shop.test/orders/{id}".')
    place = as_attribute(names.resolve_labels(re.sub(r"^\w+://", "", place.strip())))
    is_at_place = attributes.HOST_AND_ENDPOINT.one_of(place) | attributes.ENDPOINT.one_of(place)
    return attributes.METHOD.one_of(as_attribute(method.upper())) & is_at_place


def _capture(text: str, names: Names) -> Filter:
    ids = names.capture_ids(text)
    if not ids:
        raise NotFoundError(f"No capture is named {text[:80]!r}. List the captures, and use an id: capture:3.")
    return in_captures(*ids)


def from_source(source: Source) -> Filter:
    """Match the flows of a source. An exchange that Charles and the tap both saw is from both."""
    own = attributes.SOURCE.one_of(source.value)
    return own | attributes.TWIN_CAPTURE_ID.between(low=1) if source == Source.CHARLES else own


def _status(text: str, _: Names) -> Filter:
    if re.fullmatch(r"[1-9][0-9x]x", text.lower()):
        text = f"{text.lower().replace('x', '0')}..{text.lower().replace('x', '9')}"
    elif not re.search(r"[0-9]", text):
        raise UsageError(f"{text[:80]!r} is not a status. Write 404, 5xx or >=400; for any failure, is:error.")
    low, high = parse_range(text, read_integer)
    return attributes.STATUS.between(max(low, 1), high)


def _duration(text: str, _: Names) -> Filter:
    def read_micros(number: str) -> int:
        return to_micros(parse_duration(number, default_unit="ms"))

    return attributes.DURATION.between(*parse_range(text, read_micros, exact=False))


def _entropy(text: str, _: Names) -> Filter:
    low, high = parse_range(text, read_millionths, exact=False)

    def test(flow: Flow) -> bool:
        bodies = [side.content.data for side in flow.sides.values() if side.body.data]
        entropies = (round(shannon_entropy(data) * 1_000_000) for data in bodies)
        return any(low <= entropy and (high is None or entropy <= high) for entropy in entropies)

    return Predicate(f"entropy:{text}", test)


def _moment(text: str, names: Names) -> float:
    moments = names.moments()
    for name, moment in moments.items():
        if name.lower() == text.strip().lower():
            return moment
    with suppress(UsageError):
        return max(0, time.time() - parse_duration(text))
    try:
        return datetime.fromisoformat(text.upper()).timestamp()  # Local time, if it has no zone.
    except (ValueError, OverflowError, OSError):
        rejection = unknown("mark", text, list(moments)[:20])
        raise NotFoundError(f"{rejection} Give a mark, an age such as 30s or 2h, or an ISO time.") from None


def _parent(text: str, names: Names) -> Filter:
    key = names.key_of(read_integer(text))
    return NOTHING if key is None else attributes.PARENT_KEY.one_of(key)


def _json(text: str, names: Names) -> Filter:
    expression = Expression(text, names.resolve_labels)

    def test(flow: Flow) -> bool:
        try:
            result = expression.evaluate(flow.view)
        except WrongTypeError:
            return False
        return bool(result) or is_number(result)  # In JMESPath, 0 is true.

    return Predicate(f"json:{text}", test)


def _listed(names: Sequence[str]) -> str:
    *first, last = (f"`{name}`" for name in names)
    return f"{', '.join(first)} or {last}"


_PART_OF_URL = (
    "Part of it, as sent or percent-decoded, or of the endpoint: `/orders/{id}`. `path` excludes the query unless "
    "you give one. Here and in `host` and `type`, `*` stands for anything."
)
_IN_HEADER = "Text in a `name: value` line; trailers too"
_IN_BODY = "Text in the decoded body"
_MOMENT = (
    "When the flow started: a mark, an age (`30s`, `2h`, `7d`) or an ISO time, which is local unless it has a zone. "
    "`tap` is the start of the latest tap run, unless a mark has that name."
)
_RPC_NAME = "The whole JSON-RPC method or MCP tool name"

_KEYS = [
    Key(
        "id",
        "`id:12`, `id:12,15`, `id:>100`, `id:10..20`",
        _each(lambda text, _: attributes.ID.between(*parse_range(text, read_integer))),
    ),
    Key("capture", "An id, a name, or `latest`", _each(_capture)),
    Key("source", _listed(list(Source)), _each(lambda text, _: from_source(choose("source", text, Source)))),
    Key(
        "client",
        "The whole address, or an MCP client's name",
        _text(attributes.CLIENT, lambda flow: [attributes.CLIENT.read(flow)], whole=True),
        takes="regexes",
    ),
    Key(
        "host",
        "Part of the host, with its port unless that is the default",
        _text(attributes.HOST, lambda flow: [flow.request.host, flow.request.authority]),
        takes="regexes",
    ),
    Key("path", _PART_OF_URL, _path, takes="regexes"),
    Key("url", _PART_OF_URL, _url, takes="regexes"),
    Key(
        "endpoint",
        'One endpoint, as a summary prints it: `endpoint:"GET shop.test/orders/{id}"`',
        _each(endpoint_named),
    ),
    Key(
        "glob", "The whole URL, by a [mock's glob](replay-and-mocks.md#url-globs)", _each(lambda text, _: UrlGlob(text))
    ),
    Key(
        "method", "The whole method", _text(attributes.METHOD, lambda flow: [flow.method], whole=True), takes="regexes"
    ),
    Key("status", "`404`, `5xx`, `>=400`", _each(_status)),
    Key(
        "type",
        "Part of the response's media type",
        _text(attributes.MEDIA_TYPE, lambda flow: [attributes.MEDIA_TYPE.read(flow)]),
        takes="regexes",
    ),
    Key(
        "class",
        _listed(list(ResourceClass)),
        _each(lambda text, _: attributes.RESOURCE_CLASS.one_of(choose("class", text, ResourceClass).value)),
    ),
    Key("header", _IN_HEADER, _search("request.header", "response.header"), takes="text"),
    Key("request.header", _IN_HEADER, _search("request.header"), takes="text"),
    Key("response.header", _IN_HEADER, _search("response.header"), takes="text"),
    Key("body", _IN_BODY, _search("request.body", "response.body"), takes="text"),
    Key("request.body", _IN_BODY, _search("request.body"), takes="text"),
    Key("response.body", _IN_BODY, _search("response.body"), takes="text"),
    Key("message", "Text in a WebSocket frame, SSE event or gRPC message", _search("message"), takes="text"),
    Key(
        "json",
        "An [expression](#expressions) that must be true: `json:response.body.total>100`, "
        "`json:request.body.country=='UK'`",
        _each(_json),
        hint="JMESPath",
        takes="expression",
    ),
    Key("duration", "`>500ms`, `<2s`, `1s..5s`", _each(_duration), takes="numbers"),
    Key(
        "size",
        "Bodies and messages, both ways, as sent: `>1MB`. A KB is 1,024 bytes.",
        _each(lambda text, _: attributes.SIZE.between(*parse_range(text, parse_size))),
        takes="numbers",
    ),
    Key("entropy", "Bits per byte of either decompressed body: `>7.5`", _each(_entropy), takes="numbers"),
    Key("since", _MOMENT, _each(lambda text, names: started_since(_moment(text, names)))),
    Key("until", _MOMENT, _each(lambda text, names: started_before(_moment(text, names))), hint="mark, 30s, ISO"),
    Key("rpc", _RPC_NAME, _text(attributes.RPC, lambda flow: [flow.rpc or ""], whole=True), takes="regexes"),
    Key("tool", _RPC_NAME, _text(attributes.TOOL, lambda flow: [flow.tool or ""], whole=True), takes="regexes"),
    Key("parent", "The id of the MCP call during which the request was made", _each(_parent)),
    Key(
        "is",
        _listed(list(FLAGS)),
        _each(lambda text, _: FLAGS[choose("is: value", text, FLAGS)].is_true()),
        hint=" ".join(FLAGS),
    ),
]
KEYS = {key.name: key for key in _KEYS}
BARE_WORD = Key("", "Searches the method, URL, headers, bodies, messages, error and notes", bare_words, takes="text")


def describe_keys() -> str:
    """List the keys in one line, for a tool description."""
    return " ".join(f"{key.name}({key.hint})" if key.hint else key.name for key in KEYS.values())
