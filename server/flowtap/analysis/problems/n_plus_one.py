"""N+1 calls: a list is fetched, and then something for each of its items."""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Hashable, Sequence
from functools import cached_property
from itertools import islice
from typing import NamedTuple, override

from flowtap.analysis.evidence.fields import read_fields
from flowtap.analysis.problems.call import LARGEST_DECODED, CheckedCall, Seen
from flowtap.analysis.problems.check import Evidence
from flowtap.analysis.problems.request_values import is_paging, request_values
from flowtap.analysis.problems.result import Severity
from flowtap.analysis.problems.runs import RunCheck
from flowtap.analysis.read_context import ReadContext
from flowtap_store.filter import attributes
from flowtap_store.model.field_path import format_path
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import Path, as_text
from flowtap_store.protocols.resource_class import ResourceClass
from flowtap_store.units import MB, format_duration

FEWEST_CALLS = 5
FEWEST_IDS = 3
FEWEST_IDS_UNPROVEN = 10
"""So many are reported without their source, if a reply before them was not recorded."""
SHARE_FROM_SOURCE = 0.8
SOURCE_SECONDS = 60
MOST_SOURCES = 50
MOST_SOURCE_BYTES = 8 * MB
MOST_SEARCHES = 10
"""How often the store is asked for an endpoint's source, when the caller's filter has left it out."""

_CALLS_READ = 50
_SOURCES_LOADED = 10
_ITEMS_READ = 2000
_SOURCE_CLASSES = (ResourceClass.API.value, ResourceClass.DOCUMENT.value)
_PLAIN_ID = re.compile(r"[\w-]+", re.ASCII)
_WORD_IN_A_PAGE = re.compile(r"[\w-]{4,}")


class _Source:
    """A reply that ids may have come from. It is decoded only if its bytes hold them."""

    def __init__(self, flow: Flow, client: Hashable = None, endpoint: str = "") -> None:
        assert flow.response
        self.id = flow.id
        self.started = flow.started
        self.client = client
        self.endpoint = endpoint
        self.response = flow.response.with_context(flow.response.context)  # This copy holds no decoded fields.

    def field_with(self, ids: set[str]) -> str | None:
        """Return the field that holds the ids, and the fewest other values."""
        if self._lacks(ids):
            return None
        fields = self._fields
        fitting = [name for name in fields if len(ids & fields[name]) >= len(ids) * SHARE_FROM_SOURCE]
        return min(fitting, key=lambda name: len(ids ^ fields[name]), default=None)

    def _lacks(self, ids: set[str]) -> bool:
        """Whether the bytes show that too many ids are absent. Those that may be escaped or packed prove nothing."""
        data = self.response.content.data
        if not data.startswith((b"{", b"[", b"<")):
            return False
        found = len(ids)
        for value in ids:
            if _PLAIN_ID.fullmatch(value) and value.encode() not in data:
                found -= 1
                if found < len(ids) * SHARE_FROM_SOURCE:
                    return True
        return False

    @cached_property
    def _fields(self) -> dict[str, set[str]]:
        """The values of each field that the reply has several times. A link also counts as its last segment."""
        content = self.response.content
        if not content.has_fields:
            return {"response.body": set(_WORD_IN_A_PAGE.findall(content.text))}
        fields = {}
        for field, found in read_fields({("response", "body"): content.value}, _ITEMS_READ).by_field.items():
            if len(found) >= FEWEST_IDS:
                texts = {as_text(value) for _, value in found if isinstance(value, str | int)}
                fields[format_path(field)] = texts | {text.rstrip("/").rpartition("/")[2] for text in texts}
        return fields


class _Read(NamedTuple):
    seen: Seen
    values: dict[Path, str]
    """Empty after the first few of a run."""
    sources: Sequence[_Source]
    """For the first of a run: the replies before it."""


class NPlusOne(RunCheck[_Read]):
    kind = "n_plus_one"
    title = "N+1 calls"
    subject = "N+1"
    severity = Severity.MEDIUM
    gap_seconds = 1

    def __init__(self, context: ReadContext) -> None:
        super().__init__(context)
        self._sources = deque[_Source]()
        self._source_bytes = 0
        self._searches = Counter[Hashable]()

    @override
    def add(self, call: CheckedCall) -> None:
        if call.bucket.resource_class not in _SOURCE_CLASSES or not call.is_exchange:
            return
        if call.is_api and call.is_read and not call.bucket.llm:
            key = (call.client, call.bucket.host, call.bucket.endpoint, call.flow.page and call.flow.page.number)
            position = len(self.runs.get(key, call))
            values = request_values(call) if position < _CALLS_READ else {}
            sources = () if position else tuple(self._sources)
            self.runs.add(key, call, _Read(call.seen, values, sources))
        if call.succeeded and 0 < call.flow.sent_bytes("server") <= LARGEST_DECODED:
            self._remember(_Source(call.flow, (call.bucket.capture_id, call.bucket.client), call.bucket.endpoint))

    def _remember(self, source: _Source) -> None:
        self._sources.append(source)
        self._source_bytes += len(source.response.body.data)
        while len(self._sources) > MOST_SOURCES or self._source_bytes > MOST_SOURCE_BYTES:
            self._source_bytes -= len(self._sources.popleft().response.body.data)

    @override
    def judge(self, run: list[_Read]) -> None:
        if len(run) < FEWEST_CALLS:
            return
        by_place: dict[Path, set[str]] = defaultdict(set)
        for read in run[:_CALLS_READ]:
            for place, value in read.values.items():
                by_place[place].add(value)
        varying = [ids for place, ids in by_place.items() if len(ids) >= FEWEST_IDS and not is_paging(place)]
        if varying:
            flows = [read.seen for read in run]
            evidence = _explain(flows, varying, self._sources_of(run[0]))
            if evidence:
                self.report(flows, evidence)

    def _sources_of(self, first: _Read) -> list[_Source]:
        """Return what the client had just received, newest first."""
        bucket = first.seen.bucket
        since = first.seen.started - SOURCE_SECONDS
        client = (bucket.capture_id, bucket.client)
        sources = [source for source in reversed(first.sources) if source.client == client and source.started >= since]
        if any(source.endpoint != bucket.endpoint for source in sources):
            return sources
        self._searches[client, bucket.host, bucket.endpoint] += 1
        if self._searches[client, bucket.host, bucket.endpoint] > MOST_SEARCHES or not self.has_time_to_search():
            return sources
        earlier = (
            attributes.CAPTURE_ID.one_of(bucket.capture_id)
            & attributes.CLIENT.one_of(bucket.client)
            & attributes.RESOURCE_CLASS.one_of(*_SOURCE_CLASSES)
            & ~attributes.ENDPOINT.one_of(bucket.endpoint)
            & attributes.STATUS.between(200, 203)
            & attributes.SIZE.between(1, LARGEST_DECODED)
            & attributes.started_since(since)
            & attributes.started_before(first.seen.started)
        )
        entries = islice(self.context.query(earlier).entries(first_page=_SOURCES_LOADED + 1), _SOURCES_LOADED)
        flows = self.context.load_with_first_frames([entry.id for entry in entries])
        return sources + [_Source(flow) for flow in flows.values()]


def _explain(flows: list[Seen], varying: list[set[str]], sources: list[_Source]) -> Evidence | None:
    took = format_duration((max(seen.ended for seen in flows) - flows[0].started) * 1000)
    calls = f"{len(flows)} calls in {took}"
    for source in sources:
        for ids in varying:
            field = source.field_with(ids)
            if field:
                number = f"{len(ids)} " if len(flows) <= _CALLS_READ else ""
                return Evidence(f"{calls} for {number}ids from #{source.id} {{}}", field, weight=len(flows))
    unrecorded = [source.id for source in sources if not source.response.body.is_recorded]
    if unrecorded and max(map(len, varying)) >= FEWEST_IDS_UNPROVEN:
        return Evidence(f"{calls}, perhaps for ids from #{unrecorded[0]}, whose body was not recorded")
    return None
