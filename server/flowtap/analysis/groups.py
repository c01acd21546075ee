"""Adding flows up into groups, in one pass. Of each flow, only its duration is kept."""

import math
from array import array
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from hashlib import blake2b
from itertools import product
from typing import Any

from flowtap.analysis.measures import Measure, Numbers
from flowtap.analysis.selection import FieldReader, Values
from flowtap.analysis.slowness import bucket_can_be_slow
from flowtap_store.db.queries import BucketTotals
from flowtap_store.errors import UsageError
from flowtap_store.jobs import stop_if_cancelled
from flowtap_store.model.diff import ABSENT
from flowtap_store.model.flow import Flow
from flowtap_store.model.json_values import as_text
from flowtap_store.model.text import utf8
from flowtap_store.secrets.masking import Mask

MAX_GROUPS = 20_000
"""Of a grouping in which each flow may have a value of its own: a URL, a time step or a field."""
_LONGEST_KEY = 500

type Key = tuple[str, ...]
type Column = Callable[[BucketTotals], str]
"""A grouping that the store's columns answer."""


@dataclass(frozen=True, kw_only=True)
class Group:
    key: Key
    """One value for each grouping; empty where a flow has none. A time step is its start, in ISO 8601."""
    count: int
    items: int
    """How often the key occurs. That is more than `count` if a flow has it in several items of a list."""
    errors: int
    pending: int
    mocked: int
    replayed: int
    size: int
    """Bytes of bodies and messages, both ways."""
    response_size: int
    p50_ms: float | None
    p95_ms: float | None
    max_ms: float | None
    background: int
    """Open streams and requests after their page's `onLoad`. The three durations leave them out."""
    example: int | None
    """The id of its slowest failed flow or, if none failed, of its slowest."""
    measures: dict[str, Measure]
    """By the field that was measured."""

    @property
    def has_numbers(self) -> bool:
        return any(measure.count for measure in self.measures.values())


def percentile_ms(ordered_micros: list[int], share: float) -> float | None:
    """Return a percentile of sorted durations, or None if there are none. It is always a value that occurred."""
    if not ordered_micros:
        return None
    return ordered_micros[math.ceil(len(ordered_micros) * share) - 1] / 1000


class Totals:
    """A `Group` that is still being added up."""

    def __init__(self, measured: Sequence[str]) -> None:
        self.count = 0
        self.items = 0
        self._errors = 0
        self._pending = 0
        self._mocked = 0
        self._replayed = 0
        self._background = 0
        self._request_size = 0
        self._response_size = 0
        self._durations = array("q")
        self._worst = (False, False, (-1, 0))
        self._numbers = {field: Numbers() for field in measured}

    def add(self, tally: BucketTotals) -> None:
        bucket = tally.bucket
        count = len(tally.durations)
        self.count += count
        self._errors += count * bucket.failed
        self._pending += count * bucket.pending
        self._mocked += count * bucket.mocked
        self._replayed += count * bucket.replayed
        self._request_size += tally.request_size
        self._response_size += tally.response_size
        can_be_slow = bucket_can_be_slow(bucket)
        if can_be_slow:
            self._durations.extend(tally.durations)
        elif not bucket.pending:
            self._background += count
        self._worst = max(self._worst, (bucket.failed, can_be_slow, tally.slowest))

    def add_numbers(self, numbers: Mapping[str, Numbers]) -> None:
        for field, more in numbers.items():
            self._numbers[field].merge(more)

    def result(self, key: Key) -> Group:
        known = sorted(duration for duration in self._durations if duration >= 0)
        _duration, example = self._worst[-1]
        return Group(
            key=key,
            count=self.count,
            items=max(self.items, self.count),
            errors=self._errors,
            pending=self._pending,
            mocked=self._mocked,
            replayed=self._replayed,
            size=self._request_size + self._response_size,
            response_size=self._response_size,
            p50_ms=percentile_ms(known, 0.5),
            p95_ms=percentile_ms(known, 0.95),
            max_ms=percentile_ms(known, 1),
            background=self._background,
            example=example or None,
            measures={field: numbers.result() for field, numbers in self._numbers.items()},
        )


class Grouper:
    """Keeps the total and the groups. A grouping that is not one of the `columns` is a field."""

    def __init__(self, by: Key, columns: Mapping[str, Column], measured: Sequence[str], max_groups: float) -> None:
        self._by = by
        self._columns = columns
        self._measured = measured
        self._max_groups = max_groups
        self.total = Totals(measured)
        self.groups: dict[Key, Totals] = {}
        self.statuses = Counter[int]()
        self.error_times: list[int] = []
        """When the first and the last failed flow started, in microseconds."""
        self.ungrouped = 0
        """Flows with a key that came after the last group that there was room for."""
        self.has_overlap = False
        """Whether some flow is in several groups."""

    def add_tally(self, tally: BucketTotals) -> None:
        """Add flows that were not loaded. Every grouping must be a column."""
        self._add_to_total(tally)
        group = self._group(tuple(self._columns[name](tally) for name in self._by))
        if group:
            group.add(tally)
        else:
            self.ungrouped += len(tally.durations)

    def add_flow(self, tally: BucketTotals, flow: Flow, mask: Mask, reader: FieldReader) -> None:
        """Add one raw flow. It counts once in each group for which it has a value."""
        self._add_to_total(tally)
        values = reader.of_flow(flow, mask)
        numbers = self._numbers_in(values, flow)
        self.total.add_numbers(numbers)
        parts = {name: [column(tally)] for name, column in self._columns.items()} | self._key_parts(values)
        items = reader.of_items(flow, mask)
        joined: set[Totals] = set()
        is_left_out = False
        for item in items:
            stop_if_cancelled()
            item_numbers = self._numbers_in(item, flow)
            self.total.add_numbers(item_numbers)
            item_parts = self._key_parts(item)
            parts |= item_parts
            for key, count in self._count_keys(parts, len(items), flow).items():
                group = self._group(key)
                if group is None:
                    is_left_out = True
                    continue
                if item_parts or group not in joined:
                    group.items += count
                if group not in joined:
                    joined.add(group)
                    group.add(tally)
                    group.add_numbers(numbers)
                group.add_numbers(item_numbers)
        self.ungrouped += is_left_out
        self.has_overlap |= len(joined) > 1

    def _count_keys(self, parts: dict[str, list[str]], item_count: int, flow: Flow) -> Mapping[Key, int]:
        """Combine the values of the groupings in every way, and count how often each key comes of that."""
        choices = [parts[name] for name in self._by]
        if sum(map(len, choices)) == len(choices):  # Each has one value.
            return dict.fromkeys(product(*choices), 1)
        _check_combinations([item_count, *map(len, choices)], flow)
        return Counter(product(*choices))

    def _add_to_total(self, tally: BucketTotals) -> None:
        self.total.add(tally)
        if tally.bucket.status:
            self.statuses[tally.bucket.status] += len(tally.durations)
        if tally.bucket.failed:
            times = [*self.error_times, tally.first_started, tally.last_started]
            self.error_times = [min(times), max(times)]

    def _group(self, key: Key) -> Totals | None:
        if key not in self.groups and len(self.groups) < self._max_groups:
            self.groups[key] = Totals(self._measured)
        return self.groups.get(key)

    def _numbers_in(self, values: Values, flow: Flow) -> dict[str, Numbers]:
        return {field: Numbers.of(values[field], flow.id) for field in self._measured if field in values}

    def _key_parts(self, values: Values) -> dict[str, list[str]]:
        fields = [name for name in self._by if name in values and name not in self._columns]
        return {name: [_key_part(value) for value in values[name]] for name in fields}


def _check_combinations(lengths: list[int], flow: Flow) -> None:
    """Refuse to pair each value of a long list with each of another."""
    if math.prod(lengths) > 10 * max(*lengths, MAX_GROUPS):
        raise UsageError(f"Those lists make too many combinations in flow #{flow.id}. Use the fields of one list.")


def _key_part(value: Any) -> str:
    """Write a field's value. A long one is cut, and a hash of the whole keeps it apart from others."""
    if value is ABSENT:
        return ""
    text = as_text(value) or '""'
    if len(text) <= _LONGEST_KEY:
        return text
    return f"{text[:_LONGEST_KEY]}… {blake2b(utf8(text), digest_size=8).hexdigest()}"
