"""Asking the index which flows match a filter, and which may."""

import math
import time
from array import array
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from sqlalchemy import Connection, func, or_, select, union_all

from flowtap_store.db.database import Database
from flowtap_store.db.filter_sql import SqlCondition, compile_filter
from flowtap_store.db.tables import BUCKET, FLOW
from flowtap_store.db.text_index.bits import COLUMN_BYTES, PAGE_COUNT, columns_in, page_of, read_slot, slots_of
from flowtap_store.db.text_index.needles import Needle, Needles, Truth, Verdict
from flowtap_store.db.text_index.segments import (
    Checksums,
    Segment,
    gaps,
    masking_settings,
    read_pieces,
    read_segments,
    texts_in_block,
)
from flowtap_store.db.text_index.texts import TextKind
from flowtap_store.decoders import configured_decoders
from flowtap_store.errors import StoreError
from flowtap_store.filter import attributes
from flowtap_store.filter.filter import any_of
from flowtap_store.jobs import stop_if_cancelled
from flowtap_store.settings import settings
from flowtap_store.units import KB, MB

FLOWS_WORTH_INDEXING = 1000
_WEIGHT_WORTH_INDEXING = 32 * MB
_LONGEST_SHORTLIST = 10_000
_MOST_DECODED_FLOWS = 100_000
_MOST_LITERALS = 32
_SLOTS_PER_ROUND = 4
_MOST_ROUNDS = 8
_BYTES_PER_LOAD = 16 * KB
"""Searching this much of the index takes as long as searching one flow without it."""
_LITTLE_TEXT = 8 * MB
_SMALL_SHARE = 0.03
_SHARE_OF_URLS = 0.25
_SAME_WHEN_DECODED = (attributes.HOST, attributes.METHOD, attributes.PATH, attributes.URL, attributes.MEDIA_TYPE)


class _UnusualVerdicts(NamedTuple):
    """The flows of a segment whose verdict is not the one on most. There may be a million in all."""

    ids: Sequence[int]
    """In order."""
    verdicts: list[Verdict]


class Candidates:
    """The index's verdicts for one filter. Blocks are read at once if they are few, and otherwise on demand."""

    def __init__(self, database: Database, needles: Needles) -> None:
        self._database = database
        self._needles = needles
        with database.read() as connection:
            self._checksums = Checksums(connection)
            self._segments = read_segments(connection, self._checksums)
            self._unindexed, self._is_worth_indexing = _measure_unindexed(connection, self._segments)
        self._first_changes = [segment.bounds.first_change for segment in self._segments]
        self._columns: dict[Needle, dict[int, int]] = {}
        """For each needle, by segment: a bit for each column that may hold it."""
        self._found: dict[int, _UnusualVerdicts | None] = {}
        """By segment. None if it is damaged."""
        self._decoded: set[int] = set()
        self._incomplete: set[int] = set()
        self._damaged: set[int] = set()

    @classmethod
    def find(
        cls, database: Database, needles: Needles, searched_parts: set[str], count_flows: Callable[[], int]
    ) -> "Candidates | None":
        """Return None if the index does not help. Start its builder if many flows are not in it.

        `count_flows` counts the flows that would be searched without the index.
        """
        if not needles.are_of_use or not settings().index:
            return None
        with suppress(StoreError):  # If the store itself is at fault, the scan will say so.
            candidates = cls(database, needles)
            if candidates._is_worth_indexing:
                candidates._start_builder()
            if candidates._segments and candidates._prepare(searched_parts, count_flows):
                return candidates
        return None

    def shortlist(self, deadline: float = math.inf, *, reads_all: bool = False) -> list[SqlCondition]:
        """Return a condition that holds for the flows whose verdict is not `NO_MATCH`, if few others meet it.

        That takes every block that may hold a needle. Unless the caller `reads_all` the flows, they must be few.
        """
        if self._unindexed >= _LONGEST_SHORTLIST or self._needles.verdict_on_most is not Verdict.NO_MATCH:
            return []
        if not reads_all and not self._has_few_blocks():
            return []
        ids = self._decoded | self._incomplete
        for segment in reversed(self._segments):  # If the time runs out, most scans can use the newest.
            found = self._unusual_verdicts_in(segment, deadline)
            if found is None or len(ids) + len(found.ids) > _LONGEST_SHORTLIST:
                return []
            ids.update(found.ids)
        parts = (FLOW.c.id.in_(ids), _is_unindexed(self._segments))
        return [FLOW.c.id.in_(union_all(*(select(FLOW.c.id).where(part).correlate(None) for part in parts)))]

    def verdict(self, flow_id: int, change: int, deadline: float) -> Verdict | None:
        """Judge a flow, or return None if the index does not cover it. After the deadline, no more of it is read."""
        position = bisect_right(self._first_changes, change) - 1
        segment = self._segments[position]
        if position < 0 or change > segment.bounds.last_change or flow_id in self._decoded:
            return None
        found = self._unusual_verdicts_in(segment, deadline)
        if found is None:
            return None
        verdict = self._needles.verdict_on_most
        index = bisect_left(found.ids, flow_id)
        if index < len(found.ids) and found.ids[index] == flow_id:
            verdict = found.verdicts[index]
        if verdict is Verdict.NO_MATCH and flow_id in self._incomplete:
            return Verdict.UNSEARCHED
        return verdict

    def _prepare(self, searched_parts: set[str], count_flows: Callable[[], int]) -> bool:
        """Choose the columns to read. Return whether that is better than scanning."""
        needles = self._needles.all
        is_in_sql = [not needle.parts for needle in needles]
        if not all(is_in_sql):
            self._decoded = _decoded_flows(self._database)
        if len(self._decoded) > _MOST_DECODED_FLOWS:
            return False
        for _, summary in self._segments:
            for part in searched_parts.intersection(summary.incomplete):
                self._incomplete.update(summary.incomplete[part])
        has_few_literals = sum(len(needle.literals) for needle in needles) <= _MOST_LITERALS
        for needle in needles:
            self._columns[needle] = dict.fromkeys((bounds.id for bounds, _ in self._segments), 0)
            for literal in needle.literals if has_few_literals else [""]:
                for segment_id, columns in self._test_slots(slots_of(literal), needle.kinds).items():
                    self._columns[needle][segment_id] |= columns
        size = self._chosen_size()
        if all(is_in_sql):  # The database finds a common text sooner.
            return size < _SHARE_OF_URLS * self._size_of([TextKind.URL])
        return size < _LITTLE_TEXT or any(is_in_sql) or size < count_flows() * _BYTES_PER_LOAD

    def _test_slots(self, slots: list[int], kinds: Collection[TextKind]) -> dict[int, int]:
        """Return, by segment, the columns of some kinds in which a literal's slots are set.

        A few slots from all over the literal rule out most columns. More are read only while that rules out more.
        """
        possible = {bounds.id: summary.columns_of(kinds) for bounds, summary in self._segments}
        undecided = [segment_id for segment_id, columns in possible.items() if columns]
        stride = -(-len(slots) // _SLOTS_PER_ROUND)
        for offset in range(min(stride, _MOST_ROUNDS)):
            if not undecided:
                break
            stop_if_cancelled()
            before = dict(possible)
            tested = defaultdict(list)
            for slot in slots[::-1][offset::stride]:  # Ids differ most at their ends.
                tested[page_of(slot)].append(slot)
            for (segment_id, number), page in self._read(undecided, tested):
                for slot in tested[number]:
                    possible[segment_id] &= read_slot(page, slot)
            undecided = [
                segment_id
                for segment_id in undecided
                if possible[segment_id] and (possible[segment_id] != before[segment_id] or offset == 0)
            ]
        return possible

    def _chosen_size(self) -> int:
        count = 0
        for bounds, _ in self._segments:
            chosen = 0
            for by_segment in self._columns.values():
                chosen |= by_segment[bounds.id]
            count += chosen.bit_count()
        return count * COLUMN_BYTES

    def _size_of(self, kinds: Collection[TextKind]) -> int:
        return sum(summary.columns_of(kinds).bit_count() for _, summary in self._segments) * COLUMN_BYTES

    def _has_few_blocks(self) -> bool:
        size = self._chosen_size()
        return size < _LITTLE_TEXT or size < _SMALL_SHARE * self._size_of(list(TextKind))

    def _unusual_verdicts_in(self, segment: Segment, deadline: float) -> _UnusualVerdicts | None:
        if segment.bounds.id not in self._found and time.monotonic() < deadline:
            with suppress(TimeoutError):
                self._found[segment.bounds.id] = self._search(segment, deadline)
        return self._found.get(segment.bounds.id)

    def _search(self, segment: Segment, deadline: float) -> _UnusualVerdicts | None:
        bounds, summary = segment
        needles = self._needles.all
        truths: dict[Needle, dict[int, Truth]] = {needle: {} for needle in needles}
        needles_by_piece: dict[int, set[Needle]] = defaultdict(set)
        for needle in needles:
            if needle.may_be_in_any_binary:
                truths[needle] = dict.fromkeys(summary.binary)
            for column in columns_in(self._columns[needle][bounds.id]):
                needles_by_piece[PAGE_COUNT + summary.block_of(column)].add(needle)
        trusts_ranges = summary.masking == masking_settings()
        for (_, number), piece in self._read([bounds.id], needles_by_piece):
            for needle in needles_by_piece[number]:
                stop_if_cancelled()
                if time.monotonic() > deadline:
                    raise TimeoutError
                _search_block(piece, needle, truths[needle], trusts_ranges=trusts_ranges)
        if bounds.id in self._damaged:
            return None
        verdicts = {}
        for flow_id in set[int]().union(*truths.values()):
            verdicts[flow_id] = self._needles.verdict([found.get(flow_id, False) for found in truths.values()])
        verdicts |= dict.fromkeys(summary.unindexed, Verdict.MAY_MATCH)
        ids = sorted(flow_id for flow_id, verdict in verdicts.items() if verdict is not self._needles.verdict_on_most)
        return _UnusualVerdicts(array("q", ids), [verdicts[flow_id] for flow_id in ids])

    def _read(self, segment_ids: Collection[int], numbers: Collection[int]) -> Iterator[tuple[tuple[Any, ...], bytes]]:
        """Yield the pieces that can be read. A segment that lacks one is damaged or was pruned, and is built again."""
        missing = {(segment_id, number) for segment_id in segment_ids for number in numbers}
        if not missing:
            return
        pieces: Iterable[tuple[tuple[Any, ...], bytes]] = ()
        with suppress(StoreError), self._database.read() as connection:
            pieces = read_pieces(connection, self._checksums, segment_ids, numbers)
        for place, piece in pieces:
            missing.discard(place)
            yield place, piece
        if missing:
            self._damaged.update(segment_id for segment_id, _ in missing)
            self._start_builder()

    def _start_builder(self) -> None:
        if not self._database.backend.is_open_read_only:
            self._database.index_builder.start(self._damaged)


def _search_block(piece: bytes, needle: Needle, truths: dict[int, Truth], *, trusts_ranges: bool) -> None:
    """Add to the `truths` of a needle, by flow, what a block says. A flow that has none lacks the needle."""
    for text, owners in texts_in_block(piece, needle.pattern):
        for part, readable, flow_ids in owners:
            truth = needle.holds_for(text, part, readable if trusts_ranges else ())
            if truth:
                truths.update(dict.fromkeys(flow_ids, True))
            elif truth is None:
                for flow_id in flow_ids:
                    truths.setdefault(flow_id, None)


def _is_unindexed(segments: list[Segment]) -> SqlCondition:
    return or_(*(FLOW.c.change.between(first, last) for first, last in gaps(segments)))


def _measure_unindexed(connection: Connection, segments: list[Segment]) -> tuple[int, bool]:
    """Count the flows that are not indexed, up to `_LONGEST_SHORTLIST`. Also return whether to index them."""
    flows = select(*FLOW.c["weight", "bucket_id"]).where(_is_unindexed(segments)).limit(_LONGEST_SHORTLIST).subquery()
    has_ended = ~BUCKET.c.pending
    totals = select(func.count(), func.count().filter(has_ended), func.sum(flows.c.weight).filter(has_ended))
    count, ended, weight = connection.execute(totals.join_from(flows, BUCKET, BUCKET.c.id == flows.c.bucket_id)).one()
    return count, ended >= FLOWS_WORTH_INDEXING or (weight or 0) >= _WEIGHT_WORTH_INDEXING


def _decoded_flows(database: Database) -> set[int]:
    """Return the flows that a user's decoder may read, up to one too many. What it makes of them is never stored."""
    decoders = configured_decoders()
    if not decoders:
        return set()
    sql = compile_filter(any_of(decoder.filter for decoder in decoders).relaxed_to(_SAME_WHEN_DECODED))
    in_buckets = FLOW.c.bucket_id.in_(select(BUCKET.c.id).where(*sql.on_bucket))
    flows = select(FLOW.c.id).where(in_buckets, *sql.on_flow, *sql.on_path)
    with database.read() as connection:
        return set(connection.execute(flows.limit(_MOST_DECODED_FLOWS + 1)).scalars())
