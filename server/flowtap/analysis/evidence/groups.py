"""The flows that a question is about, by endpoint. They are loaded only when their fields are needed."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, Self

from flowtap.analysis.evidence.fields import messages_of
from flowtap.analysis.read_context import Coverage, ReadContext
from flowtap_store.db.buckets import Bucket
from flowtap_store.db.loading import in_batches
from flowtap_store.errors import NoMatchError
from flowtap_store.filter import attributes
from flowtap_store.filter.filter import Filter
from flowtap_store.jobs import stop_if_cancelled
from flowtap_store.model.flow import Flow
from flowtap_store.model.sides import Side

MOST_CALLS = 200_000
_FLOW_ID = re.compile(r"\s*#?([0-9]{1,18})\s*")


class Endpoint(NamedTuple):
    method: str
    host: str
    path: str

    @classmethod
    def of(cls, flow: Flow | Bucket) -> Self:
        bucket = flow if isinstance(flow, Bucket) else Bucket.of(flow, flow.capture)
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

    @property
    def outcome(self) -> str:
        """`200`, `500`, or a word where the status does not tell."""
        if self.failed and self.status < 400:
            return "error"
        return str(self.status or ("ok" if self.duration >= 0 else "unanswered"))


@dataclass(frozen=True)
class Matches:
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
    """Count the frames or events of a flow from `load`, which leaves out all but the first frames."""
    loaded = len(messages_of(flow))
    return MessageCount(min(read, loaded), max(call.frames, loaded))


def count_grpc_messages(side: Side | None, most_read: int) -> MessageCount:
    """Count the messages of a gRPC body, which is read as a list."""
    if side is None or not (side.content.codec.is_stream and side.content.has_fields):
        return MessageCount()
    total = len(side.content.value)
    return MessageCount(min(most_read, total), total)


def flow_id_in(filter: str | Filter) -> int | None:
    """A bare `12` or `#12` names a flow, as every listing does."""
    found = isinstance(filter, str) and _FLOW_ID.fullmatch(filter)
    return int(found[1]) if found else None


def find_calls(context: ReadContext, filter: str | Filter) -> Matches:
    """Find the flows that match a filter, or the one flow whose id it is.

    Raises:
        NotFoundError: Nothing matches.
    """
    flow_id = flow_id_in(filter)
    if flow_id is not None:
        flow = context.store.get(flow_id)
        return matching_calls(context, attributes.ID.one_of(flow.id, flow.twin or flow.id))  # One twin is hidden.
    matches = matching_calls(context, filter)
    if not matches.calls:
        searched = f" among the newest {matches.coverage.searched}" if matches.coverage else ""
        shown = repr(context.mask().text(filter)[:200]) if isinstance(filter, str) else "the filter"
        raise NoMatchError(f"No flow{searched} matches {shown}. Summarize the flows to see what was recorded.")
    return matches


def matching_calls(context: ReadContext, filter: str | Filter, most: int = MOST_CALLS) -> Matches:
    query = context.store.query(filter)
    entries = context.entries(query)
    found = list(islice(entries, most))
    known = {
        key: (Endpoint.of(bucket), bucket.status, bucket.failed, bucket.mocked, bucket.replayed)
        for key, bucket in query.buckets().items()
    }
    # A flow that ended meanwhile may have emptied its bucket.
    calls = [
        Call(entry.id, entry.rank, entry.duration, entry.weight, entry.frames, *known[entry.bucket_id])
        for entry in found
        if entry.bucket_id in known
    ]
    is_capped = len(found) == most and query.count() > most
    return Matches(calls, Coverage(most, query.count()) if is_capped else entries.coverage)


def by_endpoint(calls: Iterable[Call]) -> dict[Endpoint, list[Call]]:
    grouped = defaultdict(list)
    for call in calls:
        grouped[call.endpoint].append(call)
    return dict(grouped)


def outcomes(calls: Iterable[Call]) -> dict[str, int]:
    """The commonest first."""
    return dict(Counter(call.outcome for call in calls).most_common())


def load(context: ReadContext, calls: Iterable[Call]) -> Iterator[tuple[Call, Flow]]:
    """Load the raw flows in the order given, until the context's time is up. Two are always read."""
    deadline = None if context.seconds is None else time.monotonic() + context.seconds
    read = 0
    for batch in in_batches(calls, lambda call: call.weight, most=100):
        flows = context.glance([call.id for call in batch])
        for call in batch:
            stop_if_cancelled()
            if deadline and read >= 2 and time.monotonic() > deadline:
                return
            if flow := flows.pop(call.id, None):
                read += 1
                yield call, flow


def sharing_time(context: ReadContext, steps: int) -> ReadContext:
    """The context for one of several steps that must together keep to its time."""
    return context if context.seconds is None else replace(context, seconds=context.seconds / steps)
