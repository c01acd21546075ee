"""The flows that a question is about, by endpoint. They are loaded only when their fields are needed."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple, Protocol, Self

from flowtap.analysis.evidence.fields import messages_of
from flowtap.analysis.read_context import Coverage, ReadContext
from flowtap.analysis.slowness import bucket_can_be_slow
from flowtap_store.db.buckets import Bucket
from flowtap_store.db.loading import in_batches
from flowtap_store.errors import NoMatchError
from flowtap_store.filter import attributes
from flowtap_store.filter.filter import Filter
from flowtap_store.jobs import stop_if_cancelled
from flowtap_store.model.flow import Flow
from flowtap_store.model.sides import Side

_MOST_CALLS = 200_000
_FLOW_ID = re.compile(r"\s*#?([0-9]{1,18})\s*")


class Endpoint(NamedTuple):
    method: str
    host: str
    path: str

    @classmethod
    def of_flow(cls, flow: Flow) -> Self:
        return cls.of_bucket(Bucket.of(flow, flow.capture))

    @classmethod
    def of_bucket(cls, bucket: Bucket) -> Self:
        return cls(bucket.method, bucket.host, bucket.endpoint)

    @property
    def filter(self) -> Filter:
        is_at_host = attributes.HOST.one_of(self.host)
        return attributes.METHOD.one_of(self.method) & is_at_host & attributes.ENDPOINT.one_of(self.path)

    def __str__(self) -> str:
        return f"{self.method} {self.host}{self.path}"


class Call(NamedTuple):
    """What is known of a flow without loading it. Times are in microseconds; an unknown duration is negative."""

    id: int
    started: int
    duration: int
    weight: int
    frames: int
    endpoint: Endpoint
    status: int
    failed: bool
    mocked: bool
    replayed: bool
    capture: int
    can_be_slow: bool

    @property
    def outcome(self) -> str:
        """The status, or a word if the status does not say how the flow ended."""
        if self.failed and self.status < 400:
            return "error"
        if self.status:
            return str(self.status)
        if self.duration >= 0:
            return "ok"
        return "unanswered"


@dataclass(frozen=True)
class FoundCalls:
    calls: list[Call]
    """Newest first."""
    coverage: Coverage | None = None


@dataclass(frozen=True)
class MessageCount:
    """How many frames, events and gRPC messages an analysis read, and how many the flows that it read have."""

    read: int = 0
    total: int = 0

    def __add__(self, other: "MessageCount") -> "MessageCount":
        return MessageCount(self.read + other.read, self.total + other.total)


def count_messages(call: Call, flow: Flow, read: int) -> MessageCount:
    """Count the frames or events of a flow from `load_flows`, which leaves out all but the first frames."""
    loaded = len(messages_of(flow))
    return MessageCount(min(read, loaded), max(call.frames, loaded))


def count_grpc_messages(side: Side | None, most_read: int) -> MessageCount:
    """Count the messages of a gRPC body, which is read as a list."""
    if side is None or not (side.content.codec.is_stream and side.content.has_fields):
        return MessageCount()
    total = len(side.content.value)
    return MessageCount(min(most_read, total), total)


def flow_id_in(filter: str | Filter) -> int | None:
    """Return the id if the filter is a bare `12` or `#12`, which is how listings name a flow."""
    if not isinstance(filter, str):
        return None
    match = _FLOW_ID.fullmatch(filter)
    if match is None:
        return None
    return int(match[1])


def require_calls(context: ReadContext, filter: str | Filter) -> FoundCalls:
    """Find the flows that match a user's filter, or the one flow whose id it is.

    Raises:
        NotFoundError: Nothing matches.
    """
    flow_id = flow_id_in(filter)
    if flow_id is not None:
        flow = context.store.get(flow_id)
        # If two proxies recorded the flow, queries see only one of the two records.
        return find_calls(context, attributes.ID.one_of(flow.id, flow.twin or flow.id))
    found = find_calls(context, filter)
    if found.calls:
        return found
    subject = "No flow"
    if found.coverage:
        subject += f" among the newest {found.coverage.searched}"
    shown = "the filter"
    if isinstance(filter, str):
        shown = repr(context.mask().text(filter)[:200])
    raise NoMatchError(f"{subject} matches {shown}. Summarize the flows to see what was recorded.")


def find_calls(context: ReadContext, filter: str | Filter, most: int = _MOST_CALLS) -> FoundCalls:
    """Find the newest `most` flows that match a filter. There may be none."""
    query = context.query(filter)
    matching = context.entries(query)
    entries = list(islice(matching, most))
    bucket_facts = {bucket_id: _facts_of(bucket) for bucket_id, bucket in query.buckets().items()}
    calls = [
        Call(entry.id, entry.rank, entry.duration, entry.weight, entry.frames, *bucket_facts[entry.bucket_id])
        for entry in entries
        if entry.bucket_id in bucket_facts  # A flow that ended meanwhile may have emptied its bucket.
    ]
    if len(entries) == most and query.count() > most:
        return FoundCalls(calls, Coverage(most, query.count()))
    return FoundCalls(calls, matching.coverage)


def _facts_of(bucket: Bucket) -> tuple[Endpoint, int, bool, bool, bool, int, bool]:
    """Return the last fields of a `Call`, which all flows of a bucket share."""
    flags = (bucket.failed, bucket.mocked, bucket.replayed)
    return Endpoint.of_bucket(bucket), bucket.status, *flags, bucket.capture_id, bucket_can_be_slow(bucket)


def by_endpoint(calls: Iterable[Call]) -> dict[Endpoint, list[Call]]:
    grouped = defaultdict(list)
    for call in calls:
        grouped[call.endpoint].append(call)
    return dict(grouped)


def ids_of(calls: Iterable[Call]) -> set[int]:
    return {call.id for call in calls}


def error_rate(calls: list[Call]) -> float:
    return sum(call.failed for call in calls) / max(1, len(calls))


def count_outcomes(calls: Iterable[Call]) -> dict[str, int]:
    """Count how the calls ended, the commonest outcome first."""
    return dict(Counter(call.outcome for call in calls).most_common())


class _Loadable(Protocol):
    @property
    def id(self) -> int: ...
    @property
    def weight(self) -> int: ...


def load_flows[Item: _Loadable](context: ReadContext, calls: Iterable[Item]) -> Iterator[tuple[Item, Flow]]:
    """Load the raw flows in the order given, until the context's time is up. Two are always loaded."""
    context = context.starting_now()
    loaded = 0
    for batch in in_batches(calls, lambda call: call.weight, most=100):
        flows = context.load_with_first_frames([call.id for call in batch])
        for call in batch:
            stop_if_cancelled()
            if loaded >= 2 and context.seconds_left == 0:
                return
            if call.id in flows:  # Otherwise it was deleted meanwhile.
                loaded += 1
                yield call, flows.pop(call.id)
