"""The flows of a scope that meet a call's criteria: counted, ranked or grouped."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby
from typing import Literal, NamedTuple, Self

from flowtap.analysis.listing import ListedFlow
from flowtap.analysis.read_context import Coverage
from flowtap.analysis.summary import Group, Summary
from flowtap.api import Traffic
from flowtap.formats.fields import JsonObject
from flowtap.render.text import mocked_and_replayed_lines
from flowtap.tools.compat.bounded_json import search_warnings
from flowtap.tools.compat.charles_mcp.criteria import Criteria
from flowtap.tools.compat.charles_mcp.entries import entry_id_of
from flowtap.tools.compat.charles_mcp.priority import CLASS_NAMES, class_name
from flowtap.tools.compat.charles_mcp.state import CallScope
from flowtap_store.http.origins import host_of
from flowtap_store.model.flow import Flow
from flowtap_store.settings import settings

GroupBy = Literal["host", "path", "response_status", "resource_class", "method", "host_path", "host_status"]

_COMBINED_GROUPINGS = {"host_path": ("host", "path"), "host_status": ("host", "response_status")}
_SAMPLES_PER_GROUP = 3


class _GroupKey(NamedTuple):
    """Everything that charles-mcp can group by, under its names."""

    host: str
    path: str
    response_status: str
    resource_class: str
    method: str

    @classmethod
    def of_group(cls, group: Group) -> Self:
        authority, path, status, resource_class, method = group.key
        if not status.isdecimal():
            status = ""
        return cls(host_of(authority), path, status, CLASS_NAMES[resource_class], method)

    @classmethod
    def of_flow(cls, flow: Flow) -> Self:
        return cls(flow.request.host, flow.request.path, str(flow.status or ""), class_name(flow), flow.method.upper())

    def value(self, by: GroupBy) -> str:
        names = _COMBINED_GROUPINGS.get(by, (by,))
        return " ".join(getattr(self, name) or "unknown" for name in names)


def class_counts(summary_by_class: Summary) -> dict[str, int]:
    """Count the flows of a summary under charles-mcp's class names."""
    counts = Counter[str]()
    for group in summary_by_class.groups:
        counts[CLASS_NAMES[group.key[0]]] += group.count
    return dict(counts)


class EntrySearch:
    """Counts the matches when it is made, in the finest groups that any tool needs."""

    def __init__(self, traffic: Traffic, scope: CallScope, criteria: Criteria) -> None:
        self.filter = scope.flows.filter & criteria.filter(traffic.names)
        self._traffic = traffic
        self._scope = scope
        self._criteria = criteria
        self._coverage: Coverage | None = None
        """Of the first search that ran out of time."""
        self._unsearched: set[int] = set()
        self._subgroups: list[Group] = []

        parts = [self.filter]
        if criteria.min_priority_score:
            parts = [self.filter & tier.filter for tier in criteria.tiers]
        deadline = time.monotonic() + settings().search_seconds
        for part in parts:
            summary = self._raw_traffic_until(deadline).summarize(part, by="host,path,status,class,method")
            self._subgroups += summary.groups
            self._coverage = self._coverage or summary.coverage
            self._unsearched.update(summary.unsearched)
        self.count = sum(subgroup.count for subgroup in self._subgroups)

    @property
    def is_incomplete(self) -> bool:
        """Whether `scan_limit` or the time limit left flows unexamined."""
        return self._scope.is_limited or self._coverage is not None

    @property
    def warnings(self) -> list[str]:
        mocked = sum(subgroup.mocked for subgroup in self._subgroups)
        replayed = sum(subgroup.replayed for subgroup in self._subgroups)
        return [
            *self._scope.warnings,
            *search_warnings(self._coverage, self._unsearched),
            *mocked_and_replayed_lines(mocked, replayed),
        ]

    def count_fields(self) -> JsonObject:
        classes = class_counts(self._traffic.summarize(self._scope.flows.filter, by="class"))
        hidden = {name: count for name, count in classes.items() if name in self._criteria.hidden_classes}
        return {
            "total_items": self._scope.flows.unread,
            "scanned_count": self._scope.flows.count,
            "matched_count": self.count,
            "filtered_out_count": sum(hidden.values()),
            "filtered_out_by_class": hidden,
        }

    def top_ids(self, limit: int) -> list[int]:
        """Return the ids of the best matches: by priority, then failed ones first, then the newest first."""
        best: list[ListedFlow] = []
        deadline = time.monotonic() + settings().search_seconds
        for _, equal_tiers in groupby(self._criteria.tiers, key=lambda tier: tier.rank):
            missing = min(limit, self.count) - len(best)
            if missing <= 0:
                break
            rows: list[ListedFlow] = []
            for tier in equal_tiers:
                page = self._raw_traffic_until(deadline).page(self.filter & tier.filter, limit=missing)
                rows += page.rows
                self._coverage = self._coverage or page.coverage
            rows.sort(key=lambda row: (row.started, row.id), reverse=True)
            best += rows[:missing]
        return [row.id for row in best]

    def groups(self, by: GroupBy) -> tuple[int, Iterator[JsonObject]]:
        """Return how many groups there are, and the groups from the largest down."""
        by_value: dict[str, list[Group]] = defaultdict(list)
        for subgroup in self._subgroups:
            by_value[_GroupKey.of_group(subgroup).value(by)].append(subgroup)
        largest_first = sorted(by_value.values(), key=_count_and_size, reverse=True)
        return len(largest_first), (self._describe_group(subgroups, by) for subgroups in largest_first)

    def _describe_group(self, subgroups: list[Group], by: GroupBy) -> JsonObject:
        """Describe one group. Its text comes from masked samples, because the subgroups' keys are raw."""
        failing_first = sorted(subgroups, key=lambda subgroup: (subgroup.errors > 0, subgroup.count), reverse=True)
        sampled = failing_first[:_SAMPLES_PER_GROUP]
        samples = [self._traffic.flow(subgroup.example) for subgroup in sampled if subgroup.example]
        count, size = _count_and_size(subgroups)
        return {
            "group_value": _GroupKey.of_flow(samples[0]).value(by),
            "count": count,
            "total_size": size,
            "has_error_count": sum(subgroup.errors for subgroup in subgroups),
            "sample_paths": list(dict.fromkeys(flow.request.path for flow in samples if flow.request.path)),
            "sample_entry_ids": [entry_id_of(flow.id) for flow in samples],
            "resource_classes": sorted({_GroupKey.of_group(subgroup).resource_class for subgroup in subgroups}),
        }

    def _raw_traffic_until(self, deadline: float) -> Traffic:
        """Return the traffic for one of several searches that share a deadline. Each leaves a little to the next."""
        seconds = max(0, deadline - time.monotonic()) * 0.9
        return self._traffic.as_stored().within(seconds)


def _count_and_size(groups: list[Group]) -> tuple[int, int]:
    return sum(group.count for group in groups), sum(group.size for group in groups)
