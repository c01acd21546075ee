"""A flow with the facts that several checks ask about. Each is worked out at most once, and only if it is asked for."""

import re
from collections.abc import Hashable
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property, lru_cache
from ipaddress import ip_address
from typing import Any, NamedTuple

from flowtap.analysis.problems.fresh_values import KeptReply, request_without_fresh_values
from flowtap_store.db.buckets import Bucket
from flowtap_store.model.flow import Flow, Source
from flowtap_store.model.headers import Headers
from flowtap_store.protocols.graphql import is_graphql_query
from flowtap_store.protocols.resource_class import ResourceClass
from flowtap_store.units import KB, MB

LARGEST_DECODED = 2 * MB
ASSETS = (ResourceClass.SCRIPT, ResourceClass.STYLE, ResourceClass.IMAGE, ResourceClass.FONT)

_LARGEST_KEPT_REPLY = 4 * KB
_CLOCK_ERROR_SECONDS = 0.005
_EMULATOR_HOST = "10.0.2.2"  # What the Android emulator calls its host's loopback.
_READING_NAME = re.compile(
    r"(?:eth_|[Bb]atch)?(?i:get|list|search|query|fetch|find|read|lookup|describe|count|check|poll|status|token|call"
    r"|retrieve|details?|progress|suggest|autocomplete)(?![a-z])"
)
_HOUSEKEEPING = re.compile(
    r"\b(?:health\w*|ping|heartbeat|keep-?alive|livez|readyz|beacon|collect|telemetry|metrics|rum|analytics|logs?)\b",
    re.IGNORECASE,
)
_RPC_ID = re.compile(rb'"id"\s*:\s*(?:[0-9]+|"[^"]*")')
_VARYING_HEADERS = ("authorization", "x-api-key", "range", "accept", "accept-language")


class Seen(NamedTuple):
    """What a check remembers of a flow. It has no body, so that a window of them stays small."""

    id: int
    bucket: Bucket
    started: float
    ended: float


class Credential(NamedTuple):
    secret: str
    place: str
    """`header`, `cookie`, `parameter` or `field`."""
    name: str


class CheckedCall:
    """A raw flow and its bucket, which knows its endpoint, its class and whether it failed."""

    def __init__(self, flow: Flow, bucket: Bucket) -> None:
        self.flow = flow
        self.bucket = bucket
        self.id = flow.id
        self.started = flow.started
        self.ended = flow.started + (flow.duration_ms or 0) / 1000
        self.seen = Seen(self.id, bucket, self.started, self.ended)
        self.sent = _by_name(flow.request.headers)
        """The request's headers by their names in lower case. Repeated ones are joined with commas."""
        self.received: dict[str, str] = {}
        if flow.response:
            self.received = _by_name(flow.response.headers)
        self.client = (flow.capture, bucket.client, self.sent.get("user-agent"))
        """Tells apart the programs that are judged alone."""
        self.is_api = bucket.resource_class == ResourceClass.API
        self.succeeded = 200 <= bucket.status < 300 and not (bucket.failed or bucket.pending)
        self.is_mcp = flow.source == Source.MCP
        self.is_exchange = not (self.is_mcp or bucket.websocket or bucket.method in ("CONNECT", "OPTIONS"))
        """Whether it is an ordinary HTTP request that the app chose to send."""
        was_held = flow.throttled or flow.was_paused
        is_made_up = (flow.mocked and not flow.only_delayed) or (was_held and flow.error is not None)
        self.has_real_answer = not is_made_up and flow.originals is None
        self.has_real_timing = not (flow.mocked or was_held)
        self.is_housekeeping = _is_housekeeping(bucket.endpoint)
        """Whether it is a heartbeat, a health check or telemetry, which are meant to repeat."""
        self.is_from_browser = self.sent.get("user-agent", "").startswith("Mozilla/")
        self.is_unread = False
        """Whether a check has asked for a `reply` that could not be read."""
        self.credentials: list[Credential] | None = None
        """Where `credentials_of` keeps its result."""

    def overlaps(self, earlier: Seen) -> bool:
        """Whether it started before an earlier flow had ended."""
        return self.started < earlier.ended - _CLOCK_ERROR_SECONDS

    @cached_property
    def kept_reply(self) -> KeptReply:
        response = self.flow.response
        if response is None or not response.body.is_recorded or response.body.is_cut:
            return None
        data = response.body.data
        if len(data) <= _LARGEST_KEPT_REPLY and "content-encoding" in self.received:
            data = response.content.data  # Gzip has a clock in its header.
        if len(data) > _LARGEST_KEPT_REPLY:
            return hash(data)
        return data

    @cached_property
    def reply(self) -> Any:
        """The fields of a reply in JSON or one of its binary forms. None for any other."""
        response = self.flow.response
        if response is None or not response.body.size or self.bucket.sse or self.bucket.resource_class in ASSETS:
            return None
        is_declared = any(name in self.bucket.media_type for name in ("json", "msgpack", "cbor"))
        if not is_declared and not response.body.data.startswith(b"{"):
            return None
        content = response.content
        if response.body.size > LARGEST_DECODED or not content.complete or content.size > LARGEST_DECODED:
            self.is_unread = True
            return None
        return content.value

    @cached_property
    def query(self) -> list[tuple[str, str]]:
        if not self.flow.request.query_string:
            return []
        return self.flow.request.query

    @cached_property
    def query_key(self) -> bytes:
        """The query's parameters in a fixed order, without clocks, nonces and signatures."""
        query = (self.flow.request.query_string or "").encode(errors="backslashreplace")
        parameters = filter(None, request_without_fresh_values(query).split(b"&"))
        return b"&".join(sorted(parameters, key=lambda parameter: parameter.partition(b"=")[0]))

    @cached_property
    def request_key(self) -> Hashable:
        """The same for two requests of one client that ask for the same."""
        return hash((self.key_without_query, self.query_key))

    @cached_property
    def key_without_query(self) -> Hashable:
        """A request that is not all there is like no other."""
        body = self.flow.request.body
        if body.is_cut or (body.size and not body.is_recorded):
            return self.id
        if self.bucket.method != "GET" and not body.is_recorded:
            return self.id
        data = body.data
        if b"jsonrpc" in self.flow.request_words:
            data = _RPC_ID.sub(b"", data, count=1)
        place = self.flow.url.partition("?")[0]
        return hash((self.client, self.bucket.method, place, request_without_fresh_values(data)))

    @cached_property
    def exact_request_key(self) -> Hashable:
        """Like `request_key`, but the headers that choose among answers must be the same too."""
        return hash((self.request_key, self.varying_headers))

    @property
    def literal_key(self) -> int:
        """The same only if the URL and the body are, with their clocks and nonces."""
        return hash((self.flow.url, self.flow.request.body.data))

    @property
    def varying_headers(self) -> Hashable:
        return tuple(map(self.sent.get, _VARYING_HEADERS))

    @cached_property
    def is_read(self) -> bool:
        """Whether it only asks for something. A POST does if it is a GraphQL query, or is named like `search`."""
        if self.bucket.method != "POST":
            return self.bucket.method in ("GET", "HEAD")
        name = self.bucket.operations.strip(", ") or self.flow.request.path.rstrip("/").rpartition("/")[2]
        if self.bucket.llm or _READING_NAME.match(name):
            return True
        return b"query" in self.flow.request_words and is_graphql_query(self.flow.request)

    @property
    def is_preflight(self) -> bool:
        return self.bucket.method == "OPTIONS" and "access-control-request-method" in self.sent

    @cached_property
    def is_loopback(self) -> bool:
        return is_loopback(self.flow.request.host)


def _by_name(headers: Headers) -> dict[str, str]:
    by_name = {name.lower(): value for name, value in headers}
    if len(by_name) == len(headers):
        return by_name
    values: dict[str, list[str]] = {}
    for name, value in headers:
        values.setdefault(name.lower(), []).append(value)
    return {name: ", ".join(repeats) for name, repeats in values.items()}


@lru_cache(maxsize=1024)
def _is_housekeeping(endpoint: str) -> bool:
    return _HOUSEKEEPING.search(endpoint.rstrip("/").rpartition("/")[2]) is not None


@lru_cache(maxsize=1024)
def is_loopback(host: str) -> bool:
    """Whether traffic to a host stays on the machine."""
    try:
        address = ip_address(host)
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
    return address.is_loopback or address.is_unspecified or host == _EMULATOR_HOST


def http_date(text: str) -> float | None:
    """Read a header's date as epoch seconds."""
    parts = parsedate_tz(text)
    try:
        return parts and mktime_tz(parts)
    except (ValueError, OverflowError):
        return None
