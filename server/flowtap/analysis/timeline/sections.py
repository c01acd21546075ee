"""When the matching flows were in flight, for each page load and capture. No flow is loaded for this."""

from array import array
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import StrEnum
from functools import partial

from flowtap.analysis.read_context import Coverage, ReadContext
from flowtap.analysis.slowness import bucket_can_be_slow
from flowtap_store.codecs.grpc import is_framed
from flowtap_store.db.buckets import Bucket
from flowtap_store.db.queries import FlowEntry
from flowtap_store.filter.filter import Filter

MOST_FLOWS = 200_000
_numbers = partial(array, "q")


class Uncounted(StrEnum):
    """Why a flow's duration does not count."""

    PENDING = "pending"
    STREAM = "stream"
    AFTER_LOAD = "after_load"
    UNTIMED = "untimed"


@dataclass(eq=False)
class Spans:
    """The flows of one page load, or those of a capture that belong to none. They are known by their index here.

    The columns are arrays, in the order of the flows' starts, so a flow takes 32 bytes. Times are in microseconds.
    """

    capture: int
    page: int
    is_after_load: bool
    """They started after the page's `onLoad`, and no flow of the load itself matched."""
    any_flow: int
    ids: array[int] = field(default_factory=_numbers)
    starts: array[int] = field(default_factory=_numbers)
    ends: array[int] = field(default_factory=_numbers)
    weights: array[int] = field(default_factory=_numbers)
    uncounted: Counter[Uncounted] = field(default_factory=Counter)
    later_end: int | None = None
    """The end of the flows after `onLoad` that are not among these."""

    @property
    def total(self) -> int:
        if not self.ids:
            return 0
        return max(self.ends) - self.starts[0]

    def append(self, entry: FlowEntry) -> None:
        self.ids.append(entry.id)
        self.starts.append(entry.rank)
        self.ends.append(entry.rank + entry.duration)
        self.weights.append(entry.weight)

    def duration(self, index: int) -> int:
        return self.ends[index] - self.starts[index]

    def gaps(self) -> Iterator[tuple[int, int]]:
        """Yield the two flows around each period in which none was in flight."""
        last_to_end = 0
        for index in range(1, len(self.ids)):
            if self.starts[index] > self.ends[last_to_end]:
                yield last_to_end, index
            if self.ends[index] >= self.ends[last_to_end]:
                last_to_end = index


@dataclass(frozen=True)
class FoundSpans:
    sections: list[Spans]
    coverage: Coverage | None
    unsearched: list[int]
    mocked: int
    replayed: int


def find_spans(context: ReadContext, filter: str | Filter) -> FoundSpans:
    """Sort the newest `MOST_FLOWS` matches into sections."""
    context = context.starting_now()
    query = context.query(filter)
    matching = context.entries(query)
    buckets: dict[int, Bucket] = {}
    sections: dict[tuple[int, int, bool], Spans] = {}
    coverage = None
    mocked = 0
    replayed = 0
    for seen, entry in enumerate(matching):
        if seen == MOST_FLOWS or (seen and not matching.scan and context.seconds_left == 0):
            coverage = Coverage(seen, query.count())
            break
        if entry.bucket_id not in buckets:
            buckets |= query.buckets()
        bucket = buckets.get(entry.bucket_id)
        if bucket is None:  # The flow ended meanwhile, which emptied its bucket.
            continue
        mocked += bucket.mocked
        replayed += bucket.replayed
        reason = _why_uncounted(entry, bucket)
        key = (bucket.capture_id, entry.page, reason == Uncounted.AFTER_LOAD)
        if key not in sections:
            sections[key] = Spans(*key, any_flow=entry.id)
        if reason is None or reason == Uncounted.AFTER_LOAD:
            sections[key].append(entry)
        else:
            sections[key].uncounted[reason] += 1
    return FoundSpans(_finished(sections), coverage or matching.coverage, matching.unsearched, mocked, replayed)


def _why_uncounted(entry: FlowEntry, bucket: Bucket) -> Uncounted | None:
    if bucket_can_be_slow(bucket) and entry.duration >= 0:
        return None
    is_sse = bucket.sse and not (bucket.llm or bucket.rpc)
    if bucket.websocket or is_sse or bucket.method == "CONNECT":
        return Uncounted.STREAM
    if bucket.pending:
        return Uncounted.PENDING
    if entry.duration < 0:
        return Uncounted.UNTIMED
    if entry.page and not is_framed(bucket.media_type):
        return Uncounted.AFTER_LOAD
    return Uncounted.STREAM


def _finished(sections: dict[tuple[int, int, bool], Spans]) -> list[Spans]:
    """Keep one section for each page, with its flows oldest first. What came after `onLoad` stays only if it is all."""
    for capture, page, is_after_load in list(sections):
        if is_after_load and (capture, page, False) in sections:
            load = sections[capture, page, False]
            if load.ids:
                later = sections.pop((capture, page, True))
                load.uncounted[Uncounted.AFTER_LOAD] = len(later.ids)
                load.later_end = max(later.ends)
            else:
                sections[capture, page, True].uncounted = sections.pop((capture, page, False)).uncounted
    for spans in sections.values():
        for column in (spans.ids, spans.starts, spans.ends, spans.weights):
            column.reverse()
    return list(sections.values())
