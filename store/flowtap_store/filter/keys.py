"""The filter's keys. To add one, add an entry to `_KEYS`. The tool description and the docs are made from its help."""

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
from flowtap_store.filter.filter import NOTHING, Attribute, Filter, Predicate, TermValue, any_of
from flowtap_store.filter.name_resolver import NameResolver
from flowtap_store.filter.ranges import parse_range, read_integer, read_millionths
from flowtap_store.filter.text_pattern import TextPattern
from flowtap_store.filter.text_search import EVERY_PART, RegexMatch, TextSearch
from flowtap_store.filter.url_glob import UrlGlob
from flowtap_store.model.entropy import shannon_entropy
from flowtap_store.model.expression import Expression
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.http_version import normal_version
from flowtap_store.model.protocol import BATCH_SEPARATOR
from flowtap_store.protocols.endpoints import ID_PLACEHOLDER
from flowtap_store.protocols.resource_class import ResourceClass
from flowtap_store.protocols.soap import action_name
from flowtap_store.units import parse_duration, parse_size, to_micros

type FilterBuilder = Callable[[Sequence[TermValue], NameResolver], Filter]
"""Makes the filter that matches any of a term's values."""


@dataclass(frozen=True)
class FilterKey:
    """One key of the filter, such as `status`."""

    name: str
    help: str
    """What it matches, in Markdown, for the docs. Keys that share their help share a row."""
    build: FilterBuilder
    hint: str = ""
    """A few words for the tool description, where the name is not enough."""
    takes: Literal["words", "text", "regexes", "numbers", "expression"] = "words"
    """How its values are read. `text` and `regexes` allow a regex; in `text` and `numbers`, 1,299 is one value."""


_NAME_AND_VALUE = re.compile(r"(?P<name>[A-Za-z][\w-]*)[=:](?P<value>\S.*)")

FLAGS = {
    "error": attributes.FAILED,
    "pending": attributes.PENDING,
    "truncated": attributes.TRUNCATED,
    "mocked": attributes.MOCKED,
    "rewritten": attributes.REWRITTEN,
    "throttled": attributes.THROTTLED,
    "paused": attributes.PAUSED,
    "replayed": attributes.REPLAYED,
    "encrypted": attributes.ENCRYPTED,
    "undecrypted": attributes.UNDECRYPTED,
    "websocket": attributes.WEBSOCKET,
    "sse": attributes.SSE,
    "llm": attributes.LLM,
}
"""The values of `is:`."""


def _for_each_value(build: Callable[[str, NameResolver], Filter]) -> FilterBuilder:
    """Return a builder that calls `build` with the text of each value."""

    def build_all(values: Sequence[TermValue], names: NameResolver) -> Filter:
        return any_of(build(value.text, names) for value in values)

    return build_all


def _attribute_text(
    attribute: Attribute[str], regex_texts: Callable[[Flow], list[str]] | None = None, *, whole: bool = False
) -> FilterBuilder:
    """Return a builder that matches a part of an attribute, or the `whole` of it.

    A regex is tried on each of the `regex_texts`, which by default are only the attribute itself.
    """

    def attribute_only(flow: Flow) -> list[str]:
        return [attribute.read(flow)]

    def build_one(value: TermValue, names: NameResolver) -> Filter:
        if value.is_regex:
            return RegexMatch(attribute, TextPattern((value,)), regex_texts or attribute_only)
        text = as_attribute(names.resolve_labels(value.text))
        if whole:
            return attribute.equals_in_any_case(text)
        return attribute.contains(text)

    def build_all(values: Sequence[TermValue], names: NameResolver) -> Filter:
        return any_of(build_one(value, names) for value in values)

    return build_all


def _search_in(*parts: str) -> FilterBuilder:
    """Return a builder that searches the text of these parts of a flow."""

    def build(values: Sequence[TermValue], names: NameResolver) -> Filter:
        resolved = tuple(_with_labels_resolved(value, names) for value in values)
        return TextSearch(TextPattern(resolved), parts)

    return build


def _search_in_headers(*parts: str) -> FilterBuilder:
    """Return a builder that searches header lines. `name=value` and `name:value` also mean `name: value`."""

    def build(values: Sequence[TermValue], names: NameResolver) -> Filter:
        pairs = (_NAME_AND_VALUE.fullmatch(value.text) for value in values if not value.is_regex)
        lines = [TermValue(f"{pair['name']}: {pair['value']}") for pair in pairs if pair]
        return _search_in(*parts)([*values, *lines], names)

    return build


def _with_labels_resolved(value: TermValue, names: NameResolver) -> TermValue:
    if value.is_regex:
        return value
    return TermValue(names.resolve_labels(value.text))


_url_as_sent = _attribute_text(attributes.URL, lambda flow: [flow.url, unquote(flow.url)])
_path_as_sent = _attribute_text(attributes.PATH, lambda flow: [flow.request.path, unquote(flow.request.path)])


def _in_endpoints(attribute: Attribute[str], values: Sequence[TermValue]) -> list[Filter]:
    """Return a filter on the endpoint for each value that has an id placeholder, such as `/orders/{id}`."""
    filters = []
    for value in values:
        if not value.is_regex and f"/{ID_PLACEHOLDER}" in value.text:
            without_scheme = value.text.rpartition("://")[2]
            filters.append(attribute.contains(as_attribute(without_scheme)))
    return filters


def _url(values: Sequence[TermValue], names: NameResolver) -> Filter:
    return any_of([_url_as_sent(values, names), *_in_endpoints(attributes.HOST_AND_ENDPOINT, values)])


def _path(values: Sequence[TermValue], names: NameResolver) -> Filter:
    filters = []
    for value in values:
        if "?" in value.text and not value.is_regex:  # A path has no query, so this means the URL.
            filters.append(_url([value], names))
        else:
            filters.append(_path_as_sent([value], names))
            filters += _in_endpoints(attributes.ENDPOINT, [value])
    return any_of(filters)


def _bare_words(values: Sequence[TermValue], names: NameResolver) -> Filter:
    """Search everything. A word such as `/orders/{id}` also matches the endpoints that it is part of."""
    search = _search_in(*EVERY_PART)(values, names)
    return any_of([*_in_endpoints(attributes.HOST_AND_ENDPOINT, values), search])


def endpoint_named(text: str, names: NameResolver) -> Filter:
    """Match one endpoint, written as a summary prints it. The host may be left out."""
    method, _, place = text.strip().partition(" ")
    if not place:
        raise UsageError('Write an endpoint as a summary prints it: endpoint:"POST api.shop.test/orders/{id}".')
    without_scheme = re.sub(r"^\w+://", "", place.strip())
    place = as_attribute(names.resolve_labels(without_scheme))
    return attributes.METHOD.one_of(as_attribute(method.upper())) & attributes.at_endpoint(place)


def _operation(values: Sequence[TermValue], names: NameResolver) -> Filter:
    """Match an operation. An MCP call also goes by its method alone, and a SOAP action also by its whole URI."""
    filters: list[Filter] = []
    for value in values:
        if value.is_regex:
            filters.append(RegexMatch(attributes.OPERATIONS, TextPattern((value,)), _operation_names))
            continue
        name = names.resolve_labels(value.text)
        filters += [attributes.has_operation(name), attributes.RPC.equals_in_any_case(as_attribute(name))]
        if "://" in name or name.lower().startswith("urn:"):
            filters.append(attributes.has_operation(action_name(name)))
    return any_of(filters)


def _operation_names(flow: Flow) -> list[str]:
    if not flow.operation:
        return []
    return flow.operation.split(BATCH_SEPARATOR)


def _page(text: str, _: NameResolver) -> Filter:
    low, high = parse_range(text, read_integer)
    return attributes.PAGE.between(max(low, 1), high)


def _version(text: str, _: NameResolver) -> Filter:
    if text.lower() in ("1", "h1", "http/1", "http1", "1.x"):
        return attributes.VERSION.one_of("HTTP/1.0", "HTTP/1.1")
    version = normal_version(text[:40]) or ""
    if not re.fullmatch(r"HTTP/(0\.9|1\.[01]|2|3)", version):
        raise UsageError(f"{text[:80]!r} is not an HTTP version. Write 1.1, 2 or 3.")
    return attributes.VERSION.one_of(version)


def _capture(text: str, names: NameResolver) -> Filter:
    ids = names.capture_ids(text)
    if not ids:
        raise NotFoundError(f"No capture is named {text[:80]!r}. List the captures, and use an id: capture:3.")
    return in_captures(*ids)


def _source(text: str, _: NameResolver) -> Filter:
    """Match the flows of a source. An exchange that Charles and the tap both saw is from both."""
    source = choose("source", text, Source)
    is_from_source = attributes.SOURCE.one_of(source.value)
    if source == Source.CHARLES:
        return is_from_source | attributes.TWIN_CAPTURE_ID.between(low=1)
    return is_from_source


def _id(text: str, _: NameResolver) -> Filter:
    low, high = parse_range(text, read_integer)
    return attributes.ID.between(low, high)


def _size(text: str, _: NameResolver) -> Filter:
    low, high = parse_range(text, parse_size)
    return attributes.SIZE.between(low, high)


def _class(text: str, _: NameResolver) -> Filter:
    return attributes.RESOURCE_CLASS.one_of(choose("class", text, ResourceClass).value)


def _glob(text: str, _: NameResolver) -> Filter:
    return UrlGlob(text)


def _flag(text: str, _: NameResolver) -> Filter:
    return FLAGS[choose("is: value", text, FLAGS)].is_true()


def _status(text: str, _: NameResolver) -> Filter:
    lowered = text.lower()
    if re.fullmatch(r"[1-9][0-9x]x", lowered):  # 5xx is 500..599.
        text = lowered.replace("x", "0") + ".." + lowered.replace("x", "9")
    elif not re.search(r"[0-9]", text):
        raise UsageError(f"{text[:80]!r} is not a status. Write 404, 5xx or >=400; for any failure, is:error.")
    low, high = parse_range(text, read_integer)
    return attributes.STATUS.between(max(low, 1), high)


def _duration(text: str, _: NameResolver) -> Filter:
    def read_micros(number: str) -> int:
        return to_micros(parse_duration(number, default_unit="ms"))

    low, high = parse_range(text, read_micros, exact=False)
    return attributes.DURATION.between(low, high)


def _entropy(text: str, _: NameResolver) -> Filter:
    low, high = parse_range(text, read_millionths, exact=False)

    def test(flow: Flow) -> bool:
        bodies = [side.content.data for side in flow.sides.values() if side.body.data]
        entropies = (round(shannon_entropy(data) * 1_000_000) for data in bodies)
        return any(low <= entropy and (high is None or entropy <= high) for entropy in entropies)

    return Predicate(f"entropy:{text}", test)


def _read_time(text: str, names: NameResolver) -> float:
    """Read a mark, a flow's start, an age or an ISO time as epoch seconds."""
    moments = names.moments()
    for name, moment in moments.items():
        if name.lower() == text.strip().lower():
            return moment
    if text.startswith("#"):
        return names.start_of(read_integer(text))
    with suppress(UsageError):
        return max(0, time.time() - parse_duration(text))
    try:
        return datetime.fromisoformat(text.upper()).timestamp()  # Local time, if it has no zone.
    except (ValueError, OverflowError, OSError):
        rejection = unknown("mark", text, list(moments)[:20])
        raise NotFoundError(
            f"{rejection} Give a mark, a flow such as #12, an age such as 30s or 2h, or an ISO time."
        ) from None


def _since(text: str, names: NameResolver) -> Filter:
    return started_since(_read_time(text, names))


def _until(text: str, names: NameResolver) -> Filter:
    return started_before(_read_time(text, names))


def _parent(text: str, names: NameResolver) -> Filter:
    key = names.key_of(read_integer(text))
    if key is None:
        return NOTHING
    return attributes.PARENT_KEY.one_of(key)


def _json(text: str, names: NameResolver) -> Filter:
    expression = Expression(text, names.resolve_labels)
    return Predicate(f"json:{text}", lambda flow: expression.holds(flow.view))


def _list_of_choices(names: Sequence[str]) -> str:
    *first, last = (f"`{name}`" for name in names)
    return f"{', '.join(first)} or {last}"


_PART_OF_URL = (
    "Part of it, as sent or percent-decoded, or of the endpoint: `/orders/{id}`. `path` excludes the query unless "
    "you give one. Here and in `host` and `type`, `*` stands for anything."
)
_IN_HEADER = "Text in a `name: value` line, which may be written `name=value`; trailers too"
_IN_BODY = "Text in the decoded body"
_START_TIME = (
    "When the flow started: a mark, a flow (`#381`), an age (`30s`, `2h`, `7d`) or an ISO time, which is local unless "
    "it has a zone. `since` includes that moment and `until` does not. "
    "`tap` is the start of the latest tap run, unless a mark has that name."
)
_RPC_NAME = "The whole JSON-RPC method or MCP tool name"

_KEYS = [
    FilterKey("id", "`id:12`, `id:12,15`, `id:>100`, `id:10..20`", _for_each_value(_id)),
    FilterKey("capture", "An id, a name, or `latest`", _for_each_value(_capture)),
    FilterKey("source", _list_of_choices(list(Source)), _for_each_value(_source)),
    FilterKey(
        "client",
        "The whole address, or an MCP client's name",
        _attribute_text(attributes.CLIENT, whole=True),
        takes="regexes",
    ),
    FilterKey(
        "host",
        "Part of the host, with its port unless that is the default",
        _attribute_text(attributes.HOST, lambda flow: [flow.request.host, flow.request.authority]),
        takes="regexes",
    ),
    FilterKey("path", _PART_OF_URL, _path, takes="text"),
    FilterKey("url", _PART_OF_URL, _url, takes="text"),
    FilterKey(
        "endpoint",
        'One endpoint, as a summary prints it: `endpoint:"GET shop.test/orders/{id}"`',
        _for_each_value(endpoint_named),
    ),
    FilterKey(
        "operation",
        "The whole name of a [GraphQL operation, RPC method or SOAP action](protocols.md), or of one in a batch",
        _operation,
        takes="regexes",
    ),
    FilterKey("page", "The number of a page load within its capture, from 1", _for_each_value(_page)),
    FilterKey("glob", "The whole URL, by a [mock's glob](replay-and-mocks.md#url-globs)", _for_each_value(_glob)),
    FilterKey(
        "method",
        "The whole method",
        _attribute_text(attributes.METHOD, lambda flow: [flow.method], whole=True),
        takes="regexes",
    ),
    FilterKey("status", "`404`, `5xx`, `>=400`", _for_each_value(_status)),
    FilterKey(
        "version",
        "`1.1`, `2` or `3`: the HTTP version of the response, or else of the request. `h2` and `HTTP/2.0` work too.",
        _for_each_value(_version),
        hint="HTTP",
    ),
    FilterKey("type", "Part of the response's media type", _attribute_text(attributes.MEDIA_TYPE), takes="regexes"),
    FilterKey("class", _list_of_choices(list(ResourceClass)), _for_each_value(_class)),
    FilterKey("header", _IN_HEADER, _search_in_headers("request.header", "response.header"), takes="text"),
    FilterKey("request.header", _IN_HEADER, _search_in_headers("request.header"), takes="text"),
    FilterKey("response.header", _IN_HEADER, _search_in_headers("response.header"), takes="text"),
    FilterKey("body", _IN_BODY, _search_in("request.body", "response.body"), takes="text"),
    FilterKey("request.body", _IN_BODY, _search_in("request.body"), takes="text"),
    FilterKey("response.body", _IN_BODY, _search_in("response.body"), takes="text"),
    FilterKey("message", "Text in a WebSocket frame, SSE event or gRPC message", _search_in("message"), takes="text"),
    FilterKey(
        "json",
        "An [expression](#expressions) that must be true: `json:response.body.total>100`, "
        "`json:request.body.country=='UK'`",
        _for_each_value(_json),
        hint="JMESPath",
        takes="expression",
    ),
    FilterKey("duration", "`>500ms`, `<2s`, `1s..5s`", _for_each_value(_duration), takes="numbers"),
    FilterKey(
        "size",
        "Bodies and messages, both ways, as sent: `>1MB`. A KB is 1,024 bytes.",
        _for_each_value(_size),
        takes="numbers",
    ),
    FilterKey(
        "entropy", "Bits per byte of either decompressed body: `>7.5`", _for_each_value(_entropy), takes="numbers"
    ),
    FilterKey("since", _START_TIME, _for_each_value(_since)),
    FilterKey("until", _START_TIME, _for_each_value(_until), hint="mark, #id, 30s, ISO"),
    FilterKey(
        "rpc", _RPC_NAME, _attribute_text(attributes.RPC, lambda flow: [flow.rpc or ""], whole=True), takes="regexes"
    ),
    FilterKey(
        "tool", _RPC_NAME, _attribute_text(attributes.TOOL, lambda flow: [flow.tool or ""], whole=True), takes="regexes"
    ),
    FilterKey("parent", "The id of the MCP call during which the request was made", _for_each_value(_parent)),
    FilterKey("is", _list_of_choices(list(FLAGS)), _for_each_value(_flag), hint=" ".join(FLAGS)),
]
KEYS = {key.name: key for key in _KEYS}
BARE_WORD = FilterKey(
    "", "Searches the method, URL, headers, bodies, messages, error and notes", _bare_words, takes="text"
)


def describe_keys() -> str:
    """List the keys in one line, for a tool description."""
    words = []
    for key in KEYS.values():
        if key.hint:
            words.append(f"{key.name}({key.hint})")
        else:
            words.append(key.name)
    return " ".join(words)
