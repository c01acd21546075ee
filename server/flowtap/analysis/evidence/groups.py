"""The flows that a question is about, by endpoint. They are loaded only when their fields are needed."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import NamedTuple, Self

from flowtap.analysis.evidence.fields import messages_of
from flowtap.analysis.read_context import Coverage, Lens
from flowtap_store.db.buckets import Bucket, read_buckets
from flowtap_store.db.loading import in_batches
from flowtap_store.db.queries import Query
from flowtap_store.db.tables import BUCKET, FLOW, to_micros
from flowtap_store.errors import NotFoundError
from flowtap_store.jobs import stop_if_cancelled
from flowtap_store.model.content import Kind
from flowtap_store.model.flow import Flow
from flowtap_store.model.sides import Side

MOST_CALLS = 200_000
_FLOW_ID = re.compile(r"\s*#?([0-9]{1,18})\s*")
_ENDPOINT_NAME = re.compile(r"[A-Z]+ [^\s/]*/\S*(?: \(.+\))?")


class Endpoint(NamedTuple):
    method: str
    host: str
    path: str

    @classmethod
    def of(cls, flow: Flow | Bucket) -> Self:
        bucket = flow if isinstance(flow, Bucket) else Bucket.of(flow, flow.capture)
        return cls(bucket.method, bucket.host, bucket.endpoint)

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
    if side is None or side.content.kind != Kind.GRPC:
        return MessageCount()
    total = len(side.content.grpc_frames)
    return MessageCount(min(most_read, total), total)


def flow_id_in(filter: str) -> int | None:
    """A bare `12` or `#12` names a flow, as every listing does."""
    return int(found[1]) if (found := _FLOW_ID.fullmatch(filter)) else None


def find_calls(lens: Lens, filter: str) -> Matches:
    """Besides a filter, this takes a flow's id or an endpoint's name as a summary prints it.

    Raises:
        NotFoundError: Nothing matches.
    """
    if (flow_id := flow_id_in(filter)) is not None:
        flow = lens.store.get(flow_id)
        # Of two views of one exchange, only one is listed.
        return _matches(lens, lens.store.query(f"id:{flow.id},{flow.twin or flow.id}"))
    if _ENDPOINT_NAME.fullmatch(name := filter.strip()):
        method, _, place = name.partition(" ")
        named = (BUCKET.c.host + BUCKET.c.endpoint == place) | (BUCKET.c.endpoint == place)
        query = lens.store.query(f"method:{method}")
        query.selection.on_bucket.append(named)
        if query.count():
            return _matches(lens, query)
    matches = _matches(lens, lens.store.query(filter))
    if not matches.calls:
        searched = f" among the newest {matches.coverage.searched}" if matches.coverage else ""
        shown = lens.mask().text(filter)[:200]
        raise NotFoundError(f"No flow{searched} matches {shown!r}. Summarize the flows to see what was recorded.")
    return matches


def calls_of(lens: Lens, endpoint: Endpoint, most: int = MOST_CALLS) -> Matches:
    query = lens.store.query()
    columns = (BUCKET.c.method, BUCKET.c.host, BUCKET.c.endpoint)
    query.selection.on_bucket += [column == part for column, part in zip(columns, endpoint, strict=True)]
    return _matches(lens, query, most)


def calls_until(lens: Lens, filter: str, until: float, most: int) -> Matches:
    query = lens.store.query(filter)
    query.selection.on_flow.append(FLOW.c.started <= to_micros(until))
    return _matches(lens, query, most)


def _matches(lens: Lens, query: Query, most: int = MOST_CALLS) -> Matches:
    entries = lens.entries(query)
    found = list(islice(entries, most))
    with lens.store.database.read() as connection:
        buckets = read_buckets(connection)
    known = {
        key: (Endpoint.of(bucket), bucket.status, bucket.failed, bucket.mocked, bucket.replayed)
        for key, bucket in buckets.items()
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


def load(lens: Lens, calls: Iterable[Call]) -> Iterator[tuple[Call, Flow]]:
    """Load the raw flows in the order given, until the lens's time is up. Two are always read."""
    deadline = None if lens.seconds is None else time.monotonic() + lens.seconds
    read = 0
    for batch in in_batches(calls, lambda call: call.weight, most=100):
        flows = lens.glance([call.id for call in batch])
        for call in batch:
            stop_if_cancelled()
            if deadline and read >= 2 and time.monotonic() > deadline:
                return
            if flow := flows.pop(call.id, None):
                read += 1
                yield call, flow


def sharing_time(lens: Lens, steps: int) -> Lens:
    """The lens for one of several steps that must together keep to its time."""
    return lens if lens.seconds is None else replace(lens, seconds=lens.seconds / steps)
