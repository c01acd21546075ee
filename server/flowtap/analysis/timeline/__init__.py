"""Where the time went: for each page load and capture, the chain that decided its total, and its idle gaps."""

import heapq
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace

from flowtap.analysis.read_context import Coverage, ReadContext
from flowtap.analysis.timeline.chain import Cause, Chain, Link
from flowtap.analysis.timeline.sections import Spans, Uncounted, find_spans
from flowtap_store.errors import NoMatchError, NotFoundError
from flowtap_store.filter import attributes
from flowtap_store.filter.filter import Filter
from flowtap_store.model.field_path import format_path
from flowtap_store.model.flow import Flow, Phase
from flowtap_store.model.page_load import PageLoad
from flowtap_store.units import to_micros, to_seconds

_FEWEST_STEPS = 4
_SECTIONS_NAMED = 5
_GAPS_NAMED = 3
_SHORTEST_GAP = 50_000  # Microseconds.


@dataclass(frozen=True, kw_only=True)
class Step:
    """One flow in a waterfall."""

    id: int
    offset_ms: float
    """From the start of its section."""
    duration_ms: float
    method: str
    url: str
    operation: str | None
    status: int | None
    failed: bool
    timings: Mapping[Phase, float]
    user_notes: tuple[str, ...]
    after: int | None = None
    """In a chain: the id of the flow that it followed."""
    cause: Cause | None = None
    copied_from: str | None = None
    """The field of that flow whose value it sent."""


@dataclass(frozen=True, kw_only=True)
class Gap:
    """A period in which no flow that counts was in flight."""

    offset_ms: float
    duration_ms: float
    after: int
    before: int


@dataclass(frozen=True, kw_only=True)
class Section:
    """A page load, or the flows of a capture that belong to none."""

    capture: int
    page: int | None
    is_after_load: bool
    """Only flows that started after the page's `onLoad` matched, so those are drawn."""
    title: str
    started: float
    total_ms: float
    """Until the end of the last flow that counts."""
    load_ms: float | None
    """Until `onLoad`."""
    flows: int
    """Those that count."""
    uncounted: dict[Uncounted, int]
    later_end_ms: float | None
    """Until the end of the flows after `onLoad`, which do not count."""
    chain: list[Step]
    """In order. Of a long chain, only the steps that added most to the total."""
    chain_length: int
    chain_ms: float
    """The time in which a flow of the chain was in flight."""
    causes: dict[Cause, int]
    """How all the links of the chain are known."""
    read_for_causes: int
    """Flows after so many are linked by order alone."""
    inner_chain: list[Step]
    """The requests that decided how long the chain's slowest MCP call took."""
    others: list[Step]
    """The longest flows that are not in the chain, in order."""
    gaps: list[Gap]
    """The longest, in order."""
    gap_count: int
    idle_ms: float


@dataclass(frozen=True, kw_only=True)
class SectionTotal:
    capture: int
    page: int | None
    total_ms: float
    flows: int


@dataclass(frozen=True, kw_only=True)
class Timeline:
    sections: list[Section]
    """The newest capture first, and within a capture the slowest page load first."""
    next_sections: list[SectionTotal]
    section_count: int
    gaps: list[Gap]
    """The longest idle periods between the sections of a capture. Their offsets count from the first one's start."""
    mocked: int
    replayed: int
    coverage: Coverage | None
    unsearched: list[int]


def timeline(context: ReadContext, filter: str | Filter, limit: int) -> Timeline:
    """Find where the time of the matches went, in about `limit` steps.

    Raises:
        NoMatchError: Nothing matches.
    """
    context = context.starting_now()
    found = find_spans(context.with_time_divided_by(2), filter)
    if not found.sections and not found.coverage:
        raise NoMatchError("No flow matches. Summarize the flows to see what was recorded.")
    ordered = sorted(found.sections, key=_most_telling_first)
    drawn = ordered[: max(1, round(limit / _FEWEST_STEPS))]
    sections = [_Drawing(context, spans).section(limit // len(drawn)) for spans in drawn]
    next_sections = [
        SectionTotal(capture=spans.capture, page=spans.page or None, total_ms=spans.total / 1000, flows=len(spans.ids))
        for spans in ordered[len(drawn) :][:_SECTIONS_NAMED]
    ]
    return Timeline(
        sections=sections,
        next_sections=next_sections,
        section_count=len(ordered),
        gaps=_gaps_between([spans for spans in ordered if spans.ids and spans.capture == ordered[0].capture]),
        mocked=found.mocked,
        replayed=found.replayed,
        coverage=found.coverage,
        unsearched=found.unsearched,
    )


def _gaps_between(sections: list[Spans]) -> list[Gap]:
    sections = sorted(sections, key=lambda spans: spans.starts[0])
    gaps = []
    last_end = (0, 0)
    for spans in sections:
        end, last_id = last_end
        length = spans.starts[0] - end
        if last_id and length >= _SHORTEST_GAP:
            offset = end - sections[0].starts[0]
            gaps.append(Gap(offset_ms=offset / 1000, duration_ms=length / 1000, after=last_id, before=spans.ids[0]))
        last_end = max(last_end, *zip(spans.ends, spans.ids, strict=True))
    return heapq.nlargest(_GAPS_NAMED, gaps, key=lambda gap: gap.duration_ms)


def _most_telling_first(spans: Spans) -> tuple[int, ...]:
    return (not spans.ids, -spans.capture, not spans.page, spans.is_after_load, -spans.total, spans.page)


class _Drawing:
    """Turns the spans of one section into masked steps. Its times are in microseconds."""

    def __init__(self, context: ReadContext, spans: Spans, start: int | None = None) -> None:
        self._context = context
        self._spans = spans
        self._chain = Chain(context, spans)
        self._any_flow = self._load(spans.any_flow)
        self._start = start or self._own_start()

    def _own_start(self) -> int:
        """Return the start of the page load, or of the first flow."""
        flow = self._any_flow
        starts = [to_micros(flow.started), *self._spans.starts[:1]]
        if flow.page and flow.page.started and not self._spans.is_after_load:
            starts.append(to_micros(flow.page.started))
        return min(starts)

    def section(self, most_steps: int) -> Section:
        spans = self._spans
        causes = Counter[Cause]()
        in_chain = bytearray(len(spans.ids))
        in_flight = 0
        for index, link in self._chain:
            in_chain[index] = True
            in_flight += min(spans.duration(index), self._added_time(index, link))
            if link:
                causes[link.cause] += 1
        chain = self._chain_steps(most_steps)
        outside = (index for index in range(len(spans.ids)) if not in_chain[index] and spans.duration(index))
        others = heapq.nlargest(most_steps - len(chain), outside, key=spans.duration)
        gaps, gap_count, idle = self._gaps()
        page = self._any_flow.page or PageLoad(0)
        return Section(
            capture=spans.capture,
            page=spans.page or None,
            is_after_load=spans.is_after_load,
            title=self._context.mask(self._any_flow).url(page.title),
            started=to_seconds(self._start),
            total_ms=self._offset_ms(max(spans.ends, default=self._start)),
            load_ms=page.load_ms,
            flows=len(spans.ids),
            uncounted=dict(spans.uncounted),
            later_end_ms=spans.later_end and self._offset_ms(spans.later_end),
            chain=chain,
            chain_length=sum(in_chain),
            chain_ms=in_flight / 1000,
            causes=dict(causes.most_common()),
            read_for_causes=self._chain.read,
            inner_chain=self._inner_chain(chain),
            others=[self._step(index, None) for index in sorted(others)],
            gaps=gaps,
            gap_count=gap_count,
            idle_ms=idle / 1000,
        )

    def _chain_steps(self, most: int) -> list[Step]:
        kept = heapq.nlargest(most, self._chain, key=lambda step: self._added_time(*step))
        return [self._step(index, link) for index, link in sorted(kept)]

    def _added_time(self, index: int, link: Link | None) -> int:
        """Return how much later a flow ended than the one that it followed."""
        if link is None:
            return self._spans.duration(index)
        return max(0, self._spans.ends[index] - self._spans.ends[link.source])

    def _inner_chain(self, chain: list[Step]) -> list[Step]:
        if not chain:
            return []
        call = self._load(max(chain, key=lambda step: step.duration_ms).id)
        if not call.rpc:
            return []
        found = find_spans(self._context, attributes.PARENT_KEY.one_of(call.key))
        if not found.sections:
            return []
        spans = max(found.sections, key=lambda spans: spans.total)
        steps = _Drawing(self._context, spans, self._start)._chain_steps(_FEWEST_STEPS)
        if steps and steps[0].cause is None:
            steps[0] = replace(steps[0], after=call.id, cause=Cause.MCP_CALL)
        return steps

    def _gaps(self) -> tuple[list[Gap], int, int]:
        """Return the longest gaps, and the number and the total length of all."""
        spans = self._spans
        longest: list[tuple[int, int, int]] = []
        count = 0
        total = 0
        for earlier, later in spans.gaps():
            length = spans.starts[later] - spans.ends[earlier]
            if length >= _SHORTEST_GAP:
                count += 1
                total += length
                longest = heapq.nlargest(_GAPS_NAMED, [*longest, (length, earlier, later)])
        gaps = [
            Gap(
                offset_ms=self._offset_ms(spans.ends[earlier]),
                duration_ms=length / 1000,
                after=spans.ids[earlier],
                before=spans.ids[later],
            )
            for length, earlier, later in longest
        ]
        return sorted(gaps, key=lambda gap: gap.offset_ms), count, total

    def _step(self, index: int, link: Link | None) -> Step:
        flow = self._load(self._spans.ids[index])
        mask = self._context.mask(flow)
        step = Step(
            id=flow.id,
            offset_ms=self._offset_ms(self._spans.starts[index]),
            duration_ms=self._spans.duration(index) / 1000,
            method=mask.text(flow.method),
            url=mask.url(flow.url),
            operation=mask.optional(flow.operation),
            status=flow.status,
            failed=flow.failed,
            timings=dict(flow.timings),
            user_notes=tuple(map(mask.text, flow.user_notes)),
        )
        if link is None:
            return step
        after = self._spans.ids[link.source]
        copied_from = None
        if link.path:
            copied_from = self._context.mask(self._load(after)).text(format_path(link.path))
        return replace(step, after=after, cause=link.cause, copied_from=copied_from)

    def _offset_ms(self, moment: int) -> float:
        return (moment - self._start) / 1000

    def _load(self, flow_id: int) -> Flow:
        flow = self._context.load_with_first_frames([flow_id]).get(flow_id)
        if flow is None:
            raise NotFoundError(f"Flow #{flow_id} was pruned meanwhile. Ask again.")
        self._context.catch_up()
        return flow
